"""A claim, and how our figure decides it."""

from collections.abc import Callable
from typing import NamedTuple

from results.samples import Sample, Study

LAPTOP = "at laptop size"
OTHER_PHOTOS = "on other photos"
CLOSE, ENOUGH_SEEDS = 2, 3
"""One seed has moved an accuracy by 1.7 points, from one processor to another."""


class Test(NamedTuple):
    paper: str
    margin: Callable[[Sample], float]
    """By how much our figure passes. It is negative if it fails."""
    form: str = ".1f"
    carries_over: bool = True
    """Whether it means anything at another size."""


def about(accuracy: float) -> Test:
    return Test(f"{accuracy:g}", lambda ours: 1 - abs(ours.mean - accuracy), carries_over=False)


def gap(figure: float = 0, form: str = "+.1f") -> Test:
    """Ours is clear of the noise, and at least half of the paper's."""
    paper = f"{figure:+g}" if figure else "Above 0"
    return Test(paper, lambda ours: ours.mean - max(2 * ours.error, figure / 2), form)


def no_worse(than: float = 0) -> Test:
    return Test(f"{than:g} or more", lambda ours: ours.mean - than + 2 * ours.error, "+.1f")


def ratio(figure: float) -> Test:
    return Test(f"{figure:g}", lambda ours: ours.mean - 0.9 * figure)


class Claim(NamedTuple):
    text: str
    test: Test
    ours: Sample
    study: Study
    differs: str = ""
    """In scale or data. With a difference, the paper's own experiment has not been repeated."""

    @property
    def verdict(self) -> str:
        if not self.ours:
            return "Not run"
        where = self.differs or ("in fewer rounds" if self.study.shortened else "")
        if where and not self.test.carries_over:
            return "Needs a GPU" if where == LAPTOP else f"No verdict {where}"
        margin = self.test.margin(self.ours)
        found = "Holds" if margin > 0 else "Does not hold"
        is_accuracy = bool(self.ours.variance)
        if is_accuracy and abs(margin) < CLOSE and len(self.ours.values) < ENOUGH_SEEDS:
            found = "Too close to call"
        if where == LAPTOP:
            return f"Needs a GPU. {found} {where}"
        return f"{found} {where}" if where else f"**{found}**"
