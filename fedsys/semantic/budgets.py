"""How much each device is asked to do under ACT."""

from bisect import bisect_left
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from fedsys.semantic.delay import Device, Work
from fedsys.settings import PositiveShare, Settings

LEAST_SAMPLES = 2  # one batch that can be normalised


class Budget(Settings):
    """A device's orders for one round."""

    share: PositiveShare = 1.0
    """ζ. A device that has no Fisher information yet trains everything."""
    fisher_samples: NonNegativeInt = 0
    """The images on which it takes the Fisher information, for its next round."""
    samples: PositiveInt | None = None
    """A cap on the samples that it trains on."""
    first_samples: PositiveInt | None = None
    """The cap in a round in which it trains everything."""


def cluster_shares(volumes: Sequence[int], clusters: int) -> list[float]:
    """ζ = the mean volume of a device's cluster / the largest volume.   (Eq. 17)"""
    if not volumes:
        return []
    labels = k_medoids(np.array(volumes), clusters)
    means = np.bincount(labels, volumes) / np.bincount(labels)
    return [float(share) for share in means[labels] / max(volumes)]


def k_medoids(volumes: np.ndarray, clusters: int) -> np.ndarray:
    """Each volume's cluster, for the least Σ (D_n - medoid)².   (Eqs. 15-16)

    On a line the best clusters are runs of the sorted values, so dynamic programming finds the
    exact optimum, with no random start.
    """
    values, inverse, counts = np.unique(volumes, return_inverse=True, return_counts=True)
    size = len(values)
    # totals[m, j] is the cost of values[:j] around the medoid values[m].
    totals = np.zeros((size, size + 1))
    totals[:, 1:] = np.cumsum(counts * (values[:, None] - values).astype(float) ** 2, axis=1)
    run_cost = np.full((size + 1, size + 1), np.inf)
    for start in range(size):
        run_cost[start, start + 1 :] = (totals[:, start + 1 :] - totals[:, [start]]).min(0)

    cost, starts = run_cost[0], []
    for _ in range(min(clusters, size) - 1):
        options = cost[:, None] + run_cost  # values[:i] as before, and values[i:j] as a new run
        cost = options.min(0)
        starts.append(options.argmin(0))
    labels, end = np.zeros(size, int), size
    for start_for in reversed(starts):
        end = start_for[end]
        labels[end:] += 1
    return labels[inverse]


def within_deadline(
    device: Device, work: Callable[[float], Work], deadline: float, least_share: float
) -> Budget | None:
    """The largest share that meets the deadline, or else the least share and fewer samples.

    `work` gives the device's whole round at a share. None means that nothing would do.
    """
    if device.delay(work(1.0)._replace(fisher_samples=0)) <= deadline:
        return Budget()
    shares = [percent / 100 for percent in range(99, 0, -1) if percent / 100 > least_share]
    fitting = bisect_left(shares, True, key=lambda share: device.delay(work(share)) <= deadline)
    share = [*shares, least_share][fitting]
    fisher = int(work(share).fisher_samples) if share < 1 else 0

    def samples_at(trained: float) -> int:
        idle = work(trained)._replace(samples=0, fisher_samples=fisher)
        each = device.delay(Work(0, 0, samples=1, share=trained))
        return int((deadline - device.delay(idle)) / each)

    samples, first = samples_at(share), samples_at(1.0)
    if min(samples, first) < LEAST_SAMPLES:
        return None
    return Budget(share=share, fisher_samples=fisher, samples=samples, first_samples=first)
