"""The text of model.c and model.h, and the layout of their arrays."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.exporting.c.encoders import DRAW_SHIFT, ONE
from fedsys.exporting.c.integers import INT32, IntegerLayer, IntegerNet

SOURCE, HEADER = "model.c", "model.h"
LANES = 16
"""Neurons are updated so many at a time, and their spikes are the bits of one word."""
PER_LINE = 24
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class Array(NamedTuple):
    """A static array: a constant if it has values, and otherwise working memory."""

    name: str
    bits: int
    length: int
    values: Tensor | None = None
    signed: bool = True

    @property
    def size(self) -> int:
        return self.bits // 8 * self.length

    def declare(self) -> str:
        declared = f"{'' if self.signed else 'u'}int{self.bits}_t {self.name}[{self.length}]"
        if self.values is None:
            return f"ALIGNED static {declared};"
        numbers = list(map(str, self.values.flatten().tolist()))
        lines = (",".join(numbers[at : at + PER_LINE]) for at in range(0, self.length, PER_LINE))
        return f"ALIGNED static const {declared} = {{\n" + ",\n".join(lines) + "\n};"


class Program:
    """With an `alarm`, its answer is whether the second logit leads the first by more."""

    def __init__(self, net: IntegerNet, classes: Sequence[str], alarm: float | None = None) -> None:
        self.net = net
        self.classes = classes
        self.alarm_lead = None
        if alarm is not None:
            self.alarm_lead = math.floor(min(max(alarm / net.score_unit, -INT32), INT32))
        arrays = [*_list_shared(net)]
        for number, layer in enumerate(net.layers, 1):
            arrays += [own._replace(name=f"{own.name}_{number}") for own in _list_own(layer)]
        self.arrays = [array for array in arrays if array.length]

    @property
    def constant_bytes(self) -> int:
        return sum(array.size for array in self.arrays if array.values is not None)

    @property
    def working_bytes(self) -> int:
        return sum(array.size for array in self.arrays if array.values is None)

    def write_source(self) -> bytes:
        return self._render(SOURCE, ONE=ONE, DRAW_SHIFT=DRAW_SHIFT, names=map(quote, self.classes))

    def write_header(self, sure_lead: int | None = None) -> bytes:
        return self._render(HEADER, sure_lead=sure_lead, size=math.prod(self.net.task.input_shape))

    def _render(self, file: str, **values: object) -> bytes:
        template = TEMPLATES.get_template(f"{file}.jinja")
        helpers = {"pad_width": pad_width, "count_row_words": count_row_words}
        return template.render(vars(self) | helpers | values).encode("ascii")


def quote(text: str) -> str:
    """As a C string in UTF-8, in which nothing can end it, or start a comment or a trigraph."""
    encoded = text.encode(errors="backslashreplace")
    is_safe = (bytes([byte]).isalnum() or byte in b" _-.,:()" for byte in encoded)
    pieces = (chr(b) if safe else f"\\{b:03o}" for b, safe in zip(encoded, is_safe, strict=True))
    return f'"{"".join(pieces)}"'


def pad_width(layer: IntegerLayer) -> int:
    """Its channels, and as many that never fire as fill the last word."""
    return math.ceil(len(layer.weights) / LANES) * LANES


def count_row_words(layer: IntegerLayer) -> int:
    """The words of a row of its spikes. They are read two at a time."""
    return math.ceil(layer.output_side * pad_width(layer) / LANES / 2) * 2


def _tabulate(name: str, bits: int, values: Tensor) -> Array:
    return Array(name, bits, values.numel(), values)


def _list_own(layer: IntegerLayer) -> list[Array]:
    width = pad_width(layer)

    def pad(table: Tensor, value: int = 0) -> Tensor:
        return F.pad(table, (0, width - table.shape[-1]), value=value)

    # All that one spike adds lies together. It meets a kernel's taps in reverse order.
    weights = layer.weights.movedim(0, -1)
    weights = weights if layer.is_dense else weights.flip(0, 1).movedim(2, 0)
    nothing = torch.zeros(0)
    return [
        _tabulate("weights", 8 if layer.is_wide else 16, pad(weights)),
        _tabulate("shifts", 32, pad(layer.shifts) if layer.is_wide else nothing),
        _tabulate("gains", 16, pad(layer.gains)),
        _tabulate("biases", 16, pad(layer.biases)),
        _tabulate("thresholds", 16, pad(layer.thresholds, 1)),
        _tabulate("shortcut", 16, nothing if layer.shortcut is None else layer.shortcut),
        Array("potentials", 16, layer.side**2 * width),
        Array("spikes", 16, layer.output_side * count_row_words(layer), signed=False),
    ]


def _list_shared(net: IntegerNet) -> list[Array]:
    """The encoder's and the readout's, and those that the layers use in turn."""
    sums = {False: 0, True: 0}
    for layer in net.layers:
        places = 1 if layer.is_dense else 3 * (layer.input_side + 2)
        sums[layer.is_wide] = max(sums[layer.is_wide], places * pad_width(layer))
    task = net.task
    input_row = max(task.side, 1) * task.channels
    longest_row = max(input_row, *(layer.output_side * pad_width(layer) for layer in net.layers))
    return [
        _tabulate("draws", 16, net.encoder.draws),
        _tabulate("readout", 16, net.readout.T),
        Array("ranges", 32, 0 if task.frames else 3 * task.channels),
        Array("places", 32, longest_row),
        Array("values", 16, input_row),
        Array("sums_16", 16, sums[False]),
        Array("sums_32", 32, sums[True]),
    ]
