"""Real networks from other libraries train, resume and export."""

import os
from pathlib import Path

import pytest
import torch
from public_networks import NETWORKS
from runs import model_bytes, read_metrics
from torch.testing import assert_close

import fedsys
from fedsys.exporting.onnx_files import load_onnx

SETTINGS = {"model.name": "public_networks:Public", "data.image_size": 8, "rounds": 3}
SETTINGS |= {"partition.clients": 2, "partition.max_samples": 96, "train.precision": "fp32"}
SETTINGS |= {"train.optimizer": "adamw", "train.lr": 0.01, "eval.every": 3, "eval.max_samples": 65}
ALWAYS_EXPORTED = ("timm",)


def run(network, overrides=(), **options):
    settings = SETTINGS | {"model.network": network} | dict(overrides)
    return fedsys.run("quickstart", settings, engine="inprocess", **options)


@pytest.mark.parametrize("network", NETWORKS)
def test_it_learns_and_resumes_to_the_same_bytes_on_two_workers(network):
    whole = run(network, {"workers": 1})
    run(network, {"workers": 2, "rounds": 1}, out="run")
    resumed = run(network, {"workers": 2}, out="run", resume=True)
    assert model_bytes(resumed) == model_bytes(whole)
    assert resumed.metrics["loss"] == whole.metrics["loss"]
    first, *_, last = read_metrics(whole)
    assert last["train_loss"] < 0.95 * first["train_loss"]


@pytest.mark.parametrize("network", NETWORKS)
def test_it_exports_for_any_size_of_batch(network):
    if network not in ALWAYS_EXPORTED and not os.environ.get("FEDSYS_TEST_FULL"):
        pytest.skip("needs FEDSYS_TEST_FULL=1")
    result = run(network, {"workers": 1, "rounds": 1})
    assert fedsys.export(result, "model.onnx", {"eval.max_samples": 33})["agreement"] > 0.9
    file, model = load_onnx(Path("model.onnx").read_bytes()), fedsys.load(result)
    for size in (1, 2, 7):
        images = torch.rand(size, 1, 8, 8)
        assert_close(file(images), model(images).detach(), atol=1e-4, rtol=1e-4)
