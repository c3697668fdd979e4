"""The encoders in integers. Each has its C, under the same name, in encoders.c.jinja."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedsys.errors import InputError
from fedsys.models import Task
from fedsys.parts.randomness import FixedDraws, Noise
from fedsys.spiking import encoders

ONE = 1 << 20
"""What stands for 1 in a stretched pixel. A thousand steps of it still fit 32 bits."""
DRAW_SHIFT = 6
"""A draw has so many bits fewer, to fit 16."""


def to_bytes(inputs: Tensor) -> Tensor:
    """A network's inputs as the C takes them: H x W x C for a picture, and others as they are."""
    if inputs.dim() == 4:
        return (inputs * 255).round().to(torch.uint8).permute(0, 2, 3, 1).contiguous()
    if not torch.equal(inputs, inputs.round().clamp(0, 255)):
        raise InputError(
            "The C file takes counts from 0 to 255, and the data has other values. Train on such "
            "counts, with more data.time_bins if they are too high, or use --format onnx."
        )
    return inputs.to(torch.uint8).contiguous()


def stretch(pixels: Tensor) -> Tensor:
    """x* = (x - min)/(max - min), for each channel of B x H x W x C bytes.   (Eq. 13)"""
    low, high = pixels.amin((1, 2), keepdim=True), pixels.amax((1, 2), keepdim=True)
    span = (high - low).clamp_min(1)
    return (pixels - low) * ((256 * ONE + span - 1) // span) >> 8


class IntegerEncoder(ABC):
    name: ClassVar[str]
    lowest: ClassVar[int] = -1
    highest: ClassVar[int] = 1
    unit: ClassVar[float] = 1.0
    """What an output of 1 is to the trained network."""

    def __init__(self, like: Any, task: Task, steps: int) -> None:
        noise = Noise(torch.zeros(1), training=False, generator=FixedDraws())
        draws = self.draw(like, noise, (steps, *task.input_shape))
        self.draws = draws[0].movedim(1, -1).long() if draws.numel() else draws
        """T x H x W x C: the one draw of its noise that an ONNX file holds too."""

    def draw(self, like: Any, noise: Noise, shape: tuple[int, ...]) -> Tensor:
        return torch.zeros(0)

    @abstractmethod
    def encode(self, pixels: Tensor, step: int) -> Tensor:
        """From a batch of bytes, as int64, to the B x H x W x C inputs of one step."""


class ReceptiveField(IntegerEncoder):
    name = "receptive_field"

    def draw(self, like: Any, noise: Noise, shape: tuple[int, ...]) -> Tensor:
        return (noise.normal(*shape) * getattr(like, "std", 1) + getattr(like, "mean", 0)).sign()

    def encode(self, pixels: Tensor, step: int) -> Tensor:
        """The common sign of x - mean(x) and the draw.   (Eq. 16)"""
        sign = (pixels * pixels.shape[1] ** 2 - pixels.sum((1, 2), keepdim=True)).sign()
        return sign * (sign == self.draws[step])


class Rate(IntegerEncoder):
    name = "rate"
    lowest = 0

    def draw(self, like: Any, noise: Noise, shape: tuple[int, ...]) -> Tensor:
        return noise.uniform(*shape) * (ONE >> DRAW_SHIFT)

    def encode(self, pixels: Tensor, step: int) -> Tensor:
        """s = [draw < x*]"""
        return (self.draws[step] << DRAW_SHIFT < stretch(pixels)).long()


class SignedRate(IntegerEncoder):
    name = "signed_rate"

    def __init__(self, like: Any, task: Task, steps: int) -> None:
        super().__init__(like, task, steps)
        self.stretches: bool = like.stretch

    def draw(self, like: Any, noise: Noise, shape: tuple[int, ...]) -> Tensor:
        return (noise.uniform(*shape) / like.gain).clamp_max(1) * (ONE >> DRAW_SHIFT)

    def encode(self, pixels: Tensor, step: int) -> Tensor:
        """s = sign(v)·[draw/gain < |v|], where v = 2x* - 1."""
        v = 2 * (stretch(pixels) if self.stretches else pixels * ONE // 255) - ONE
        return v.sign() * (self.draws[step] << DRAW_SHIFT < v.abs())


class SigmaDelta(IntegerEncoder):
    name = "sigma_delta"

    def encode(self, pixels: Tensor, step: int) -> Tensor:
        """s_t = round(t·v) - round((t - 1)·v), where v = 2x* - 1."""
        v = (2 * stretch(pixels) - ONE).double() / ONE
        return (((step + 1) * v).round() - (step * v).round()).long()


class Direct(IntegerEncoder):
    name = "direct"
    lowest, highest, unit = -256, 256, 1 / 256

    def encode(self, pixels: Tensor, step: int) -> Tensor:
        """v = 2x* - 1"""
        return (stretch(pixels) + 1024 >> 11) - 256


class Counts(IntegerEncoder):
    name = "counts"
    lowest, highest = 0, 255

    def encode(self, pixels: Tensor, step: int) -> Tensor:
        frame = pixels[:, step]
        return frame.movedim(1, -1) if frame.dim() == 4 else frame[:, None, None]


IN_INTEGERS: dict[type[encoders.Encoder], type[IntegerEncoder]] = {
    encoders.NRFE: ReceptiveField,
    encoders.Gaussian: ReceptiveField,
    encoders.Rate: Rate,
    encoders.SignedRate: SignedRate,
    encoders.SigmaDelta: SigmaDelta,
    encoders.Direct: Direct,
    encoders.Frames: Counts,
}
