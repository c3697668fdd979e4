"""An ONNX file with its weights, and the tensors around them, in 8 bits."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization
from torch import Tensor

from fedsys.errors import InputError
from fedsys.exporting.onnx_files import silence_libraries

WEIGHING = ["Conv", "ConvTranspose", "Gemm", "MatMul"]
BETWEEN = ["Relu", "MaxPool"]
"""They pass 8 bits on from one layer to the next. Neurons' potentials stay floats."""


class Calibration:
    """What onnxruntime reads the batches from."""

    def __init__(self, name: str, batches: Sequence[Tensor]) -> None:
        self.feeds = ({name: batch.contiguous().numpy()} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantise_onnx(file: bytes, batches: Sequence[Tensor]) -> bytes:
    """Each tensor's range is the one that it has on these inputs."""
    model = onnx.load_from_string(file)
    if not any(node.op_type in WEIGHING for node in model.graph.node):
        raise InputError(
            "This network's weights lie in an ONNX Scan, or in layers that have no int8 form. Use "
            "--format onnx."
        )
    with TemporaryDirectory() as folder, silence_libraries():
        given, made = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        given.write_bytes(file)
        try:
            quantization.quantize_static(
                given,
                made,
                Calibration(model.graph.input[0].name, batches),
                op_types_to_quantize=WEIGHING + BETWEEN,
                per_channel=True,
                reduce_range=True,  # with weights of all 8 bits, AVX2's pairs of products saturate
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
        except Exception as error:  # ONNX's and onnxruntime's share no base class
            cause = " ".join(str(error).split())
            raise InputError(
                f"onnxruntime cannot put this network in int8: {cause:.300} Use --format onnx."
            ) from None
        quantised = onnx.load(made)
    del quantised.metadata_props[:]  # which now has onnxruntime's notes, and they are not JSON
    quantised.metadata_props.extend(model.metadata_props)
    return quantised.SerializeToString()
