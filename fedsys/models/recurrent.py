"""A conventional baseline for samples in time."""

import math
from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models.base import Model
from fedsys.spiking.encoders import Encoder
from fedsys.tasks.base import Task

HIDDEN = 128


class RecurrentNet(nn.Module):
    """From B x T x ... samples to B x classes logits: Σ_t W·h_t / T, as spikes are read out."""

    def __init__(self, inputs: int, hidden: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.recurrent = nn.GRU(inputs, hidden, depth, batch_first=True)
        self.readout = nn.Linear(hidden, outputs)

    def forward(self, samples: Tensor, generator: torch.Generator | None = None) -> Tensor:
        states, _ = self.recurrent(samples.flatten(2))
        return self.readout(states.mean(1))


class GRU(Model):
    """Gated recurrent units, a conventional baseline for time series and event frames."""

    name: Literal["gru"] = "gru"
    width: float = Field(1.0, gt=0, le=8)
    """A factor on the width of every hidden layer."""
    depth: int = Field(1, ge=1, le=16)
    """The number of recurrent layers, each of 128 units at a width of 1."""

    def build(self, task: Task, encoder: Encoder | None = None) -> RecurrentNet:
        if not task.frames:
            raise InputError(
                "gru is for time series and event frames, and the data has no time axis. Choose "
                "another model.name, or name the axes in data.axes."
            )
        hidden = max(1, round(HIDDEN * self.width))
        return RecurrentNet(math.prod(task.input_shape[1:]), hidden, self.depth, task.classes)
