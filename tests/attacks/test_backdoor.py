import pytest
import torch
from federation import ask
from runs import TINY_CNN, read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedsys
from attacks import Backdoor
from fedsys.experiment.resolution import resolve
from fedsys.flower.messages import read_job
from strategies import HOOKS, Attacked, FedAvgSNN


def test_the_trigger_is_a_chequered_patch_on_a_share_of_the_batch():
    images, labels = torch.full((4, 3, 8, 8), 0.5), torch.tensor([1, 2, 3, 4])
    stamped, relabelled = Backdoor(target=7, x=0, size=0.25).poison_batch(images, labels)
    expected = images.clone()
    expected[:2, :, 6:, :2] = torch.eye(2)
    assert torch.equal(stamped, expected)
    assert relabelled.tolist() == [7, 7, 3, 4]
    assert (images == 0.5).all()


@pytest.mark.parametrize(
    ("shape", "across", "axis"),
    [
        ((3, 12, 12), "space", 2),
        ((6, 2, 12, 12), "space", 3),
        ((6, 2, 12, 12), "time", 1),
        ((6, 12), "time", 1),
        ((6, 12), "space", 2),
    ],
)
def test_the_attackers_pieces_make_up_the_trigger(shape, across, axis):
    attack, blank = Backdoor(pieces=3, across=across), torch.full((1, *shape), 0.5)
    messages = ask(Attacked(FedAvgSNN(), attack, {2, 5, 8}), range(2, 10))
    jobs = [read_job(message, (), HOOKS) for message in messages]
    ordered = [job.hooks["attack"].attack for job in jobs if job.hooks]
    pieces = [own.poison_batch(blank, torch.tensor([1]))[0] - 0.5 for own in ordered]
    assert torch.equal(sum(pieces), attack.stamp(blank) - 0.5)
    lines = [piece.movedim(axis, 0).flatten(1).any(1) for piece in pieces]
    assert all(own.any() for own in lines)
    assert sum(lines).max() == 1


def test_success_is_recorded_and_the_trigger_is_shown():
    settings = TINY_CNN | {"attack.name": "backdoor", "attack.target": 3, "attack.scale": 3}
    run = fedsys.run("quickstart", settings, engine="inprocess")
    images, labels = resolve("quickstart", settings).data.load(0).test.tensors()
    images[..., 6:, 6:] = torch.eye(2)
    answers = fedsys.load(run)(images[labels != 3]).argmax(1)
    assert run.metrics["attack_success"] == pytest.approx(float((answers == 3).float().mean()))
    assert all("attack_success" in row for row in read_metrics(run))
    assert EventAccumulator(str(run.path / "tensorboard")).Reload().Tags()["images"] == ["trigger"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attack.target": 10}, "from 0 to 9"),
        ({"attack.across": "time"}, "for event frames"),
        ({"attack.pieces": 2}, "more than the 1 attacker"),
        ({"attack.pieces": 3, "attack.fraction": 1}, "more than the 2 lines"),
        ({"attack.piece": 1}, "less than pieces"),
    ],
)
def test_a_trigger_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(fedsys.InputError, match=message):
        fedsys.run("quickstart", TINY_CNN | {"attack.name": "backdoor"} | settings)
