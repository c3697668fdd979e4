"""ACT's settings, and the budgets that follow from them."""

from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt

from fedsys.act.budgets import LEAST_SAMPLES, Budget, by_clusters, within_deadline
from fedsys.act.delay import DeviceProfile, Work
from fedsys.errors import InputError
from fedsys.randomness import numpy_generator, torch_generator
from fedsys.settings import PositiveShare, Settings
from fedsys.updates import GlobalModel
from fedsys.updates.codecs import Codec
from fedsys.updates.coding import Coder
from fedsys.updates.extras import Shapes, pack_extra
from fedsys.updates.packing import pack
from fedsys.updates.replies import size_of

HEADROOM = 1.05  # a real update's positions and levels may code a little longer than random ones


class Traffic(NamedTuple):
    """What a round sends, as far as it is known before round 1."""

    model: GlobalModel
    codec: Codec | None
    extras: Shapes
    bytes_down: int

    def bytes_up(self, share: float) -> float:
        """A reply's length, from packing a random update as a client would."""
        model, coder = self.model, Coder(self.model, self.codec, state={})
        generator, rng = torch_generator("plan"), numpy_generator("plan")
        update = torch.randn(model.size, generator=generator)
        trained = torch.randperm(model.size, generator=generator) <= share * model.size
        mask = trained if share < 1 else None
        arrays = pack(model.state | model.unflatten(model.flat + update), coder, rng, mask)
        for name, shape in self.extras.items():
            arrays |= pack_extra(name, torch.randn(shape, generator=generator), coder, rng, mask)
        return size_of(arrays) * (HEADROOM if self.codec or share < 1 else 1)


class NoACT(Settings):
    enabled: bool = False
    """Adaptive clients training: each device trains and sends only a share of the weights."""


class ACTSettings(Settings):
    enabled: bool = True
    clusters: PositiveInt = 3
    """The number of clusters of data volumes, each with its own share."""
    fisher_samples: PositiveInt = 16
    """The images on which a device takes the Fisher information in each round."""
    deadline: PositiveFloat | None = None
    """In modelled seconds. With it, each device gets the largest share that meets it."""
    min_share: PositiveShare = 0.25
    """Under a deadline, a device that is too slow at this share trains on fewer samples."""

    def idle(self) -> dict[str, str]:
        return {"clusters" if self.deadline else "min_share": "deadline"}

    def budgets(
        self,
        volumes: Mapping[int, int],
        samples: Mapping[int, int],
        devices: list[DeviceProfile],
        traffic: Traffic,
        strict: bool,
    ) -> dict[int, Budget]:
        """By number, for clients that hold `volumes` images and would train on `samples`.

        A client that cannot meet the deadline is an error if `strict`, and else does the least.
        """
        if self.deadline is None:
            return by_clusters(volumes, self.clusters, self.fisher_samples)

        upload = cache(traffic.bytes_up)

        def work(number: int, share: float) -> Work:
            fisher = min(self.fisher_samples, volumes[number])
            return Work(traffic.bytes_down, upload(share), samples[number], share, fisher)

        budgets = {}
        for number in volumes:
            device = devices[number]
            budget = within_deadline(device, partial(work, number), self.deadline, self.min_share)
            if budget is None and strict:
                raise InputError(
                    f"Client {number} cannot meet act.deadline={self.deadline:g}, even with one "
                    "batch at the least share. Raise it, or lower act.min_share."
                )
            budgets[number] = budget or Budget(samples=LEAST_SAMPLES, first_samples=LEAST_SAMPLES)
        return budgets
