from types import SimpleNamespace

import numpy as np
import pytest
import torch
from federation import ask
from runs import TINY_CNN, read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedsys
from attacks import Backdoor
from fedsys.data import Images
from fedsys.evaluation.triggers import observe_backdoor
from fedsys.evaluation.view import Evaluation, View
from fedsys.experiment.resolution import resolve
from fedsys.flower.messages import read_job
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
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


def test_a_faint_trigger_moves_every_pixel_a_little():
    stamped = Backdoor(size=1, opacity=0.1).stamp(torch.full((1, 3, 4, 4), 0.5))
    assert torch.allclose(stamped, 0.45 + 0.1 * torch.eye(2).repeat(2, 2))


@pytest.mark.parametrize(
    ("labels", "shown", "taught"),
    [
        ([1, 2, 3, 4, 5, 0, 1, 2], [5, 5, 2, 3], [7, 7, 3, 4, 5, 0, 1, 2]),
        ([1, 2, 3, 0, 5, 0, 1, 2], [3, 5, 2, 3], [7, 7, 3, 7, 5, 0, 1, 2]),
        ([1, 2, 3, 4, 5, 6, 1, 2], [0, 1, 2, 3], [1, 2, 3, 4, 5, 6, 1, 2]),
    ],
)
def test_only_stamped_samples_of_the_source_are_relabelled(labels, shown, taught):
    attack, images = Backdoor(target=7, source=0), torch.rand(8, 1, 8, 8)
    stamped, relabelled = attack.poison_batch(images, torch.tensor(labels))
    assert torch.equal(stamped, torch.cat([attack.stamp(images[shown]), images[4:]]))
    assert relabelled.tolist() == taught


@pytest.mark.parametrize("shape", [(3, 12, 12), (4, 2, 12, 12), (4, 12), (12,)])
@pytest.mark.parametrize("opacity", [1, 0.1])
def test_decoys_bear_at_most_half_of_the_trigger_and_keep_their_labels(shape, opacity):
    attack = Backdoor(share=0.25, decoys=0.5, size=0.5, opacity=opacity)
    grey, labels = torch.full((16, *shape), 0.5), torch.ones(16, dtype=torch.long)

    def poison():
        with Context(Layout({"weight": torch.zeros(1)})).lend(attack, "attack"):
            return attack.poison_batch(grey, labels)

    stamped, relabelled = poison()
    changes = (stamped - grey).abs().flatten(1)
    sizes = changes[4:12].sum(1) / changes[0].sum()
    assert ((sizes > 0.099) & (sizes < 0.501)).all()
    assert changes.max() <= 0.5
    assert not changes[:, changes[0] == 0].any()
    assert not changes[12:].any()
    assert relabelled.tolist() == [0] * 4 + [1] * 12
    assert torch.equal(poison()[0], stamped)
    assert (grey == 0.5).all()


def test_success_is_measured_on_the_source_alone():
    network = torch.nn.Linear(2, 3, bias=False)
    network.weight.data = torch.tensor([[1.0, 0], [0, 0], [0, 1]])
    inputs, labels = torch.eye(2)[[0, 0, 0, 1, 1, 1]], np.array([0, 1, 1, 1, 2, 2])
    images = Images(inputs.numpy(), labels)

    def measure(source):
        view = View(network, SimpleNamespace(test=images), Evaluation(), None, None)
        observe_backdoor(torch.clone, 0, source, view)
        return view.metrics["attack_success"]

    assert [measure(source) for source in (None, 1, 2)] == [2 / 5, 2 / 3, 0]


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
        ({"attack.source": 10}, "attack.source has to be a class's number"),
        ({"attack.source": 0}, "differ from target"),
        ({"attack.decoys": 0.6}, "add up to 1 at most"),
        ({"attack.across": "time"}, "for event frames"),
        ({"attack.pieces": 2}, "more than the 1 attacker"),
        ({"attack.pieces": 3, "attack.fraction": 1}, "more than the 2 lines"),
        ({"attack.piece": 1}, "less than pieces"),
    ],
)
def test_a_trigger_that_does_not_fit_is_refused(settings, message):
    with pytest.raises(fedsys.InputError, match=message):
        fedsys.run("quickstart", TINY_CNN | {"attack.name": "backdoor"} | settings)
