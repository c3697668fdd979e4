"""How much each device is asked to do under ACT."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import median_low
from typing import NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveInt

from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import PositiveShare, Settings
from fedsys.round.delay import DeviceProfile
from fedsys.updates.codec import Codec
from fedsys.updates.replies import count_bytes
from fedsys.updates.uplink import Shapes, Uplink

LEAST_SAMPLES = 2  # one batch that can be normalised
MAX_SHARE = 31 / 32  # above it, the mask's bit for each weight costs more than freezing saves
MAX_OVER_MEDIAN = 10
HEADROOM = 1.05  # a real update's positions and levels may code a little longer than random ones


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
    first_upload: PositiveShare = 1.0
    """The share, of the largest changes, that it sends in such a round."""
    by_layer: bool = False
    """Its first layers are frozen whole, and it chooses its share among the rest."""


class Work(NamedTuple):
    """What a device does in one round."""

    bytes_down: float
    bytes_up: float
    samples: float
    share: float = 1.0
    """ζ, the share of the weights that it trains."""
    fisher_samples: float = 0
    reach: float = 1.0
    """The share of the multiply-adds that lie in layers which backpropagation reaches."""

    @property
    def passes(self) -> float:
        """In forward passes of one sample. The input's and the weights' gradients cost one each.

        Scattered freezing can save only the weights' gradients: 2 + ζ. Layers that are frozen whole
        save both: 1 + 2·reach. A Fisher sample counts in full.
        """
        each = 2 + self.share if self.reach == 1 else 1 + 2 * self.reach
        return self.samples * each + 3 * self.fisher_samples

    def seconds_on(self, device: DeviceProfile) -> float:
        return device.delay(self.bytes_down, self.bytes_up, self.passes)


@dataclass
class Traffic:
    """What a round sends, as far as it is known before round 1."""

    model: Layout
    codec: Codec | None
    extras: Shapes
    bytes_down: int

    def __post_init__(self) -> None:
        self.bytes_up = cache(self._pack)

    def _pack(self, share: float) -> float:
        """A reply's length, from packing a random update as a client would."""
        model = self.model
        uplink = Uplink(Context(model, key=(0,), client=0), self.codec)
        generator = torch_generator("plan")
        rng = numpy_generator("plan")
        update = torch.randn(model.size, generator=generator)
        trained = torch.randperm(model.size, generator=generator) <= share * model.size
        mask = trained if share < 1 else None
        arrays = uplink.pack(model.state | model.unflatten(model.flat + update), rng, mask)
        for name, shape in self.extras.items():
            arrays |= uplink.pack_extra(name, torch.randn(shape, generator=generator), rng, mask)
        return count_bytes(arrays) * (HEADROOM if self.codec or share < 1 else 1)


def plan_by_clusters(
    volumes: Mapping[int, int], clusters: int, fisher_samples: int
) -> dict[int, Budget]:
    """The paper's budgets. A volume is a claim, and one huge claim must not freeze all the rest."""
    limit = MAX_OVER_MEDIAN * median_low(volumes.values() or [0])
    shares = cluster_shares([min(volume, limit) for volume in volumes.values()], clusters)
    return {
        device: Budget(share=share, fisher_samples=fisher_samples)
        if share < MAX_SHARE
        else Budget()
        for device, share in zip(volumes, shares, strict=True)
    }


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

    cost = run_cost[0]
    starts = []
    for _ in range(min(clusters, size) - 1):
        options = cost[:, None] + run_cost  # values[:i] as before, and values[i:j] as a new run
        cost = options.min(0)
        starts.append(options.argmin(0))
    labels = np.zeros(size, int)
    end = size
    for start_for in reversed(starts):
        end = start_for[end]
        labels[end:] += 1
    return labels[inverse]


def plan_for_deadline(
    device: DeviceProfile, work: Callable[[float], Work], deadline: float, least_share: float
) -> Budget | None:
    """The largest share that meets the deadline, or else the least share and fewer samples.

    `work` gives the device's whole round at a share. None means that nothing would do.
    """
    if work(1.0)._replace(fisher_samples=0).seconds_on(device) <= deadline:
        return Budget()
    share = _largest_share(lambda share: work(share).seconds_on(device) <= deadline, least_share)
    # If need be, the first round sends only that share too. Under a codec that makes little of
    # a smaller share, it can be quicker to freeze nothing, and to skip the Fisher information.
    for chosen, first_upload in [(share, 1.0), (share, share), (1.0, 1.0)]:
        fisher = int(work(chosen).fisher_samples) if chosen < 1 else 0
        later = work(chosen)._replace(fisher_samples=fisher)
        first = work(first_upload)._replace(share=1.0, reach=1.0, fisher_samples=fisher)
        samples, first_samples = (_most_samples(device, w, deadline) for w in (later, first))
        if min(samples, first_samples) >= LEAST_SAMPLES:
            return Budget(
                share=chosen,
                fisher_samples=fisher,
                samples=samples,
                first_samples=first_samples,
                first_upload=first_upload,
            )
    return None


def plan_by_pace(
    paces: Mapping[int, float], work: Callable[[int, float], Work], least_share: float
) -> dict[int, Budget]:
    """Budgets with which the slow devices keep up. A pace is the seconds of one forward pass.

    The aim is the median device's time, or the slowest one's at the least share if that is longer.
    """

    def seconds(device: int, share: float) -> float:
        own = work(device, share)
        return paces[device] * (own if share < 1 else own._replace(fisher_samples=0)).passes

    def budget(device: int) -> Budget:
        if seconds(device, 1) <= max(aim, seconds(device, least_share)):
            return Budget()
        share = _largest_share(lambda share: seconds(device, share) <= aim, least_share)
        return Budget(share=share, fisher_samples=int(work(device, share).fisher_samples))

    if not paces:
        return {}
    quickest = (min(seconds(device, least_share), seconds(device, 1)) for device in paces)
    aim = max(median_low(seconds(device, 1) for device in paces), *quickest)
    return {device: budget(device) for device in paces}


def _largest_share(fits: Callable[[float], bool], least_share: float) -> float:
    shares = [percent / 100 for percent in range(99, 0, -1) if percent / 100 > least_share]
    return [*shares, least_share][bisect_left(shares, True, key=fits)]


def _most_samples(device: DeviceProfile, work: Work, deadline: float) -> int:
    each = Work(0, 0, samples=1, share=work.share, reach=work.reach).seconds_on(device)
    return int((deadline - work._replace(samples=0).seconds_on(device)) / each)
