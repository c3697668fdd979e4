"""The C file beside the network that it came from, and beside its own arithmetic in 64 bits.

The sanitisers and the emulated processors run only with FEDSYS_TEST_FULL=1.
"""

import ctypes
import itertools
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import ROOT

import fedsys
from fedsys.experiment.resolution import resolve
from fedsys.exporting.c.compiler import Compiled, find_compiler
from fedsys.exporting.c.encoders import to_bytes
from fedsys.exporting.c.integers import (
    Inputs,
    _choose_scales,
    _list_layers,
    check_exportable,
    quantise,
)
from fedsys.exporting.c.pruning import prune
from fedsys.exporting.c.simulation import compute_signals, simulate
from fedsys.exporting.c.source import Program
from fedsys.exporting.c.stopping import choose_lead, stop_early
from fedsys.models import Task
from fedsys.parts.randomness import FixedDraws
from fedsys.spiking import NormLIF
from fedsys.spiking.encoders import Rate

BOARDS = runpy.run_path(str(ROOT / "benchmarks" / "boards.py"))
IS_FULL = bool(os.environ.get("FEDSYS_TEST_FULL"))
needs_compiler = pytest.mark.skipif(not find_compiler(), reason="needs a C compiler")
PICTURE, FRAMES, SERIES = Task(3, 9, 4), Task(2, 9, 4, frames=3), Task(5, 0, 4, frames=3)
CNN = "model.name=spiking-cnn model.pool=max model.width=0.3"
MLP = "model.name=spiking-mlp model.depth=1 model.width=0.2"
CASES = {
    "tdbn": (PICTURE, f"{CNN} model.norm=tdbn encoder.name=sigma-delta"),
    "events": (FRAMES, f"{CNN} model.pool=stride model.reset=hard encoder.name=none"),
    "residual": (PICTURE, "model.name=spiking-resnet model.width=0.2 encoder.name=direct"),
    "strided": (PICTURE, f"{CNN} model.pool=stride model.threshold=0.6 encoder.name=nrfe"),
    "vgg9": (PICTURE, "model.name=spiking-vgg9 model.pool=max model.width=0.1 encoder.name=rate"),
    "series": (SERIES, f"{MLP} model.leak=0.5 encoder.name=none"),
    "gaussian": (Task(1, 8, 4), f"{MLP} encoder.name=gaussian"),
    "signed": (PICTURE, f"{MLP} encoder.name=signed-rate encoder.gain=0.7"),
    "unstretched": (PICTURE, f"{MLP} encoder.name=signed-rate encoder.stretch=false"),
}


def draw_inputs(task, count):
    if task.frames:
        return torch.poisson(torch.full((count, *task.input_shape), 0.7))
    return torch.randint(20, 230, (count, *task.input_shape)) / 255


def build(task, words):
    Path("bare.yaml").write_text("data: {name: digits}")
    steps = {"model.steps": 3} if "spiking" in words else {}
    settings = steps | dict(word.split("=") for word in words.split())
    return resolve("bare.yaml", [f"{k}={v}" for k, v in settings.items()]).network(task)


@torch.no_grad()
def build_firing(task, words):
    """With statistics that fit its inputs, and gains of both signs that differ by step."""
    network = build(task, f"{words} model.fused=false")
    for block in network.modules():
        if isinstance(block, NormLIF):
            block.path = "torch"
            block.weight *= 0.6 + torch.rand_like(block.weight)
            block.weight[..., 0] *= -1
            if block.bias is not None:
                block.bias += 0.3 * torch.randn_like(block.bias)
    for _ in range(25):
        network(draw_inputs(task, 8), torch.Generator())
    return check_exportable(network.eval(), task)


def draw_hard_bytes(task):
    return torch.cat([to_bytes(draw_inputs(task, 12)), BOARDS["make_extremes"](task.stored_shape)])


def compile_net(net, *flags, classes="abcd", alarm=None):
    strict = ["-pedantic", "-Wall", "-Wextra", "-Werror", *flags]
    return Compiled(Program(net, classes, alarm), [*find_compiler(), *strict])


@pytest.mark.parametrize("name", CASES)
@torch.no_grad()
def test_the_integers_follow_the_network(name):
    task, words = CASES[name]
    network = build_firing(task, words)
    net = quantise(network, task)
    inputs = draw_inputs(task, 48)
    pixels = to_bytes(inputs)

    signals = [own.flatten(0, 1).movedim(-1, 1).float() for own in compute_signals(net, pixels)]
    signals[0] *= net.encoder.unit
    encoded = network.encode(inputs, FixedDraws()).reshape(signals[0].shape)
    assert ((signals[0] - encoded).abs() < 0.003).float().mean() > 0.997

    # Each layer gets the integers' spikes, as one that rounding has moved would go on to move many.
    for place, (layer, has_shortcut) in enumerate(_list_layers(network)):
        spikes = layer(signals[place], shortcut=signals[place - 1] if has_shortcut else None)
        moved = spikes != signals[place + 1].reshape(spikes.shape)
        assert spikes.sum() > 50 and moved.sum() < 0.03 * spikes.sum()
    logits = simulate(net, pixels)[:, -1] * net.score_unit
    assert torch.allclose(logits, network.readout(signals[-1].flatten(1)), atol=1e-4)


