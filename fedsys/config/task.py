"""The task that a data set poses to a network."""

from fedsys.data import Dataset
from fedsys.models import Task


def task_of(dataset: Dataset) -> Task:
    if dataset.train.are_frames:
        _, frames, channels, side, _ = dataset.train.pixels.shape
        return Task(channels, side, len(dataset.classes), frames)
    _, side, _, channels = dataset.train.pixels.shape
    return Task(channels, side, len(dataset.classes))
