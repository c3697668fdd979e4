"""Exported files, run by onnxruntime and snnTorch, beside the networks that they came from.

Torch takes seconds over each ONNX file, so most of those are made only with FEDSYS_TEST_FULL=1.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from devices import paint
from runs import ROOT
from tiny_backbone import save_timm
from trees import write_tree

import fedsys
from fedsys.app.export import _find_file_threshold
from fedsys.app.saved import open_run
from fedsys.data import Data
from fedsys.experiment.resolution import resolve
from fedsys.exporting.agreement import compare, refuse_disagreement
from fedsys.exporting.plain import Deterministic, strip_kernels
from fedsys.models import MODELS, Task
from fedsys.parts.randomness import FixedDraws, Noise
from fedsys.runs.folder import RunFolder
from fedsys.spiking import NormLIF
from fedsys.tasks import Classification

onnxruntime = pytest.importorskip("onnxruntime")
nir = pytest.importorskip("nir")
HARD = "model.norm=tdbn model.reset=hard"
PICTURE, FRAMES, SERIES = Task(3, 9, 4), Task(2, 8, 4, frames=2), Task(5, 0, 4, frames=2)
THIN = "model.width=0.125"
MLP = f"model.name=spiking-mlp {THIN} model.depth=1 model.steps=3"
CASES = {
    "spiking-cnn": (PICTURE, f"{THIN} model.steps=2 encoder.name=nrfe"),
    "spiking-vgg9": (FRAMES, f"{THIN} model.steps=2 encoder.name=none model.pool=stride"),
    "spiking-resnet": (PICTURE, f"{THIN} model.steps=2 encoder.name=direct model.reset=hard"),
    "spiking-mlp": (SERIES, f"{THIN} model.steps=2 encoder.name=none"),
    "cnn": (PICTURE, THIN),
    "vgg9": (PICTURE, THIN),
    "resnet": (PICTURE, THIN),
    "gru": (SERIES, THIN),
    "pretrained": (Task(3, 8, 4), "model.backbone=tiny"),
    "unet": (Task(3, 7, 2, 0, "masks"), f"{THIN} model.depth=2"),
    "spiking-unet": (Task(3, 7, 2, 0, "masks"), "model.depth=1 model.steps=3"),
    "semantic": (Task(3, 16, 4), f"{THIN} model.snr_db=300"),
    "semantic-resnet18": (Task(3, 64, 4), "model.snr_db=300"),
    "semantic-pretrained": (Task(3, 8, 4), "model.backbone=tiny model.snr_db=300"),
}
CASES = {name: (task, f"model.name={name} {words}") for name, (task, words) in CASES.items()}
CASES["mlp"] = (PICTURE, "model.name=mlp")
for encoder in ("gaussian", "rate", "signed-rate", "sigma-delta"):
    CASES[encoder] = (PICTURE, f"{MLP} encoder.name={encoder}")


def network_for(task, words):
    """With statistics that fit its inputs, so that its neurons fire, and with a learnt shift."""
    Path("bare.yaml").write_text("data: {name: digits}")
    if "pretrained" in words:
        save_timm()
    network = resolve("bare.yaml", words.split()).network(task)
    for module in network.modules():
        if isinstance(module, NormLIF):
            module.path = "torch"
    with torch.no_grad():
        for name, weight in network.named_parameters():
            if "neurons" in name:
                weight += 0.5 * torch.rand_like(weight)
        for _ in range(40 if "spiking" in words else 2):
            network(torch.rand(8, *task.input_shape), torch.Generator())
    return network.eval()


def run_onnx(file, x):
    session = onnxruntime.InferenceSession(file)
    return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0])


def assert_close(found, expected):
    """Rounding may flip a spike in a sample or two. The samples must not all look alike."""
    assert expected.std(0).min() > 1e-4
    assert ((found - expected).abs().amax(1) < 1e-5 + 1e-4 * expected.std()).float().mean() > 0.9


@pytest.mark.parametrize("name", [model().name for model in MODELS])
@torch.no_grad()
def test_what_is_exported_of_every_model_is_the_network(name):
    task, words = CASES[name]
    network = network_for(task, words)
    images = torch.rand(11, *task.input_shape)
    assert_close(Deterministic(strip_kernels(network))(images), network(images, FixedDraws()))


def test_fixed_noise_is_the_same_for_every_image_and_has_the_right_distribution():
    noise = Noise(torch.rand(2, 1), training=False, generator=FixedDraws())
    normal, uniform, again = noise.normal(10_000), noise.uniform(10_000), noise.normal(10_000)
    assert torch.equal(normal[0], normal[1]) and not torch.equal(normal, again)
    moments = [normal.mean(), normal.std(), uniform.mean(), uniform.std()]
    assert moments == pytest.approx([0, 1, 0.5, 12**-0.5], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES if os.environ.get("FEDSYS_TEST_FULL") else ["spiking-cnn"])
@torch.no_grad()
def test_onnx_gives_the_networks_logits_at_any_batch_size(name):
    from fedsys.exporting.onnx_files import WHOLE, build_onnx
    from fedsys.exporting.onnx_memory import measure_memory

    task, words = CASES[name]
    network = network_for(task, words)
    file = build_onnx(network, task, {"classes": "abcd"})[WHOLE]
    images = torch.rand(23, *task.input_shape)
    found = run_onnx(file, images)
    assert_close(found, network(images, FixedDraws()))
    assert torch.allclose(run_onnx(file, images[:1]), found[:1], atol=1e-5)
    assert str(ROOT).encode() not in file and b"Scan" not in file
    assert measure_memory(file, images[:1]) >= images[0].nbytes


def in_snntorch(file, inputs, steps):
    from snntorch.import_nir import import_from_nir

    network = import_from_nir(nir.read(file))
    outputs, state = [], None
    for step in inputs.unflatten(0, (steps, -1)):
        output, state = network(step, state)
        outputs.append(output)
    return torch.stack(outputs).mean(0)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (PICTURE, "model.name=spiking-cnn encoder.name=sigma-delta model.threshold=0.8"),
        (PICTURE, "model.name=spiking-resnet encoder.name=direct model.pool=stride"),
        (SERIES._replace(frames=4), "model.name=spiking-mlp encoder.name=none model.leak=0.6"),
    ],
)
@torch.no_grad()
def test_nir_gives_the_networks_logits_in_snntorch(task, words):
    pytest.importorskip("nirtorch")
    from fedsys.exporting.nir_file import build_nir, load_nir

    network = network_for(task, f"{words} {HARD} {THIN} model.steps=4")
    Path("model.nir").write_bytes(build_nir(network, task, {"classes": "abcd"}))
    images = torch.rand(23, *task.input_shape)
    inputs = network.encode(images)
    assert_close(in_snntorch("model.nir", inputs, steps=4), network(images))
    assert_close(load_nir(Path("model.nir").read_bytes())(inputs), network(images))


@torch.no_grad()
def test_the_manuals_snntorch_loop_starts_each_batch_from_rest():
    pytest.importorskip("nirtorch")
    from snntorch import utils
    from snntorch.import_nir import import_from_nir

    from fedsys.exporting.nir_file import build_nir

    model = network_for(PICTURE, f"model.name=spiking-cnn encoder.name=direct {HARD} {THIN}")
    Path("model.nir").write_bytes(build_nir(model, PICTURE, {"classes": "abcd"}))
    names = {"model": model, "utils": utils, "network": import_from_nir(nir.read("model.nir"))}
    page = (ROOT / "docs" / "export.md").read_text("utf-8")
    loop = page.partition("images = torch.rand(8, 3, 28, 28)")[2].partition("```")[0]
    for images in torch.rand(3, 16, *PICTURE.input_shape):
        exec(loop, names := names | {"images": images})
        assert_close(names["total"] / model.steps, model(images))


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("model.name=spiking-cnn encoder.name=rate", f"Train with {HARD},"),
        ("model.name=spiking-resnet encoder.name=rate", "with model.reset=hard model.pool=avg,"),
        ("model.name=cnn", f"model.name=spiking-cnn {HARD}"),
    ],
)
def test_nir_is_refused_with_the_settings_that_would_do(words, remedy):
    from fedsys.exporting.nir_file import check_exportable

    with pytest.raises(fedsys.InputError, match=remedy):
        check_exportable(network_for(PICTURE, f"{words} {THIN}"))


def test_the_check_tells_a_wrong_file():
    logits = torch.eye(4)
    wrong = {"run": lambda x: x, "file": lambda x: x[[0, 1, 2, 2]]}
    report = compare(wrong, [(logits, torch.tensor([0, 1, 1, 1]))], Classification())
    assert report == {"agreement": 0.75, "logit_error": 0, "accuracy": 0.5, "run_accuracy": 0.5}
    refuse_disagreement(report, samples=4)  # one stray
    with pytest.raises(fedsys.InputError, match=r"only 75\.0%"):
        refuse_disagreement(report, samples=40)


@pytest.mark.slow
def test_the_alarm_threshold_holds_for_the_file_which_has_no_channel(cli):
    paint(Path("data"), 80, {"fire": (200, 60, 0), "no_fire": (0, 120, 60)})
    settings = ["data.path=data", "data.image_size=16", THIN, "partition.clients=2", "rounds=2"]
    settings += ["model.snr_db=-12", "model.train_snr_db=[20,20]", "train.epochs=5"]
    settings += ["data.validation=0.5", "eval.false_alarms=0", "act.enabled=false"]
    run = fedsys.run("fire", settings, engine="inprocess")
    report = fedsys.export(run, "fire.onnx", {"eval.split": "validation"})
    thresholds = {
        part: float(session.get_modelmeta().custom_metadata_map["alarm_threshold"])
        for part in ("onnx", "decoder.onnx")
        for session in [onnxruntime.InferenceSession(f"fire.{part}")]
    }
    assert thresholds["decoder.onnx"] == run.metrics["alarm_threshold"]

    data = Data(name="fire", path="data", image_size=16, validation=0.5).load(0)
    images, labels = data.validation.tensors()
    leads = run_onnx("fire.onnx", images).diff()[:, 0]
    false_alarms, recall = (
        (leads[labels == n] > thresholds["onnx"]).double().mean() for n in (0, 1)
    )
    assert (report["false_alarms"], report["alarm_recall"]) == (false_alarms, recall) == (0, 1)
    assert (leads[labels == 1] > thresholds["decoder.onnx"]).double().mean() < 0.5
    assert report["alarm_agreement"] == 1

    # A run of format 2 has stored only the threshold for its channel.
    folder = RunFolder(run.path)
    state, task = folder.load_model()
    del task["noiseless_alarm_threshold"]
    folder.save_model(state, task)
    folder.save_summary(folder.summary())  # with the model's new checksum
    assert _find_file_threshold(open_run(run)[0], run, {}) == thresholds["onnx"]
    Path("data").rename("moved")
    with pytest.raises(fedsys.InputError, match="threshold needs the run's data"):
        fedsys.export(run, "again.onnx")


@pytest.mark.slow
def test_a_semantic_run_exports_as_halves_and_the_example_needs_no_torch(cli):
    write_tree(["fire", "no_fire"], count=10)
    settings = ["data.path=data", "data.image_size=16", THIN, "partition.clients=2", "rounds=1"]
    settings += ["model.snr_db=300", "data.validation=0.4", "eval.false_alarms=1"]
    settings += ["train.epochs=30"]  # or its scores would differ by no more than rounding
    run = fedsys.run("fire", settings, engine="inprocess")
    code, out, _ = cli("export", run.path, "--format", "onnx", "--out", "out/fire.onnx")
    assert code == 0
    assert "test samples: 100.00%" in out and "halves with the whole: 100.00%" in out
    decoder = onnxruntime.InferenceSession("out/fire.decoder.onnx")
    stored = decoder.get_modelmeta().custom_metadata_map
    assert float(stored["alarm_threshold"]) == run.metrics["alarm_threshold"]
    images = torch.rand(5, 3, 16, 16)
    symbols = run_onnx("out/fire.encoder.onnx", images)
    assert torch.allclose(symbols, fedsys.load(run).transmit(images), atol=1e-5)
    assert torch.allclose(
        run_onnx("out/fire.decoder.onnx", symbols), fedsys.load(run)(images), atol=1e-5
    )

    example = ROOT / "examples" / "classify_onnx.py"
    script = "import runpy, sys; sys.modules.update(torch=None, fedsys=None); del sys.argv[0]; "
    script += "runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", script, example, "out/fire.onnx", "data"]
    printed = subprocess.check_output(command, text=True)
    predicted = cli("predict", run.path, *sorted(Path("data").glob("*/*")))[1]
    rows = [np.array([line.split("\t") for line in t.splitlines()]) for t in (printed, predicted)]
    assert (rows[0][:, :2] == rows[1][:, :2]).all()
    assert np.allclose(rows[0][:, 2].astype(float), rows[1][:, 2].astype(float), atol=2e-4)


def test_the_command_checks_on_what_data_there_is_and_overwrites_nothing(cli):
    write_tree(["cat", "dog"], count=10)
    words = f"data.name=folder data.path=data data.image_size=8 rounds=1 {HARD} {THIN}"
    run = fedsys.run("quickstart", words.split(), engine="inprocess").path
    Path("data").rename("moved")
    export = ("export", run, "--format", "nir", "--out")
    assert "64 random inputs: 100.00%" in cli(*export, "a.nir")[1]
    assert json.loads(nir.read("a.nir").metadata["classes"]) == ["cat", "dog"]
    report = fedsys.export(run, "b.nir", ["data.path=moved"], format="nir")
    assert report["accuracy"] == fedsys.evaluate(run, ["data.path=moved"])["accuracy"]
    neurons = 8 * 8 * 4 + 8 * 8 * 4 + 4 * 4 * 8 + 16
    assert (report["size"], report["working_memory"]) == (Path("b.nir").stat().st_size, 4 * neurons)
    for args, cause in {
        ("a.nir",): "a.nir exists",
        ("c.nir", "data.path=gone"): "gone",
        ("c.nir", "--format", "onx"): "Did you mean 'onnx'",
        ("a.nir/c.nir",): "Cannot write",
    }.items():
        code, _, err = cli(*export, *args)
        assert (code, cause in err) == (2, True)
    assert not Path("c.nir").exists()
