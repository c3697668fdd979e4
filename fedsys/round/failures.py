"""The ways in which training goes wrong, and what a user can do about each."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fedsys.errors import Diverged, Rejected, RunError
from fedsys.parts.state import is_finite
from fedsys.round.server import ServerState
from fedsys.runs.folder import RunFolder

MAX_EMPTY_ROUNDS = 3


@contextmanager
def naming_divergence(number: int) -> Iterator[None]:
    try:
        yield
    except Rejected:  # by the server's own codec, of the server's own step
        raise _diverged(number, "its step") from None


def check_weights(state: ServerState) -> None:
    if not all(map(is_finite, state.model.values())):
        raise _diverged(state.round, "its weights")


def check_loss(state: ServerState, metrics: Mapping[str, Any]) -> None:
    if not math.isfinite(metrics.get("loss", 0)):
        raise _diverged(state.round, "its loss")


def check_progress(
    state: ServerState, metrics: Mapping[str, Any], rounds: int, folder: RunFolder
) -> None:
    if state.empty_rounds < min(MAX_EMPTY_ROUNDS, rounds):
        return
    problem = (
        f"Too few replies could be used in {state.empty_rounds} round(s) in a row, up to round "
        f"{state.round}. The reasons are in {folder.path / 'run.log'}."
    )
    if "missing" in metrics:
        raise RunError(
            f"{problem} {metrics['missing']} device(s) failed, or did not reply in time. If they "
            "or their links are slow, raise deploy.timeout; to go on without them, lower "
            "deploy.min_replies. Then resume the run."
        )
    if metrics["rejected"]:
        raise Diverged(f"{problem} If the clients' models turned NaN, lower train.lr.")
    if metrics["late"]:
        raise RunError(f"{problem} The devices were late: raise delay.d_max.")
    raise RunError(f"{problem} A robust rule needs three devices. Resume when they are online.")


def _diverged(number: int, what: str) -> Diverged:
    return Diverged(
        f"The model turned NaN or infinite in round {number} ({what}). "
        "Lower train.lr; or, under attack, choose a robust aggregator.name."
    )
