"""ONNX in int8, and the working memory of an ONNX file, on graphs small enough to reckon with."""

import json
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from devices import paint

import fedsys

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from fedsys.exporting.onnx_files import IN_SCAN, _wrap_in_scan, load_onnx  # noqa: E402
from fedsys.exporting.onnx_int8 import quantise_onnx  # noqa: E402
from fedsys.exporting.onnx_memory import measure_memory  # noqa: E402

helper = onnx.helper


def make_model(first, second, names=("images", "logits"), batch="batch"):
    """Two convolutions of 3 x 8 x 8 pictures, whose second is added to the picture."""
    nodes = [
        helper.make_node("Conv", [names[0], "first"], ["sums"], pads=[1] * 4),
        helper.make_node("Relu", ["sums"], ["hidden"]),
        helper.make_node("Conv", ["hidden", "second"], ["change"], pads=[1] * 4),
        helper.make_node("Add", ["change", names[0]], [names[1]]),
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [batch, 3, 8, 8])] for name in names]
    weights = {"first": first, "second": second}
    held = [onnx.numpy_helper.from_array(own.numpy(), name) for name, own in weights.items()]
    graph = helper.make_graph(nodes, "test", *ends, held)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    model.metadata_props.add(key="classes", value='["a"]')
    return model


@pytest.fixture
def weights():
    return torch.randn(128, 3, 3, 3), torch.randn(3, 128, 3, 3)


def test_int8_is_close_and_small_and_keeps_the_metadata(weights):
    file = make_model(*weights).SerializeToString()
    small = quantise_onnx(file, torch.rand(2, 32, 3, 8, 8).unbind())
    images = torch.rand(5, 3, 8, 8)
    hidden = F.conv2d(images, weights[0], padding=1).relu()
    expected = F.conv2d(hidden, weights[1], padding=1) + images
    assert (load_onnx(small)(images) - expected).abs().mean() < 0.03 * expected.std()
    assert len(small) < 0.4 * len(file)
    assert [own.key for own in onnx.load_from_string(small).metadata_props] == ["classes"]
    assert measure_memory(small, images[:1]) < 0.4 * measure_memory(file, images[:1])


def test_working_memory_is_what_is_alive_at_once_and_a_scan_hides_none(weights):
    sample = torch.rand(1, 3, 8, 8)
    at_second = 4 * 8 * 8 * (3 + 128 + 3)  # the picture is still needed
    assert measure_memory(make_model(*weights).SerializeToString(), sample) == at_second
    scanning = _wrap_in_scan(make_model(*weights, IN_SCAN, 1), "images", "logits")
    assert measure_memory(scanning.SerializeToString(), sample) == at_second
    with pytest.raises(fedsys.InputError, match="Use --format onnx"):
        quantise_onnx(scanning.SerializeToString(), [sample])


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("FEDSYS_TEST_FULL"), reason="needs FEDSYS_TEST_FULL=1")
def test_a_semantic_run_exports_its_halves_in_int8_and_needs_its_data():
    paint(Path("data"), 80, {"fire": (200, 60, 0), "no_fire": (0, 120, 60)})
    settings = ["data.path=data", "data.image_size=16", "model.width=0.25", "partition.clients=2"]
    settings += ["rounds=2", "train.epochs=5", "model.snr_db=300", "act.enabled=false"]
    run = fedsys.run("fire", settings, engine="inprocess")
    report = fedsys.export(run, "fire.onnx", format="onnx-int8")
    assert report["accuracy"] == report["run_accuracy"] == report["halves_agreement"] == 1
    assert min(report["size"], report["working_memory"], report["seconds"]) > 0
    assert len(report["files"]) == 3
    for model in map(onnx.load, report["files"]):
        assert any(own.data_type == onnx.TensorProto.INT8 for own in model.graph.initializer)
    about = {own.key: json.loads(own.value) for own in onnx.load("fire.onnx").metadata_props}
    assert sorted(about["classes"]) == ["fire", "no_fire"]
    Path("data").rename("moved")
    with pytest.raises(fedsys.InputError, match="ranges from the training data"):
        fedsys.export(run, "again.onnx", format="onnx-int8")