@needs_compiler
@pytest.mark.parametrize("name", CASES if IS_FULL else ["tdbn", "events", "residual"])
def test_the_compiled_file_gives_the_integers_scores_at_every_step(name):
    task, words = CASES[name]
    net = quantise(build_firing(task, words), task)
    pixels = draw_hard_bytes(task)
    expected = simulate(net, pixels)
    assert len(expected.unique(dim=0)) > 12
    for flags in (["-O2" if IS_FULL else "-O0"], ["-DMODEL_PORTABLE", "-O0"]):
        compiled = compile_net(net, *flags)
        assert torch.equal(compiled.score(pixels), expected)
        assert list(map(compiled.classify, pixels)) == expected[:, -1].argmax(1).tolist()
    lead = int(expected[:, 0].float().std())
    early = [compiled.classify_early(sample, lead) for sample in pixels]
    assert early == stop_early(expected, lead)[0].tolist()


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=8),
    st.sampled_from([(0, 1), (-1, 1), (0, 255), (-256, 256)]),
    st.integers(1, 40_000),
)
def test_no_input_takes_a_sum_past_its_limit(weights, bounds, limit):
    weights = torch.tensor([weights], dtype=torch.float64)
    rounded = (weights / _choose_scales(weights, Inputs(1, *bounds), 127, limit)).round()[0]
    inputs = torch.tensor(list(itertools.product({0, *bounds}, repeat=len(rounded)))).double()
    assert rounded.abs().max() <= 127 and (inputs @ rounded).abs().max() <= limit


@torch.no_grad()
def build_worst(task, words):
    """A channel's weights are all alike, so that a bright input drives its sum to the bound."""
    network = build(task, words).eval()
    for name, weight in network.named_parameters():
        if "neurons" not in name:
            weight.fill_(3)[-1] = -3
    return quantise(network, task)


@needs_compiler
def test_the_largest_sums_do_not_wrap():
    net = build_worst(FRAMES, f"{CNN} encoder.name=none")
    assert 30_000 < net.layers[1].weights[0].sum() < 2**15 and not net.layers[1].is_wide
    pixels = draw_hard_bytes(FRAMES)
    scores = compile_net(net, "-O0").score(pixels)
    assert torch.equal(scores, simulate(net, pixels))
    white = scores[pixels.flatten(1).min(1).values == 255][0]
    assert white[-1, 0] == 3 * net.readout[0, :-1].sum()  # all but one neuron fire at every step


@needs_compiler
def test_class_names_stay_text_and_an_alarm_keeps_its_threshold():
    names = ['"}; int x; /* */ \\', "??/\n#error {{ 1 }} %s\x017 Überholverbot 火"]
    task = PICTURE._replace(classes=2)
    net = quantise(build_firing(task, CASES["signed"][1]), task)
    pixels = to_bytes(draw_inputs(task, 40))
    leads = simulate(net, pixels)[:, -1].diff()[:, 0].double() * net.score_unit
    alarm = float(leads.quantile(0.8))
    compiled = compile_net(net, "-DMODEL_PORTABLE", classes=names, alarm=alarm)
    found = (ctypes.c_char_p * 2).in_dll(compiled.library, "model_classes")
    assert [name.decode() for name in found] == names
    assert list(map(compiled.classify, pixels)) == (leads > alarm).tolist() != (leads > 0).tolist()


@pytest.mark.parametrize(
    ("task", "words", "remedy"),
    [
        (PICTURE, "model.name=cnn", "model.name=spiking-cnn model.pool=max"),
        (PICTURE, f"{CNN} model.pool=avg model.groups=2", "with model.pool=max model.groups=0,"),
        (PICTURE._replace(targets="labels"), CNN, "with task.name=classification,"),
        (Task(5, 0, 4), MLP, "rows are not. Use --format onnx"),
    ],
)
def test_c_is_refused_with_the_settings_that_would_do(task, words, remedy):
    encoder = " encoder.name=rate" * ("spiking" in words)
    with pytest.raises(fedsys.InputError, match=remedy):
        check_exportable(build(task, words + encoder), task)


@torch.no_grad()
def test_so_are_a_users_parts_a_diverged_model_and_values_that_are_no_bytes():
    class Own(Rate):
        pass

    network = build(PICTURE, f"{CNN} encoder.name=rate")
    network.readout.weight[0, 0] = torch.nan
    with pytest.raises(fedsys.InputError, match="not finite"):
        check_exportable(network, PICTURE)
    network.encoder = Own()
    with pytest.raises(fedsys.InputError, match="encoder of your own"):
        check_exportable(network, PICTURE)
    network.layers[0].synapses.dilation = (2, 2)
    with pytest.raises(fedsys.InputError, match="built-in"):
        check_exportable(network, PICTURE)
    for value in (-1, 0.5, 256):
        with pytest.raises(fedsys.InputError, match="counts from 0 to 255"):
            to_bytes(torch.full((1, 3, 5), float(value)))


