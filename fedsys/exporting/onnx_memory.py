"""The working memory of an ONNX file: the most that its tensors hold at once, for one sample."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from torch import Tensor

from fedsys.exporting.onnx_files import open_session, unwrap_scan

Level = onnxruntime.GraphOptimizationLevel


def measure_memory(file: bytes, sample: Tensor) -> int:
    """A tensor counts from the node that makes it to the last that reads it. Weights do not."""
    model = _fuse(unwrap_scan(onnx.load_from_string(file)))
    graph = model.graph
    varying = {graph.input[0].name: 0}
    last_read: dict[str, int] = {}
    for place, node in enumerate(graph.node):
        if read := varying.keys() & set(_list_inputs(node)):
            last_read |= dict.fromkeys(read, place)
            varying |= dict.fromkeys(filter(None, node.output), place)
    sizes = _measure_tensors(model, list(varying), sample)
    held = np.zeros(len(graph.node) + 1, np.int64)
    for name, made in varying.items():
        held[made : last_read.get(name, made) + 1] += sizes[name]
    return int(held.max())


def _fuse(model: onnx.ModelProto) -> onnx.ModelProto:
    """As onnxruntime runs it. An int8 file spells out floats that are never made."""
    with TemporaryDirectory() as folder:
        path = str(Path(folder, "fused.onnx"))
        open_session(
            model.SerializeToString(),
            graph_optimization_level=Level.ORT_ENABLE_EXTENDED,
            optimized_model_filepath=path,
        )
        return onnx.load(path)


def _list_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """A branch or a loop reads the tensors around it without naming them as inputs."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _list_inputs(inner)


def _measure_tensors(model: onnx.ModelProto, names: list[str], sample: Tensor) -> dict[str, int]:
    """By running it, as a graph need not declare its shapes. The first name is the input's."""
    declared = {output.name for output in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names[1:] if n not in declared)
    file = model.SerializeToString()
    session = open_session(file, graph_optimization_level=Level.ORT_DISABLE_ALL)
    given = sample.contiguous().numpy()
    values = [given, *session.run(names[1:], {names[0]: given})]
    sizes = (sum(a.nbytes for a in own) if isinstance(own, list) else own.nbytes for own in values)
    return dict(zip(names, sizes, strict=True))
