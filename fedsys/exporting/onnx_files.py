"""ONNX: the whole network, and a semantic one's two halves."""

import json
import logging
import warnings
from collections.abc import Callable
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.exporting.plain import Deterministic, Half, without_kernels
from fedsys.models import Task
from fedsys.models.semantic import SemanticNet

OPSET = 18
WHOLE, ENCODER, DECODER = "", ".encoder", ".decoder"
"""What each file's name has before its suffix."""


def onnx_files(network: nn.Module, task: Task, metadata: dict[str, Any]) -> dict[str, bytes]:
    network = without_kernels(network)
    images = torch.zeros(2, *task.input_shape)  # an example of 1 would fix the size of the batch
    about = {key: json.dumps(value) for key, value in metadata.items()}
    files = {WHOLE: _graph(Deterministic(network), images, "images", "logits", about)}
    if isinstance(network, SemanticNet):
        symbols = network.transmit(images).detach()
        files[ENCODER] = _graph(Half(network, "transmit"), images, "images", "symbols", {})
        files[DECODER] = _graph(Half(network, "receive"), symbols, "symbols", "logits", about)
    return files


def onnx_function(file: bytes) -> Callable[[Tensor], Tensor]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # its idle threads spin, and would take torch's cores
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: torch.from_numpy(session.run(None, {name: x.contiguous().numpy()})[0])


def _graph(
    module: nn.Module, example: Tensor, input: str, output: str, about: dict[str, str]
) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=[input],
                output_names=[output],
                dynamic_shapes=[{0: "batch"}],
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"torch cannot export this network to ONNX: {cause:.400}") from None
    assert program
    model = program.model_proto
    if not model.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise InputError(
            "This network's code fixes the size of its batch. Write x.shape[0] for len(x)."
        )
    for node in model.graph.node:  # torch notes its source there, with this machine's paths
        del node.metadata_props[:]
    for key, value in about.items():
        model.metadata_props.add(key=key, value=value)
    return model.SerializeToString()
