"""ONNX: the whole network, and a semantic one's two halves."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from copy import deepcopy
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import helper
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.exporting.plain import Deterministic, Half, strip_kernels
from fedsys.models import Task
from fedsys.models.isolation import has_snntorch
from fedsys.models.semantic import SemanticNet
from fedsys.models.snapshot import Snapshot
from fedsys.parts.randomness import torch_generator

About = dict[str, Any]
"""The metadata of a file, where each value becomes JSON."""
OPSET = 18
BATCH = "batch"
IN_SCAN = ("scan.sample", "scan.answer")
SCANNING = "for_each_sample"
WHOLE, ENCODER, DECODER = "", ".encoder", ".decoder"
"""What each file's name has before its suffix."""


def build_onnx(
    network: nn.Module, task: Task, about: About, about_decoder: About | None = None
) -> dict[str, bytes]:
    """It may change the network to float32, which every runtime has."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in network.modules()):
        raise InputError("torch cannot export a scripted or traced module. Build it unscripted.")
    network = strip_kernels(network).float()
    images = torch.zeros(2, *task.input_shape, dtype=task.dtype)  # 1 would fix the batch's size
    name = "rows" if task.has_rows else "images"
    files = {WHOLE: _build_file(Deterministic(network), images, name, "logits", about)}
    if isinstance(network, SemanticNet):
        symbols = network.transmit(images).detach()
        files[ENCODER] = _build_file(Half(network, "transmit"), images, "images", "symbols", {})
        files[DECODER] = _build_file(
            Half(network, "receive"), symbols, "symbols", "logits", about_decoder or about
        )
    return files


def open_session(file: bytes, **settings: Any) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its idle threads spin, and would take torch's cores
    options.log_severity_level = 4  # it raises its errors too
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def load_onnx(file: bytes) -> Callable[[Tensor], Tensor]:
    session = open_session(file)
    name = session.get_inputs()[0].name
    return lambda x: torch.from_numpy(session.run(None, {name: x.contiguous().numpy()})[0])


def _build_file(module: nn.Module, example: Tensor, input: str, output: str, about: About) -> bytes:
    """By the first way that works. If none does, the error is that of the last."""
    as_built = Snapshot(module.eval())
    # snnTorch's reset reaches every network in the process, and torch.export would spoil them.
    # On a layer that assigns to its weight, as a max-norm one does, it crashes the process.
    only_traced = has_snntorch(module) or _assigns_to_weights(module, example)
    as_built.restore()
    ways = [_trace] if only_traced else [_export_batch, _export_sample, _trace]
    for way in ways:
        try:
            with _prepare_torch():
                model = way(module, example, input, output)
            _strip_sources(model.graph)
            for key, value in about.items():
                model.metadata_props.add(key=key, value=json.dumps(value))
            return _check_runs(model.SerializeToString(), example)
        except Exception as error:  # torch's, ONNX's and onnxruntime's share no base class
            failure: BaseException = error
            as_built.restore()
    while failure.__cause__:
        failure = failure.__cause__
    cause = " ".join(str(failure).strip().split("\n\n")[0].split())
    raise InputError(f"torch cannot export this network to ONNX: {cause:.400}")


@torch.no_grad()
def _assigns_to_weights(module: nn.Module, example: Tensor) -> bool:
    before = {weight: weight.data for weight in module.parameters()}
    module(example)
    return any(weight.data_ptr() != data.data_ptr() for weight, data in before.items())


def _export_batch(module: nn.Module, example: Tensor, input: str, output: str) -> onnx.ModelProto:
    return _export(module, example, input, output, {0: BATCH})


def _export_sample(module: nn.Module, example: Tensor, input: str, output: str) -> onnx.ModelProto:
    """For code that fixes the size of its batch, as a loop over its samples does."""
    return _wrap_in_scan(_export(module, example[:1], *IN_SCAN, None), input, output)


def _trace(module: nn.Module, example: Tensor, input: str, output: str) -> onnx.ModelProto:
    """For code that looks at a tensor's value, as torch's transformer does at its mask.

    A trace follows one branch, so it has to give the network's logits for other samples too.
    """
    file = io.BytesIO()
    names: dict[str, Any] = {"input_names": IN_SCAN[:1], "output_names": IN_SCAN[1:]}
    torch.onnx.export(module, (example[:1],), file, opset_version=OPSET, dynamo=False, **names)  # type: ignore[arg-type]
    model = _wrap_in_scan(onnx.load_from_string(file.getvalue()), input, output)
    samples = torch.rand(16, *example.shape[1:], generator=torch_generator("trace"))
    samples = (samples.movedim(0, -1) * torch.linspace(0, 1, 16)).movedim(-1, 0).to(example.dtype)
    found, expected = load_onnx(model.SerializeToString())(samples), module(samples)
    close = torch.isclose(found, expected, 1e-3, 1e-4).reshape(16, -1)
    if int(close.all(1).sum()) < 15:  # a spike may flip
        raise ValueError("its code draws at random, or takes a branch by its input's values.")
    return model


def _export(
    module: nn.Module, example: Tensor, input: str, output: str, free: dict[int, str] | None
) -> onnx.ModelProto:
    program = torch.onnx.export(
        module,
        (example,),
        input_names=[input],
        output_names=[output],
        dynamic_shapes=[free],
        opset_version=OPSET,
        verbose=False,
    )
    assert program
    return program.model_proto


@contextmanager
def silence_libraries() -> Iterator[None]:
    silenced = logging.root.manager.disable
    logging.disable()  # torch reports each way that it has tried, and prints the graph so far
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(silenced)


@contextmanager
def _prepare_torch() -> Iterator[None]:
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no such fused attention
    try:
        with silence_libraries(), torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _strip_sources(graph: onnx.GraphProto) -> None:
    """Torch notes each node's source, with this machine's paths."""
    for node in graph.node:
        del node.metadata_props[:]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip_sources(attribute.g)


def _wrap_in_scan(model: onnx.ModelProto, input: str, output: str) -> onnx.ModelProto:
    """A graph for a batch of one, as the body of a Scan along a batch of any size."""

    def batch_of(one: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
        kind = one.type.tensor_type
        shape = [BATCH, *(axis.dim_value for axis in kind.shape.dim[1:])]
        return helper.make_tensor_value_info(name, kind.elem_type, shape)

    body = model.graph
    nodes = [
        helper.make_node("Constant", [], ["scan.axis"], value_ints=[1]),
        helper.make_node("Unsqueeze", [input, "scan.axis"], ["scan.samples"]),
        helper.make_node("Scan", ["scan.samples"], ["scan.answers"], body=body, num_scan_inputs=1),
        helper.make_node("Squeeze", ["scan.answers", "scan.axis"], [output]),
    ]
    ends = [batch_of(body.input[0], input)], [batch_of(body.output[0], output)]
    model.graph.CopyFrom(helper.make_graph(nodes, SCANNING, *ends))
    return model


def unwrap_scan(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model for a batch of one again, if it was wrapped."""
    if model.graph.name == SCANNING:
        scan = next(node for node in model.graph.node if node.op_type == "Scan")
        model.graph.CopyFrom(deepcopy(helper.get_node_attr_value(scan, "body")))
    return model


def _check_runs(file: bytes, example: Tensor) -> bytes:
    """The file, once it has run on batches of other sizes than the example's."""
    function = load_onnx(file)
    for size in (1, 3):
        answers = function(example[:1].expand(size, *example.shape[1:]))
        if answers.shape[:1] != (size,):
            raise ValueError(f"its graph gives {tuple(answers.shape)} for a batch of {size}.")
    return file
