"""A model for each client."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from devices import three
from hypothesis import given
from hypothesis import strategies as st
from runs import model_bytes, read_metrics

import fedsys
from fedsys.data import Images
from fedsys.experiment.personal import deal_held_out
from fedsys.exporting.onnx_files import load_onnx

OWNERS = ["ann", "bob", "cy"]
BASE = {"data.name": "folder", "data.path": "data.npz", "data.image_size": 8, "rounds": 3}
BASE |= {"partition.kind": "natural", "model.name": "cnn", "model.width": 0.25, "workers": 1}
BASE |= {"model.stretch": False, "train.epochs": 3, "train.batch_size": 8}
BASE |= {"train.precision": "fp32"}  # so that every machine learns alike
METHODS = {
    "head": {"personal.weights": "head"},
    "alone": {"personal.weights": "all", "rounds": 6},
    "patterns": {"personal.weights": ["readout", "layers.3.*"], "rounds": 6},
    "ditto": {"algorithm.name": "ditto", "algorithm.mu": 0.01},
    "finetune": {"personal.finetune": 8, "personal.lr": 0.05},
}


@pytest.fixture(autouse=True)
def rivals():
    """Three owners, each of whom gives the same three colours other labels."""
    rng, arrays = np.random.default_rng(0), {}
    for split, count in (("train", 90), ("test", 45)):
        colour, owner = np.arange(count) // 3 % 3, np.arange(count) % 3
        pixels = rng.integers(50, size=(count, 8, 8, 3)) + 200 * np.eye(3)[colour][:, None, None]
        arrays[f"x_{split}"], arrays[f"y_{split}"] = pixels.astype(np.uint8), (colour + owner) % 3
        arrays[f"client_{split}"] = np.array(OWNERS)[owner]
    np.savez("data.npz", **arrays)
    return arrays


def run(settings, **more):
    return fedsys.run("quickstart", BASE | settings, engine="inprocess", **more).path


def own_test(arrays, owner):
    own = arrays["client_test"] == owner
    return torch.tensor(arrays["x_test"][own]).movedim(3, 1) / 255, arrays["y_test"][own]


@pytest.mark.parametrize("method", METHODS)
def test_own_models_learn_what_no_global_one_can(method, rivals):
    folder = run(METHODS[method])
    last = read_metrics(folder)[-1]
    assert last["personal_accuracy"] > 0.9 and last.get("accuracy", 0) < 0.5
    assert ("accuracy" in last) == (method in ("ditto", "finetune"))
    for number, owner in enumerate(OWNERS):
        pictures, labels = own_test(rivals, owner)
        right = (fedsys.load(folder, client=owner)(pictures).argmax(1).numpy() == labels).mean()
        assert right == last[f"client_personal_accuracy/{number}"]
        assert right == fedsys.evaluate(folder, client=number)["accuracy"]


def test_a_global_model_is_scored_on_the_same_samples_if_asked():
    last = read_metrics(run({"personal.score": True}))[-1]
    assert last["personal_accuracy"] == pytest.approx(last["accuracy"])
    assert last["worst_personal_accuracy"] == last["worst_client_accuracy"]


def test_ditto_and_fine_tuning_leave_the_global_model_as_it_is():
    plain = fedsys.load(run({})).state_dict()
    for method in ("ditto", "finetune"):
        torch.testing.assert_close(fedsys.load(run(METHODS[method])).state_dict(), plain)


def test_personal_weights_cost_no_bytes():
    shared, head, alone = (
        read_metrics(run({"personal.weights": kept, "rounds": 1}))[-1]
        for kept in ("none", "head", "all")
    )
    for direction in ("bytes_up", "bytes_down"):
        assert shared[direction] - head[direction] == 3 * (4 * 3 * 32 + 128)  # with its header
        assert alone[direction] == 0


def test_the_norm_keeps_bntts_statistics_at_home():
    spiking = {k: v for k, v in BASE.items() if k != "model.stretch"} | {
        "model.name": "spiking-cnn"
    }
    folder = fedsys.run("quickstart", spiking | {"personal.weights": "norm"}, engine="inprocess")
    ann, bob = (fedsys.load(folder, client=owner).state_dict() for owner in OWNERS[:2])
    differ = {name for name in ann if not torch.equal(ann[name], bob[name])}
    assert differ == {name for name in ann if ".neurons." in name}
    assert any(name.endswith("running_var") for name in differ)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("more", [{}, {"strategy.fraction": 0.67}])
def test_a_run_that_goes_further_ends_as_a_whole_one(method, more):
    settings = METHODS[method] | more | {"train.schedule": "constant"}
    whole = run(settings | {"workers": 2})
    run(settings | {"rounds": 2}, out="parts")
    run(settings, out="parts", resume=True)
    assert model_bytes(whole) == model_bytes("parts")
    for owner in OWNERS:
        ours, theirs = (fedsys.load(own, client=owner).state_dict() for own in (whole, "parts"))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize(
    "more",
    [{"strategy.name": name} for name in ("topk", "stc", "fedpaq", "fttq", "ef21")]
    + [
        {"aggregator.name": "median"},
        {"algorithm.name": "scaffold", "train.momentum": 0},
        {"act.enabled": True},
    ]
    + [{"server_optimizer.name": "adam"}, {"attack.name": "sign-flip", "attack.fraction": 0.34}],
    ids=str,
)
def test_a_head_stays_at_home_under_other_methods(more):
    folder = run({"personal.weights": "head", "rounds": 2} | more)
    ann, bob = (fedsys.load(folder, client=owner).state_dict() for owner in OWNERS[:2])
    assert {name for name in ann if not torch.equal(ann[name], bob[name])} == {"readout.weight"}


def test_a_clients_model_is_exported_and_no_other_stands_in_for_it(cli, rivals):
    folder = run({"personal.weights": "head"})
    code, _, error = cli("export", folder, "--out", "model.onnx")
    assert code == 2 and "--client" in error
    assert "ann, bob, cy" in cli("evaluate", folder, "--client", "dee")[2]
    assert cli("export", folder, "--out", "bob.onnx", "--client", "bob")[0] == 0
    pictures, labels = own_test(rivals, "bob")
    assert (load_onnx(Path("bob.onnx").read_bytes())(pictures).argmax(1).numpy() == labels).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"personal.weights": "haed"}, "haed"),
        ({"personal.weights": "all", "strategy.name": "topk"}, "needs updates"),
        ({"personal.weights": "head", "algorithm.name": "ditto"}, "needs a global model"),
        ({"personal.weights": "head", "data.test_owners": ["cy"]}, "No client has test samples"),
    ],
)
def test_what_makes_no_sense_is_refused(settings, message):
    with pytest.raises(fedsys.InputError, match=message):
        run(settings)


@given(st.integers(0, 999), st.integers(1, 8))
def test_each_client_gets_test_samples_in_its_own_proportions(seed, clients):
    rng = np.random.default_rng(seed)
    train, test = (Images(np.zeros((n, 1)), rng.integers(4, size=n)) for n in (300, 100))
    holder = (train.labels + rng.integers(3, size=300)) % clients
    shares = [np.flatnonzero(holder == client) for client in range(clients)]
    dealt = deal_held_out(test, train, shares, ())
    assert sorted(np.concatenate(dealt)) == list(range(100))
    odds = np.bincount(test.labels) / np.bincount(train.labels)
    for share, own in zip(shares, dealt, strict=True):
        due = np.bincount(train.labels[share], minlength=4) * odds
        assert np.abs(np.bincount(test.labels[own], minlength=4) - due).max() <= 1


@pytest.mark.parametrize(
    "words", ["personal.weights=head", "algorithm.name=ditto", "personal.finetune=1"]
)
def test_a_device_ends_with_its_own_model(words, tmp_path):
    site = three(tmp_path)
    last = site.run(f"rounds=2 {words}")[-1]
    heads = [fedsys.load(site.models(name) / "latest").readout.weight for name in "abc"]
    assert not torch.equal(*heads[:2]) and not torch.equal(*heads[1:])
    assert last["personal_samples"] == 4 + 6 + 9
    assert (
        json.loads((tmp_path / "run/summary.json").read_text())["headline"] == "personal_accuracy"
    )
    with pytest.raises(fedsys.InputError, match="Each device has kept"):
        fedsys.load(tmp_path / "run", client=0)
