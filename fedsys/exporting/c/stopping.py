"""Stopping at the first time step at which the best class leads the next by enough."""

import math

import torch
from torch import Tensor

CHANGED = 0.005
"""The share of answers that stopping early may be expected to change."""
FEWEST_SAMPLES = math.ceil(1 / CHANGED) - 1


def choose_lead(scores: Tensor) -> int | None:
    """From N x T x classes scores of held-out samples, with no labels. None if they are too few.

    Each sample has a highest lead at which an answer other than its last one was ahead. A new
    sample's is over the k-th highest of N with a probability of at most k/(N + 1).
    """
    rank = math.floor(CHANGED * (len(scores) + 1))
    if not rank:
        return None
    answers = scores.argmax(2)
    misleading = (_measure_leads(scores) * (answers != answers[:, -1:])).amax(1)
    return int(misleading.topk(rank).values[-1]) + 1


def stop_early(scores: Tensor, lead: int) -> tuple[Tensor, Tensor]:
    """Each sample's answer, and the steps that it has taken."""
    is_sure = _measure_leads(scores) >= lead
    is_sure[:, -1] = True
    last = is_sure.byte().argmax(1)
    return scores[torch.arange(len(scores)), last].argmax(1), last + 1


def _measure_leads(scores: Tensor) -> Tensor:
    best = scores.topk(min(2, scores.shape[2])).values
    return best[..., 0] - best[..., -1]
