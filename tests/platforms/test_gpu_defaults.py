"""What a run takes on a GPU when nothing is set."""

import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import stand_in
import torch
from runs import ROOT, TINY, model_bytes
from torch import nn

import fedsys
from fedsys.experiment.resolution import resolve
from fedsys.spiking import NormLIF
from fedsys.spiking.block import _choose_sound_path
from fedsys.system.hardware import pick_device
from fedsys.tasks.base import Task
from fedsys.training.graphs import record_graph
from results.tables import digest

SMALL = TINY | {"rounds": 1, "workers": 1}


@pytest.fixture
def gpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("the tests marked gpu run on the real one")
    _choose_sound_path.cache_clear()
    with stand_in.installed(monkeypatch, triton=True) as device:
        yield device
    _choose_sound_path.cache_clear()


def test_the_triton_kernels_pass_their_check_and_serve(gpu, caplog):
    pytest.importorskip("triton")
    network = resolve("quickstart").network(Task(channels=1, side=8, classes=2))
    blocks = [NormLIF(4, 2), *(m for m in network.modules() if isinstance(m, NormLIF))]
    assert {block.choose_path(torch.ones(1, device=gpu)) for block in blocks} == {"triton"}
    assert not caplog.records


@pytest.mark.parametrize("records", [True, False])
def test_potentials_are_written_only_for_a_backward_pass(monkeypatch, records):
    triton_fused = pytest.importorskip("fedsys.spiking.kernels.triton_fused")
    launches = []
    monkeypatch.setattr(triton_fused, "_launch", lambda *args: launches.append(args))
    block = NormLIF(4, 2).eval()
    block.path = "triton"
    with torch.set_grad_enabled(records):
        block(torch.ones(4, 4, 2, 2))
    ((kernel, _, *args),) = launches
    assert (args[kernel.arg_names.index("potentials")] is not None) == records


def test_a_device_trains_without_spikingjelly_or_triton(gpu, monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("spikingjelly")]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setitem(sys.modules, "fedsys.spiking.kernels.triton_fused", None)
    x = 2 * torch.randn(6, 5)
    expected = NormLIF(5, 2)(x)
    assert torch.equal(NormLIF(5, 2).to(gpu)(x.to(gpu)).cpu(), expected)
    assert torch.equal(NormLIF(5, 2, fused=False)(x), expected)
    (line,) = caplog.messages
    assert "SpikingJelly" not in line
    assert line.endswith("Using neurons in plain torch, which are slower.")


def test_cudnn_is_deterministic_and_fp32_is_not_tf32(gpu):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    wanted = {(cudnn, "deterministic"): True, (cudnn, "benchmark"): False}
    wanted |= {(cudnn, "allow_tf32"): False, (matmul, "allow_tf32"): False}
    for flag, value in wanted.items():
        setattr(*flag, not value)
    pick_device("cpu")
    assert cudnn.allow_tf32
    pick_device("auto")
    assert {flag: getattr(*flag) for flag in wanted} == wanted
    assert "tf32" not in (
        cudnn.conv.fp32_precision,
        cudnn.rnn.fp32_precision,
        matmul.fp32_precision,
    )


@pytest.mark.parametrize(("version", "registers"), [("2.9.1+cu128", True), ("2.14.1", False)])
def test_a_failed_capture_gives_the_stream_back(monkeypatch, caplog, version, registers):
    current = ["default"]

    @contextmanager
    def use_stream(stream):
        before, current[0] = current[0], stream
        try:
            yield
        finally:
            current[0] = before

    @contextmanager
    def capture(graph, stream, **_):
        """As torch's, which raises before it has left the stream."""
        current[0] = stream
        yield
        raise RuntimeError("operation failed due to a previous error during capture")

    graph = MagicMock(spec=["register_generator_state"] * registers)
    mocks = {"stream": use_stream, "graph": capture, "CUDAGraph": lambda: graph}
    for name, mock in (mocks | {"Stream": MagicMock(), "current_stream": MagicMock()}).items():
        monkeypatch.setattr(torch.cuda, name, mock)
    monkeypatch.setattr(torch, "__version__", version)
    model, x = nn.Linear(2, 1), torch.ones(2, 2)
    assert record_graph(model, lambda images, *_: model(images).sum(), x, x) is None
    assert current == ["default"]
    assert len(graph.method_calls) == registers
    assert "cannot be recorded" in caplog.text


def test_a_run_that_recorded_triton_as_false_resumes_by_its_first_command():
    def run(overrides, **options):
        return fedsys.run("quickstart", SMALL | overrides, engine="inprocess", **options)

    run({"model.triton": False, "train.device": "cpu"}, out="run")
    longer = {"rounds": 2, "train.device": "cpu"}
    assert model_bytes(run(longer, out="run", resume=True)) == model_bytes(run(longer))
    assert digest(resolve("quickstart", ["model.triton=false"])) == digest(resolve("quickstart"))


def test_on_a_gpu_a_run_keeps_its_kernels(gpu):
    run = shutil.copytree(ROOT / "tests/app/format-2/spiking", Path("run"))
    with pytest.raises(fedsys.InputError, match=r"model\.triton was False"):
        fedsys.run(run, {"rounds": 5, "model.triton": True}, engine="inprocess", resume=True)
