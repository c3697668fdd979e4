"""Whole runs on a GPU."""

import pytest
import torch
from runs import TINY, model_bytes

import fedsys
from fedsys.round import loop

pytestmark = pytest.mark.gpu


def run(overrides, engine="inprocess", **options):
    return fedsys.run("quickstart", {"train.device": "cuda"} | overrides, engine=engine, **options)


@pytest.mark.parametrize("triton", [False, True])
@pytest.mark.parametrize("graphs", [False, True])
def test_the_quickstart_learns(triton, graphs):
    result = run({"model.triton": triton, "train.cuda_graphs": graphs, "rounds": 8})
    assert result.metrics["accuracy"] > 0.9


def test_a_graph_trains_as_eager_torch_does():
    same = TINY | {"train.precision": "fp32", "train.batch_size": 8}
    eager, graphed = (fedsys.load(run(same | {"train.cuda_graphs": on})) for on in (False, True))
    torch.testing.assert_close(graphed.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "overrides",
    [
        {"strategy.name": "topk", "attack.name": "adaptive-minmax", "aggregator.name": "krum"},
        {"strategy.name": "stc", "attack.name": "alie", "aggregator.name": "geometric-median"},
        {"strategy.name": "fedpaq", "attack.name": "noise", "aggregator.name": "trimmed-mean"},
        {"strategy.name": "fttq", "data.validation": 0.1, "aggregator.name": "median"},
        {"act.enabled": True, "partition.kind": "unequal", "partition.max_samples": None},
    ],
    ids=str,
)
def test_updates_stay_on_the_gpu_and_a_run_resumes(monkeypatch, overrides):
    decode, places = loop.decode, set()

    def read_and_note(*args):
        update = decode(*args)
        places.add(update.delta.device.type)
        return update

    monkeypatch.setattr(loop, "decode", read_and_note)
    settings = TINY | {"partition.clients": 8} | overrides
    run(settings, out="run")
    assert run(settings | {"rounds": 3}, out="run", resume=True).metrics["rejected"] == 0
    assert places == {"cuda"}


def test_two_ray_workers_share_the_gpu(subprocesses):
    result = run(TINY | {"workers": 2, "gpus_per_worker": 0.5}, engine="ray")
    assert result.metrics["samples"] == 4 * 24
    assert model_bytes(result)
