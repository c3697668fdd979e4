"""The task that a data set poses to a network."""

from fedsys.data import Dataset
from fedsys.models import Task


def task_of(dataset: Dataset) -> Task:
    classes = len(dataset.classes)
    match dataset.train.sample_shape:
        case (frames, channels):
            return Task(channels, 0, classes, frames)
        case (frames, channels, side, _):
            return Task(channels, side, classes, frames)
        case shape:
            return Task(shape[2], shape[0], classes)
