"""Whole runs on a stand-in for a GPU, which refuses to mix devices."""

import numpy as np
import pytest
import stand_in
import torch
from PIL import Image
from runs import ROOT, model_bytes
from safetensors.torch import save_file

import fedsys
from clients.cohort import Cohort
from fedsys.aggregation import Mean

PRESETS = sorted(path.stem for path in (ROOT / "configs").glob("*.yaml"))
SMALL = {"rounds": 1, "partition.clients": 4, "partition.kind": "iid", "partition.max_samples": 4}
SMALL |= {"eval.max_samples": 4, "model.width": 0.0625, "data.image_size": 16, "workers": 1}
QUICK = SMALL | {"model.steps": 2, "data.image_size": 8}


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the tests marked gpu run on the real one")
    with stand_in.installed(monkeypatch) as device:
        yield device


def run(overrides, preset="quickstart", **options):
    return fedsys.run(preset, overrides, engine="inprocess", **options)


def test_the_stand_in_refuses_what_cuda_does(gpu):
    there, here = torch.ones(2, device=gpu), torch.ones(2)
    for mistake in (
        lambda: there + here,
        lambda: torch.cat([there, here]),
        lambda: here[there > 0],
        lambda: there.numpy(),
        lambda: torch.rand(2, device=gpu, generator=torch.Generator()),
        lambda: torch.nn.Linear(2, 1)(there),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    assert (there * here.sum()).is_cuda
    assert torch.nn.Linear(2, 1).to(gpu)(there).device == gpu


def test_updates_stay_on_the_gpu(monkeypatch):
    combine, places = Mean.combine, []
    monkeypatch.setattr(
        Mean, "combine", lambda *a: places.append(a[1].updates.device) or combine(*a)
    )
    copies = []
    for rounds in (1, 3):
        stand_in.downloads.clear()
        run(QUICK | {"rounds": rounds, "eval.every": 3})
        copies.append(stand_in.downloads.total())
    assert places == [stand_in.GPU] * 4
    assert copies[1] <= copies[0]  # only a checkpoint and the scores leave it, and no round's work


@pytest.mark.parametrize(
    "overrides",
    [
        {"aggregator.name": "centered-clipping", "aggregator.momentum": 0.5},
        {"strategy.name": "topk", "strategy.error_feedback": True, "attack.name": "adaptive-minmax"}
        | {"aggregator.name": "screening", "partition.clients": 8},
        {"strategy.name": "stc", "attack.name": "alie", "aggregator.name": "geometric-median"},
        {"strategy.name": "fedpaq", "attack.name": "noise", "aggregator.name": "trimmed-mean"},
        {"strategy.name": "fttq", "data.validation": 0.02, "attack.name": "label-flip"},
        {"act.enabled": True, "act.fisher_samples": 1, "partition.kind": "unequal"}
        | {"partition.max_samples": None, "train.batches": 1, "attack.name": "minsum"},
        {"algorithm.name": "scaffold", "train.momentum": 0, "server_optimizer.name": "yogi"}
        | {"aggregator.name": "multi-krum", "partition.clients": 5, "attack.name": "ipm"},
        {"act.enabled": True, "act.freeze": "layers", "partition.kind": "unequal"}
        | {"partition.max_samples": None, "train.batches": 1, "act.fisher_samples": 1}
        | {"server_optimizer.name": "muon", "aggregator.name": "caf", "aggregator.memory": 0.9},
        {"algorithm.name": "fedprox", "train.optimizer": "adamw", "aggregator.before": "nnm"},
        {
            "model.name": "spiking-resnet",
            "encoder.name": "direct",
            "train.tet": True,
            "train.firing_penalty": 1,
        },
    ],
    ids=lambda overrides: "-".join(v for v in overrides.values() if isinstance(v, str)),
)
def test_a_run_resumes_to_the_unbroken_one(overrides):
    settings = QUICK | overrides
    run(settings, out="run")
    resumed = run(settings | {"rounds": 2}, out="run", resume=True)
    assert resumed.metrics["rejected"] == 0
    assert model_bytes(resumed) == model_bytes(run(settings | {"rounds": 2}))


def test_plugins_with_state_resume():
    from stateful import EVERY_AXIS

    settings = {key: value for key, value in QUICK.items() if key != "partition.kind"} | EVERY_AXIS
    run(settings, out="run")
    assert run(settings | {"rounds": 2}, out="run", resume=True).metrics["rejected"] == 0


@pytest.mark.parametrize("level", ["sample", "client"])
def test_a_private_run_with_a_secure_sum(level):
    private = {"privacy.level": level, "privacy.epsilon": 2, "privacy.secure_sum": True}
    result = run(QUICK | private | {"train.batches": 1, "partition.clients": 3})
    assert (result.metrics["rejected"], result.metrics["epsilon"] <= 2) == (0, True)


@pytest.mark.parametrize("preset", sorted(set(PRESETS) - {"cifar10-private"}))  # it has a download
def test_every_preset_trains_evaluates_explains_and_resumes(preset, gpu):
    from fedsys.app.saved import open_run

    pixels = np.random.default_rng(0).integers(256, size=(20, 16, 16, 3), dtype=np.uint8)
    in_time = {"events": (20, 10, 2, 8, 8), "touch": (20, 25, 6)}
    x = np.random.default_rng(0).random(in_time[preset]).round() if preset in in_time else pixels
    x = pixels[:, 0, :, 0].astype(np.float32) if preset == "table" else x
    y = pixels[..., 0] // 128 if preset == "fire-masks" else np.arange(20) % 2
    np.savez("data.npz", x=x, y=y)
    settings = SMALL | {"data.name": "folder", "data.path": "data.npz"}
    settings |= {} if preset.startswith(("fire", "table")) else {"model.steps": 2}
    if preset == "fire-masks":
        settings |= {"data.test_owners": None, "data.owner": None}
    if preset == "byzantine-defended":
        settings["data.validation"] = 0.25
    if preset == "table":
        settings.pop("data.image_size", None)
    if preset == "fire-best":
        from tiny_backbone import save_timm

        save_timm()
        del settings["model.width"]
        settings |= {"model.backbone": "tiny", "model.image_size": 16}
    if preset == "fire-resnet":
        from torchvision.models import resnet18

        save_file(resnet18().state_dict(), "resnet.safetensors")
        del settings["model.width"]
        settings |= {"model.path": "resnet.safetensors", "model.stages": 1, "data.image_size": 64}
        settings |= {"eval.links": ["semantic", "answer"], "train.webp": True}
    run(settings, preset, out="run")
    resumed = run(settings | {"rounds": 2}, preset, out="run", resume=True)
    assert resumed.metrics["rejected"] == 0
    assert fedsys.evaluate(resumed)["loss"] == pytest.approx(resumed.metrics["loss"])

    if preset in (*in_time, "table", "fire-masks"):  # which have no heatmap
        return
    classifier, _ = open_run(resumed)
    assert classifier.model.to(gpu)
    assert "combined" in dict(classifier.explained(Image.fromarray(pixels[0])).panels())


@pytest.mark.parametrize("more", [{}, {"train.batches": 3, "train.optimizer": "adamw"}], ids=str)
def test_a_clients_round_waits_for_the_gpu_at_most_three_times(more):
    """For its loss, for a look at what it remembers, and for the server's look at its reply."""
    counts = []
    for clients in (2, 2, 6):  # the first run also checks the kernels
        stand_in.waits.clear()
        settings = QUICK | more | {"partition.clients": clients, "rounds": 2}
        run(settings | {"train.momentum": 0} if more else settings)
        counts.append(stand_in.waits.copy())
    added = counts[2] - counts[1]
    added.pop("Memory.store.<locals>.<dictcomp>", None)  # a checkpoint's
    added.pop("Memory.store", None)
    assert added.total() <= 3 * 4 * 2, added


def test_clients_of_a_conventional_network_train_together(monkeypatch):
    sizes, descend = [], Cohort.descend
    monkeypatch.setattr(
        Cohort, "descend", lambda own: sizes.append(len(own.rounds)) or descend(own)
    )
    settings = SMALL | {"model.name": "cnn", "train.lr": 0.001}
    together, alone = (fedsys.load(run(settings | {"train.together": n})) for n in (None, 1))
    assert sizes == [2, 4]
    torch.testing.assert_close(together.state_dict(), alone.state_dict(), rtol=1e-3, atol=1e-4)