@given(st.integers(0, 2**16), st.integers(199, 700))
def test_the_lead_is_the_least_that_leaves_few_answers_at_risk(seed, count):
    scores = np.random.default_rng(seed).integers(-50, 50, (count, 3, 4)).cumsum(1)
    lead = choose_lead(torch.from_numpy(scores))
    ranked = np.sort(scores)
    leads, answers = ranked[..., -1] - ranked[..., -2], scores.argmax(2)
    at_risk = [
        ((leads >= at) & (answers != answers[:, -1:])).any(1).sum() for at in (lead, lead - 1)
    ]
    assert (at_risk[0] + 1) / (count + 1) <= 0.005 < (at_risk[1] + 1) / (count + 1)
    assert choose_lead(torch.from_numpy(scores[:198])) is None

    stopped, steps = stop_early(torch.from_numpy(scores), 30)
    last = [next((step for step in (0, 1) if own[step] >= 30), 2) for own in leads]
    assert (steps - 1).tolist() == last and (stopped.numpy() == answers[range(count), last]).all()


@pytest.mark.parametrize("norm", ["bntt", "tdbn"])
@torch.no_grad()
def test_pruning_drops_the_channels_that_do_nothing_and_no_others(norm):
    words = f"{CNN} model.width=0.75 model.norm={norm} encoder.name=rate"
    network = build_firing(PICTURE, words)  # of 24, 24, 48 and 96 channels
    first, _, third, dense = network.layers
    first.neurons.running_mean[..., 1::3] = 1e3 * first.neurons.weight[..., 1::3].sign()  # silent
    dense.synapses.weight.view(96, -1, 48)[..., ::3] = 0  # unheard
    inputs = draw_inputs(PICTURE, 48)
    logits = network(inputs, FixedDraws())
    pruned = prune(network, [(inputs, logits.argmax(1))])
    assert [len(own.weights) for own in quantise(pruned, PICTURE).layers] == [16, 24, 32, 96]
    assert torch.allclose(pruned(inputs, FixedDraws()), logits, atol=1e-5)
    assert len(third.synapses.weight) == 48


@needs_compiler
def test_the_command_writes_checks_and_measures(cli, monkeypatch):
    words = f"{MLP} model.steps=3 encoder.name=sigma-delta data.image_size=8 data.validation=0.2"
    words += " rounds=1 partition.clients=1 train.batch_size=64 model.fused=false"
    run = fedsys.run("quickstart", words.split(), engine="inprocess")
    Path("out").mkdir()
    code, out, _ = cli("export", run.path, "--format", "c", "--out", "out")
    assert code == 0
    for line in ("Size of .* kB", "Working memory: .* kB", "Time for .* ms", "Stopping early.* ms"):
        assert re.search(line, out)
    assert "model.c exists" in cli("export", run.path, "--format", "c", "--out", "out")[2]

    monkeypatch.setenv("CC", "")
    report = fedsys.export(run, "bare", format="c")
    assert f"Accuracy: {report['accuracy']:.2%}" in out and "seconds" not in report
    assert report["accuracy"] == pytest.approx(run.metrics["accuracy"], abs=0.02)
    assert report["early_steps"] < 3 and report["early_agreement"] > 0.97
    assert all(path.read_text() == Path("out", path.name).read_text() for path in report["files"])
    # The lead comes from the validation data, whatever the check is on.
    fedsys.export(run, "other", ["eval.split=validation", "eval.max_samples=9"], format="c")
    assert Path("other/model.h").read_text() == Path("out/model.h").read_text()

    with pytest.raises(fedsys.InputError, match="Pruning needs 199"):
        fedsys.export(run, "few", ["data.validation=0.05"], format="c-pruned")

    monkeypatch.setenv("CC", "no-such-compiler")
    code, _, err = cli("export", run.path, "--format", "c", "--out", "failed")
    assert code == 2 and "Set CC" in err and not Path("failed").exists()


@pytest.mark.slow
@pytest.mark.skipif(not IS_FULL, reason="needs FEDSYS_TEST_FULL=1")
@pytest.mark.parametrize("target", BOARDS["TARGETS"])
def test_every_target_gives_the_same_scores(target):
    board = BOARDS["TARGETS"][target]
    if missing := board.find_missing():
        pytest.skip(f"needs {' and '.join(missing)}")
    nets = [quantise(build_firing(task, words), task) for task, words in CASES.values()]
    for net in [*nets, build_worst(FRAMES, f"{CNN} encoder.name=none")]:
        program = Program(net, "abcd")
        Path("model.c").write_bytes(program.write_source())
        Path("model.h").write_bytes(program.write_header())
        pixels = draw_hard_bytes(net.task)
        scores, classes = board.run(Path.cwd(), pixels)
        assert torch.equal(scores, simulate(net, pixels)[:, -1])
        assert torch.equal(classes, scores.argmax(1))
        if Path("stack").exists():
            flash, ram, stack = BOARDS["measure_board"](Path.cwd())
            assert 0 < flash - program.constant_bytes < 30_000 and stack < 1000
            assert ram - pixels[0].numel() == pytest.approx(program.working_bytes, abs=700)
