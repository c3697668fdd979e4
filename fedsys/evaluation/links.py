"""A model's accuracy over three kinds of radio link, by the SNR and the complex symbols sent."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import product
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.data.webp import CODINGS, transcode
from fedsys.errors import InputError
from fedsys.evaluation.view import LinkKind, View, compute_outputs, compute_part, without_channel
from fedsys.models import Task
from fedsys.models.semantic import SemanticNet
from fedsys.parts.randomness import Noise, torch_generator
from fedsys.semantic.channel import Channel, Fading

SNRS_DB = (-20, -15, -10, -5, 0, 5, 10, 15, 20)
SYMBOLS = tuple(2**power for power in range(5, 15))
DRAWS = 20
"""How often each picture's symbols cross the channel."""


class Point(NamedTuple):
    channel: Fading
    snr_db: int
    symbols: float
    """Complex ones, each of which carries two real values."""

    @property
    def snr(self) -> float:
        return 10 ** (self.snr_db / 10)


Scores = Iterator[tuple[Point, dict[str, Any]]]


def check_links(links: Sequence[LinkKind], model: nn.Module, task: Task, validated: bool) -> None:
    needs = {
        "semantic": (isinstance(model, SemanticNet), "a semantic model"),
        "answer": (task.classes == 2, "two classes"),
        "webp": (validated and not task.frames, "pictures, and some of them in data.validation"),
    }
    for link in links:
        met, need = needs[link] if task.targets == "classes" else (False, "classes")
        if not met:
            raise InputError(f"The link {link} needs {need}. Take it out of eval.links.")


def observe_links(view: View) -> None:
    """For the last model, a row for each link, channel, SNR and number of symbols."""
    kinds: dict[str, Callable[..., Scores]] = {"semantic": semantic, "answer": answer}
    kinds |= {"webp": partial(webp, validation=view.validation)}
    if view.is_last and view.settings.links:
        view.metrics["links"] = [
            {"link": link} | point._asdict() | scores
            for link in view.settings.links
            for point, scores in kinds[link](view.network, view.images, view.pool)
        ]


@torch.no_grad()
def semantic(model: SemanticNet, images: Images, pool: Executor) -> Scores:
    """The model's own symbols, decoded at the server."""
    sent = compute_part(model, images, pool, attrgetter("transmit")).repeat(DRAWS, 1)
    sent = sent.to(next(model.parameters()).device)
    labels = torch.tensor(images.labels).repeat(DRAWS)
    for point in _points([sent.shape[1] / 2]):
        noise = Noise(sent, True, torch_generator("links", device=sent.device))
        answers = model.receive(Channel(point.channel, point.snr_db)(sent, noise)).argmax(1)
        yield point, {"accuracy": float((answers.cpu() == labels).double().mean())}


def answer(model: nn.Module, images: Images, pool: Executor) -> Scores:
    """The camera classifies, and repeats its one bit on every symbol."""
    logits = compute_part(model, images, pool, without_channel)
    right = float((logits.argmax(1).numpy() == images.labels).mean())
    for point in _points(SYMBOLS):
        flipped = bit_error_rate(point)
        yield point, {"accuracy": right * (1 - flipped) + (1 - right) * flipped}


def bit_error_rate(point: Point) -> float:
    """Of phase-shift keying at γ = symbols·SNR:  erfc(√γ)/2, or in fading (1 - √(γ/(1 + γ)))/2."""
    total = point.symbols * point.snr
    if point.channel == "awgn":
        return math.erfc(math.sqrt(total)) / 2
    return (1 - math.sqrt(total / (1 + total))) / 2


class Files(NamedTuple):
    """Each array is codings x pictures."""

    bits: np.ndarray
    right: np.ndarray
    """Whether the model gets the picture right as it arrives."""
    guessed: np.ndarray
    """For each picture, whether the server's answer is right when nothing arrives."""

    def accuracy(self, coding: int, point: Point) -> float:
        """A picture that is too large under this coding is sent as its largest file that fits."""
        fits = self.bits <= point.symbols * math.log2(1 + point.snr)
        sent = np.where(fits[coding], coding, (self.bits * fits).argmax(0))
        pictures = np.arange(len(sent))
        arrives = fits[sent, pictures] * delivery_rate(self.bits[sent, pictures], point)
        return float((arrives * self.right[sent, pictures] + (1 - arrives) * self.guessed).mean())


def delivery_rate(bits: np.ndarray, point: Point) -> np.ndarray:
    """P(bits ≤ symbols·log₂(1 + |h|²·SNR)), for a perfect code. Fading has |h|² ~ Exp(1)."""
    with np.errstate(over="ignore"):
        gain = (np.exp2(bits / point.symbols) - 1) / point.snr
    return np.exp(-gain) if point.channel == "rayleigh" else gain <= 1 + 1e-9


def webp(model: nn.Module, images: Images, pool: Executor, validation: Images) -> Scores:
    """The server classifies a picture, whose size and quality are the best on validation data."""
    commonest = int(np.bincount(validation.labels).argmax())
    tuning, scored = (_files(model, own, commonest, pool) for own in (validation, images))
    for point in _points(SYMBOLS):
        best = max(range(len(CODINGS)), key=lambda coding: tuning.accuracy(coding, point))
        yield point, CODINGS[best]._asdict() | {"accuracy": scored.accuracy(best, point)}


def _files(model: nn.Module, images: Images, guess: int, pool: Executor) -> Files:
    def sizes_and_answers(coding: int, inputs: Tensor) -> Tensor:
        arrived, sizes = transcode(inputs, [CODINGS[coding]] * len(inputs))
        answers = without_channel(model)(arrived).argmax(1)
        return torch.stack([torch.tensor(sizes), answers.cpu()], 1)

    each = [
        compute_outputs(model, images, pool, partial(sizes_and_answers, coding))
        for coding in range(len(CODINGS))
    ]
    sizes, answers = torch.stack(each).numpy().transpose(2, 0, 1)
    return Files(8 * sizes, answers == images.labels, images.labels == guess)


def _points(symbols: Sequence[float]) -> Iterator[Point]:
    return map(Point._make, product(get_args(Fading), SNRS_DB, symbols))
