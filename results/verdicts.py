"""A claim, and how our figure decides it."""

from collections.abc import Callable
from typing import NamedTuple

from results.samples import Sample, Study


class Test(NamedTuple):
    paper: str
    passes: Callable[[Sample], bool]
    form: str = ".1f"
    carries_over: bool = True
    """Whether it means anything at another size."""


def about(accuracy: float) -> Test:
    return Test(f"{accuracy:g}", lambda ours: abs(ours.mean - accuracy) <= 1, carries_over=False)


def gap(figure: float = 0, form: str = "+.1f") -> Test:
    """Ours is clear of the noise, and at least half of the paper's."""
    paper = f"{figure:+g}" if figure else "Above 0"
    return Test(paper, lambda ours: ours.mean > 2 * ours.error and ours.mean >= figure / 2, form)


def no_worse(than: float = 0) -> Test:
    paper = f"{than:g} or more"
    return Test(paper, lambda ours: ours.mean >= than - 2 * ours.error, "+.1f")


def ratio(figure: float) -> Test:
    return Test(f"{figure:g}", lambda ours: ours.mean >= 0.9 * figure)


class Claim(NamedTuple):
    text: str
    test: Test
    ours: Sample
    study: Study
    differs: str = ""
    """In scale or data. With a difference, the paper's own experiment has not been repeated."""
    rounds: int | None = None

    @property
    def difference(self) -> str:
        return "; ".join(filter(None, [self.differs, self.study.shortened and "Fewer rounds"]))

    @property
    def verdict(self) -> str:
        untested = "Not tested at the paper's size"
        if not self.ours or (self.difference and not self.test.carries_over):
            return untested
        holds = "holds" if self.test.passes(self.ours) else "does not hold"
        return f"{untested}; {holds} at ours" if self.difference else f"**{holds.capitalize()}**"
