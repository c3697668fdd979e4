"""What a network is built for."""

from typing import NamedTuple

from fedsys.data import Dataset


class Task(NamedTuple):
    """What a network is built for: the shape of a sample, and a number of classes."""

    channels: int
    side: int
    """The side of a square picture or frame. 0 for a time series."""
    classes: int
    frames: int = 0
    """The time steps of a sample. 0 for a picture."""

    @property
    def input_shape(self) -> tuple[int, ...]:
        step = (self.channels, self.side, self.side) if self.side else (self.channels,)
        return (self.frames, *step) if self.frames else step

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.input_shape if self.frames else (self.side, self.side, self.channels)


def task_of(dataset: Dataset) -> Task:
    classes = len(dataset.classes)
    match dataset.train.sample_shape:
        case (frames, channels):
            return Task(channels, 0, classes, frames)
        case (frames, channels, side, _):
            return Task(channels, side, classes, frames)
        case shape:
            return Task(shape[2], shape[0], classes)
