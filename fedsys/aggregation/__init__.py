"""Rules that turn an n x d matrix of updates into one."""

from fedsys.aggregation.rules import mean

__all__ = ["mean"]
