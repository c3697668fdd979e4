"""Each rule takes an n x d matrix, one update in each row, and returns a d-vector."""

from torch import Tensor


def mean(updates: Tensor, weights: Tensor | None = None) -> Tensor:
    """Σ p_k·u_k, with p_k in proportion to `weights`, or equal."""
    weights = updates.new_ones(len(updates)) if weights is None else weights
    return (weights / weights.sum()).to(updates) @ updates
