"""What a network is built for, what it is trained for, and how well it does that."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from fedsys.data import Dataset
from fedsys.data.images import Targets
from fedsys.errors import Rejected, RunError
from fedsys.parts.settings import Settings
from fedsys.updates.replies import MAX_EXAMPLES, check_count

Tally = dict[str, Tensor]
"""Sums over samples, which add over batches and over devices."""
SHAPE = "/shape"


class Task(NamedTuple):
    """What a network is built for: the shape of a sample, and what it is to give for one.

    For example:

        >>> task = Task(channels=3, side=32, classes=10)
        >>> task.input_shape, task.output_shape
        ((3, 32, 32), (10,))
    """

    channels: int
    """The colours of a picture, the channels of a frame or a series, or a row's features."""
    side: int
    """The side of a square picture or frame. 0 for a time series or a row."""
    classes: int
    """The number of outputs: of classes, of labels, or of numbers to predict."""
    frames: int = 0
    """The time steps of a sample. 0 for a picture or a row."""
    targets: Targets = "classes"
    """With `masks`, the network gives `classes` logits for each pixel."""
    tokens: bool = False
    """A sample is a row of `channels` token ids, as int64."""

    @property
    def dtype(self) -> torch.dtype:
        return torch.int64 if self.tokens else torch.float32

    @property
    def has_rows(self) -> bool:
        """Whether a sample is a row of features."""
        return not (self.side or self.frames or self.tokens)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample, as the network gets it."""
        step = (self.channels, self.side, self.side) if self.side else (self.channels,)
        return (self.frames, *step) if self.frames else step

    @property
    def stored_shape(self) -> tuple[int, ...]:
        is_picture = self.side and not self.frames
        return (self.side, self.side, self.channels) if is_picture else self.input_shape

    @property
    def output_shape(self) -> tuple[int, ...] | None:
        """Of the answer for one sample. With targets of `any` form, it can be any."""
        pixels = (self.side, self.side) if self.targets == "masks" else ()
        return None if self.targets == "any" else (self.classes, *pixels)


def derive_task(dataset: Dataset) -> Task:
    outputs, targets = len(dataset.classes), dataset.targets
    match dataset.train.sample_shape:
        case (features,):
            return Task(features, 0, outputs, 0, targets, tokens=dataset.train.are_tokens)
        case (frames, channels):
            return Task(channels, 0, outputs, frames, targets)
        case (frames, channels, side, _):
            return Task(channels, side, outputs, frames, targets)
        case shape:
            return Task(shape[2], shape[0], outputs, 0, targets)


class Objective(Settings):
    """What `task.name` chooses: a loss, and scores that follow from sums over samples.

    For example:

        >>> class Absolute(Objective):
        ...     targets = "numbers"
        ...     headline = "negative_error"
        ...     def loss(self, outputs, targets):
        ...         return (outputs - targets).abs().mean(1)
        ...     def tally(self, outputs, targets):
        ...         return {}
        ...     def scores(self, tally):
        ...         return {"negative_error": -tally["loss"] / tally["count"]}
        >>> task = Absolute(name="own:Absolute")
        >>> task.judge(torch.zeros(2, 1), torch.ones(2, 1))["negative_error"]
        -1.0
    """

    name: str
    targets: ClassVar[Targets] = "any"
    """How the data's targets are read. With `any`, they stay as they are stored."""
    headline: ClassVar[str]
    """The score that stands for all of them. More is better."""
    standardises: ClassVar[bool] = False
    """Whether training takes its loss on standardised targets, whatever their unit."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For each sample of the batch, or their mean."""

    @abstractmethod
    def tally(self, outputs: Tensor, targets: Tensor) -> Tally:
        """Sums over these samples. Each has the same shape for any batch."""

    @abstractmethod
    def scores(self, tally: Tally) -> Mapping[str, Any]:
        """From the sums over all samples, beside which `count` is the number of those."""

    def answer(self, output: Tensor, names: Sequence[str]) -> list[str]:
        """The columns that `fedsys predict` prints for a sample."""
        return [f"{value:.6g}" for value in output.flatten().tolist()]

    def compute_loss(self, outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return self.loss(outputs, targets).mean()

    def add_up(self, outputs: Tensor, targets: Tensor) -> Tally:
        count = len(targets)
        sums = {"count": count, "loss": float(self.compute_loss(outputs, targets)) * count}
        sums |= self.tally(outputs, targets)  # type: ignore[arg-type]
        return {name: torch.as_tensor(own, dtype=torch.float64) for name, own in sums.items()}

    def report(self, tally: Tally) -> dict[str, Any]:
        """The loss and the scores, as JSON holds them. One that is undefined is None."""
        scores = {name: _to_json(value) for name, value in self.scores(tally).items()}
        if getattr(self, "headline", None) not in scores:
            raise RunError(
                f"{self.name} needs `headline = NAME`, with the name of one of its scores."
            )
        return {"loss": float(tally["loss"] / tally["count"])} | scores

    def judge(self, outputs: Tensor, targets: Tensor) -> dict[str, Any]:
        """The same where every sample is at hand, which may allow for more."""
        return self.report(self.add_up(outputs, targets))

    def check_tally(self, tally: Tally, outputs: int) -> None:
        """Raises Rejected if what a device has sent makes no sense."""
        try:
            self.report(tally)
        except (KeyError, IndexError, RuntimeError, ValueError):
            raise Rejected("its sums give no scores") from None

    def compare(self, new: Tally, live: Tally) -> tuple[bool, str]:
        """Whether a new model is no worse than the live one on the same samples, and why."""
        ours, theirs = (self.report(tally)[self.headline] for tally in (new, live))
        if ours is None or theirs is None:
            return False, f"the held-out samples give no {self.headline}."
        samples = f"on {int(new['count']):,} held-out samples"
        return ours >= theirs, f"{samples} its {self.headline} is {ours:.4g} against {theirs:.4g}."

    def agree(self, outputs: Tensor, others: Tensor) -> Tensor:
        """For each sample, whether an exported file and its network give the same answer."""
        tolerance = 0.01 * others.std(0, correction=0) + 1e-4 * others.abs() + 1e-6
        return ((outputs - others).abs() <= tolerance).reshape(len(outputs), -1).all(1)


def add_tallies(tallies: Sequence[Tally]) -> Tally:
    names = tallies[0] if tallies else ()
    return {name: torch.stack([tally[name] for tally in tallies]).sum(0) for name in names}


def write_tally(prefix: str, tally: Tally) -> dict[str, Any]:
    """As flat lists, which a message can hold."""
    values = {prefix + name: sums.flatten().tolist() for name, sums in tally.items()}
    return values | {prefix + name + SHAPE: [1, *sums.shape] for name, sums in tally.items()}


def read_tally(prefix: str, sent: Mapping[str, Any], objective: Objective, outputs: int) -> Tally:
    """Raises Rejected, and nothing else, whoever has sent it."""
    own = {name.removeprefix(prefix): v for name, v in sent.items() if name.startswith(prefix)}
    if not own:
        raise Rejected("it has too few samples to hold any out")
    try:
        shapes = {name.removesuffix(SHAPE): own[name] for name in own if name.endswith(SHAPE)}
        tally = {n: torch.tensor(own[n], dtype=torch.float64).view(s)[0] for n, s in shapes.items()}
        check_count(float(tally["count"]), MAX_EXAMPLES)
        is_finite = all(sums.abs().lt(1e100).all() for sums in tally.values())
    except (KeyError, IndexError, TypeError, RuntimeError):
        raise Rejected("its sums are not whole") from None
    if not is_finite or "loss" not in tally or tally["loss"].dim():
        raise Rejected("its sums are not finite numbers")
    objective.check_tally(tally, outputs)
    return tally


def _to_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
