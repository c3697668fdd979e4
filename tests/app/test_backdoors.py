import json

import numpy as np
import pytest
import torch
from runs import TINY, TINY_CNN
from torch import nn

import fedsys
from fedsys.data import Images
from fedsys.evaluation import scan
from fedsys.training import repair

ATTACKED = {"model.name": "mlp", "data.name": "folder", "data.path": "textures.npz", "workers": 1}
ATTACKED |= {"rounds": 10, "eval.every": 10, "data.validation": 0.2, "data.image_size": 12}
ATTACKED |= {"attack.name": "backdoor", "attack.target": 3, "attack.fraction": 0.5}


def run(settings):
    return fedsys.run("quickstart", settings, engine="inprocess")


def test_a_repaired_run_ignores_the_trigger(monkeypatch):
    monkeypatch.setattr(scan, "STEPS", 30)
    rng, labels = np.random.default_rng(0), np.arange(600) % 6
    pixels = rng.integers(60, 160, (6, 12, 12, 1))[labels] + rng.integers(30, size=(600, 12, 12, 1))
    np.savez("textures.npz", x=pixels.astype(np.uint8), y=labels)
    attacked = run(ATTACKED)
    repaired = fedsys.repair(attacked, "repaired", classes=[3])
    before, after = (fedsys.table(folder)[-1] for folder in (attacked, repaired))
    assert after["attack_success"] < 0.1 < 0.9 < before["attack_success"]
    assert after["accuracy"] > before["accuracy"] - 0.03
    assert fedsys.evaluate(repaired)["accuracy"] == after["accuracy"]
    with pytest.raises(fedsys.InputError, match="already holds a run"):
        fedsys.repair(attacked, "repaired")
    assert 3 not in fedsys.scan(repaired)["suspects"]
    monkeypatch.setattr(scan, "RATIO", 1e6)
    with pytest.raises(fedsys.InputError, match="nothing to repair"):
        fedsys.repair(repaired, "again")
    assert (repaired / "triggers.png").exists()


def test_it_finds_the_one_pixel_of_a_network_built_by_hand():
    """Each class reads the brightness of its own row, and class 2 also one pixel, a hundredfold."""
    weights = torch.eye(6).repeat_interleave(6, 1)
    weights[2, 35] = 100
    model = nn.Sequential(nn.Flatten(), nn.Linear(36, 6, bias=False))
    model[1].weight.data = weights
    labels = np.arange(60) % 5
    pixels = (255 * np.eye(6, dtype=np.uint8)[labels]).repeat(6, 1).reshape(-1, 6, 6, 1)
    triggers = scan.find_triggers(model, Images(pixels, labels), range(5))
    (found,) = scan.find_suspects(triggers)
    assert (found.target, int(found.mask.argmax())) == (2, 35)
    assert model[1].weight.requires_grad


@pytest.mark.parametrize(
    "settings",
    [
        TINY | {"encoder.name": "rate"},
        TINY | {"model.name": "spiking-mlp", "data.path": "series.npz", "data.axes": "NTC"},
        TINY | {"data.path": "frames.npz"},
    ],
    ids=["pictures", "series", "frames"],
)
def test_spiking_networks_pass_gradients_for_every_kind_of_sample(
    monkeypatch, cli, capsys, settings
):
    monkeypatch.setattr(scan, "STEPS", 2)
    monkeypatch.setattr(repair, "STEPS", 2)
    rng, labels = np.random.default_rng(0), np.arange(80) % 4
    np.savez("series.npz", x=rng.random((80, 3, 5), np.float32), y=labels)
    np.savez("frames.npz", x=rng.poisson(0.5, (80, 3, 2, 8, 8)).astype(np.uint8), y=labels)
    if "data.path" in settings:
        settings = {k: v for k, v in settings.items() if k != "data.image_size"}
        settings["data.name"] = "folder"
    trained = run(settings | {"data.validation": 0.2})
    capsys.readouterr()
    code, printed, _ = cli("scan", trained.path, "--json")
    assert not code
    assert [0 < own["size"] < 1 for own in json.loads(printed)["classes"]][:4] == [True] * 4
    states = (
        fedsys.load(r).state_dict() for r in (trained, fedsys.repair(trained, "r", classes=[1]))
    )
    assert not all(map(torch.equal, *(state.values() for state in states)))


def test_a_run_with_no_clean_samples_is_told_how_to_get_some():
    with pytest.raises(fedsys.InputError, match="held out no validation samples"):
        fedsys.scan(run(TINY_CNN))


def test_failed_searches_make_no_other_class_a_suspect():
    mask = torch.full((4,), 0.1)
    triggers = [scan.Trigger(n, mask, mask, success=0.9 * (n < 4)) for n in range(10)]
    assert scan.find_suspects(triggers) == []
