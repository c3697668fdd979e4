"""Whether a robust rule can do its work in a run."""

from fedsys.aggregation.aggregators import Aggregator, Krum
from fedsys.errors import InputError

DENSE = 0.5
"""The median of a coordinate is zero unless at least this share of the updates have it."""


def check_defence(rule: Aggregator, clients: int) -> None:
    """Raises InputError if it cannot, in a round of so many clients."""
    title = rule.name if rule.before == "none" else f"{rule.name} after {rule.before}"
    if clients < rule.fewest_replies():
        raise InputError(
            f"{title} needs {rule.fewest_replies()} clients in a round to outvote an attacker, and "
            f"has {clients}. Raise partition.clients or strategy.fraction."
        )
    needs_share = "assumed" not in rule.idle() and (rule.before != "none" or type(rule) is not Krum)
    if needs_share and not rule.assumed and not getattr(rule, "keep", None):
        raise InputError(f"With aggregator.assumed=0, {title} would stop nobody. Raise it.")


def needs_density(rule: Aggregator) -> bool:
    return rule.by_coordinate and "nnm" not in rule.before  # mixing fills the updates


def refuse_sparse(rule: Aggregator, cause: str, remedy: str) -> None:
    raise InputError(
        f"{rule.name} works coordinate by coordinate, and under {cause} most of each update is "
        f"zero, so most of its result would be. {remedy}, or choose an aggregator.name that takes "
        "whole updates, such as caf or screening."
    )
