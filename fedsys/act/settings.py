"""ACT's settings, and the budgets that follow from them."""

from collections.abc import Mapping
from functools import cache, partial

import torch
from pydantic import PositiveFloat, PositiveInt

from fedsys.act.budgets import LEAST_SAMPLES, Budget, by_clusters, within_deadline
from fedsys.act.delay import DeviceProfile, Work
from fedsys.errors import InputError
from fedsys.randomness import numpy_generator, torch_generator
from fedsys.runtime.records import record_size, to_record
from fedsys.settings import PositiveShare, Settings
from fedsys.updates import GlobalModel
from fedsys.updates.codecs import Codec
from fedsys.updates.packing import pack

HEADROOM = 1.05  # a real update's positions and levels may code a little longer than random ones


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
        model: GlobalModel,
        codec: Codec | None,
        strict: bool,
    ) -> dict[int, Budget]:
        """By number, for clients that hold `volumes` images and would train on `samples`.

        A client that cannot meet the deadline is an error if `strict`, and else does the least.
        """
        if self.deadline is None:
            return by_clusters(volumes, self.clusters, self.fisher_samples)

        download = record_size(to_record(model.state))
        upload = cache(partial(_upload_bytes, model, codec))

        def work(number: int, share: float) -> Work:
            fisher = min(self.fisher_samples, volumes[number])
            return Work(download, upload(share), samples[number], share, fisher)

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


def _upload_bytes(model: GlobalModel, codec: Codec | None, share: float) -> float:
    """A reply's length, from packing a random update as a client would."""
    generator = torch_generator("plan")
    local = model.state | model.unflatten(model.flat + torch.randn(model.size, generator=generator))
    trained = torch.randperm(model.size, generator=generator) <= share * model.size
    packed = pack(
        local, model, codec, numpy_generator("plan"), None, trained if share < 1 else None
    )
    return record_size(packed) * (HEADROOM if codec or share < 1 else 1)
