"""What goes wrong on a GPU is met by a fall-back, or by a message that names the setting."""

from types import SimpleNamespace

import pytest
import stand_in
import torch
from hypothesis import given, settings
from reference import cases, check_against_reference
from runs import TINY, model_bytes
from spikingjelly.activation_based import functional
from torch.testing import assert_close

import fedsys
from fedsys.spiking import BNTTLIF, NormLIF
from fedsys.spiking.block import KERNELS, _choose_sound_path, choose_gpu_path
from fedsys.system.hardware import has_native_bf16
from fedsys.training import graphs

NO_COMPILER = "Failed to find C compiler. Please specify via CC environment variable."


@pytest.fixture
def gpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the tests marked gpu run on the real one")
    _choose_sound_path.cache_clear()
    with stand_in.installed(monkeypatch, triton=True) as device:
        yield device
    _choose_sound_path.cache_clear()


def spikes_twice(device, **options):
    x = 2 * torch.randn(6, 5, generator=torch.Generator().manual_seed(1))
    block = BNTTLIF(5, steps=2, **options).to(device)
    return [block(x.to(device)).cpu() for _ in range(2)]


@pytest.mark.parametrize("training", [True, False])
def test_neurons_in_plain_torch_match_spikingjelly(monkeypatch, training):
    monkeypatch.setattr(NormLIF, "path", "torch")
    settings(max_examples=15)(
        given(cases())(lambda case: check_against_reference(case, training))
    )()


def test_without_triton_a_sound_gpu_keeps_spikingjelly_and_says_nothing(gpu, caplog):
    assert choose_gpu_path(gpu, False, torch.float32) == "spikingjelly"
    assert not caplog.records


@pytest.mark.parametrize(
    "cause", [NO_COMPILER, "SpikingJelly neuron CUDA implementations require NVIDIA CUDA"]
)
def test_where_no_kernel_runs_plain_torch_serves_with_one_line(gpu, monkeypatch, caplog, cause):
    lif = functional.lif_multi_step

    def fail(*args, **kwargs):
        raise RuntimeError(cause)

    monkeypatch.setattr(
        functional, "lif_multi_step", lambda x, *a, **k: (fail if x.is_cuda else lif)(x, *a, **k)
    )
    monkeypatch.setattr(NormLIF, "_fused", fail)
    assert_close(spikes_twice(gpu, triton=True), spikes_twice("cpu", fused=False))
    (line,) = caplog.messages
    assert cause in line
    assert line.endswith("Using neurons in plain torch, which are slower.")


def test_a_kernel_that_is_wrong_on_this_gpu_is_not_used(gpu, monkeypatch, caplog):
    def slightly_wrong(block, kernels, x, shortcut, firing):
        block.path = "torch"
        options = {"shortcut": shortcut, "constant": firing.input_steps == 1}
        return block(x + 0.1 * x.detach().square(), firing.pool, **options)

    monkeypatch.setitem(KERNELS, "triton", KERNELS["fused"])  # Triton may be absent
    monkeypatch.setattr(NormLIF, "_fused", slightly_wrong)
    assert_close(spikes_twice(gpu, triton=True), spikes_twice("cpu", fused=False))
    (line,) = caplog.messages
    assert "Triton kernels give wrong spikes" in line
    assert "Using SpikingJelly's" in line


@pytest.mark.parametrize(
    ("fault", "warning"),
    [(None, ""), ("stale input", "graphs give wrong"), ("no capture", "cannot be recorded")],
)
def test_a_graph_is_used_only_if_it_agrees_with_eager_torch(
    gpu, monkeypatch, capsys, fault, warning
):
    replays = []

    def record(model, loss_of, recorded, _):
        if fault == "no capture":
            raise RuntimeError("operation not permitted when stream is capturing")

        def replay(images, labels, generator):
            replays.append(len(images))
            loss = loss_of(recorded if fault else images, labels, generator)
            loss.backward()
            return loss.detach()

        return replay

    monkeypatch.setattr(graphs, "Graph", record)
    small = TINY | {"model.name": "cnn", "train.batch_size": 8, "workers": 1, "rounds": 1}
    small["train.together"] = 1  # as clients train that replay a graph
    eager, graphed = (
        fedsys.run("quickstart", small | {"train.cuda_graphs": on}, engine="inprocess")
        for on in (False, True)
    )
    assert model_bytes(graphed) == model_bytes(eager)
    assert len(replays) == {None: 1 + 4 * 3, "stale input": 1, "no capture": 0}[fault]
    out = capsys.readouterr().out
    warnings = out.count("Warning") - out.count("no better than a guess")  # after only one round
    assert (warnings, warning in out) == (bool(fault), True)


@pytest.mark.parametrize(("name", "native"), [("gfx90a:xnack-", True), ("gfx1030", False)])
def test_rocm_gets_bf16_only_where_the_architecture_has_it(monkeypatch, name, native):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    properties = SimpleNamespace(gcnArchName=name)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
    assert has_native_bf16(torch.device("cuda")) == native


@pytest.mark.parametrize(
    "where", ["clients.client.descend", "fedsys.evaluation.view.compute_outputs"]
)
def test_running_out_of_gpu_memory_names_the_settings(monkeypatch, where):
    def exhaust(*args):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")

    monkeypatch.setattr(where, exhaust)
    with pytest.raises(fedsys.RunError, match=r"Lower workers.*train\.batch_size.*2.00 GiB"):
        fedsys.run("quickstart", TINY, engine="inprocess")


@pytest.mark.parametrize(
    ("gpus", "workers", "message"), [(0, 1, "has no GPU"), (1, 3, "more than the 1 GPU")]
)
def test_a_share_of_gpus_that_are_not_there_is_refused(monkeypatch, gpus, workers, message):
    monkeypatch.setattr("fedsys.experiment.capacity.gpu_count", lambda: gpus)
    overrides = {"gpus_per_worker": 0.5, "workers": workers}
    with pytest.raises(fedsys.InputError, match=f"gpus_per_worker.*{message}"):
        fedsys.run("quickstart", overrides, out="run")
    with pytest.raises(fedsys.InputError, match=f"gpus_per_worker.*{message}"):
        fedsys.sweep("quickstart-defences", overrides, dry_run=True)
