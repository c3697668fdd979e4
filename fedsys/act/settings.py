"""ACT's settings, and the budgets that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, Self

import torch
from pydantic import PositiveFloat, PositiveInt, model_validator

from fedsys.errors import InputError
from fedsys.models.layers import Freezable, depth_for, reach
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import PositiveShare, Settings
from fedsys.round.clock import DeviceProfile, Work
from fedsys.updates import GlobalModel
from fedsys.updates.codecs import Codec
from fedsys.updates.coding import Coder
from fedsys.updates.extras import Shapes, pack_extra
from fedsys.updates.packing import pack
from fedsys.updates.replies import size_of
from strategies.budgets import LEAST_SAMPLES, Budget, by_clusters, by_pace, within_deadline

HEADROOM = 1.05  # a real update's positions and levels may code a little longer than random ones


@dataclass
class Traffic:
    """What a round sends, as far as it is known before round 1."""

    model: GlobalModel
    codec: Codec | None
    extras: Shapes
    bytes_down: int
    _known: dict[float, float] = field(default_factory=dict)

    def bytes_up(self, share: float) -> float:
        if share not in self._known:
            self._known[share] = self._packed(share)
        return self._known[share]

    def _packed(self, share: float) -> float:
        """A reply's length, from packing a random update as a client would."""
        model = self.model
        coder = Coder(model, self.codec, state={})
        generator = torch_generator("plan")
        rng = numpy_generator("plan")
        update = torch.randn(model.size, generator=generator)
        trained = torch.randperm(model.size, generator=generator) <= share * model.size
        mask = trained if share < 1 else None
        arrays = pack(model.state | model.unflatten(model.flat + update), coder, rng, mask)
        for name, shape in self.extras.items():
            arrays |= pack_extra(name, torch.randn(shape, generator=generator), coder, rng, mask)
        return size_of(arrays) * (HEADROOM if self.codec or share < 1 else 1)


class Devices(NamedTuple):
    """What the server knows of its clients, by their numbers."""

    volumes: Mapping[int, int]
    """The images that each holds."""
    samples: Mapping[int, int]
    """The images that each would train on in a round."""
    profiles: list[DeviceProfile]
    paces: Mapping[int, float]
    """The measured seconds of one forward pass, for those that have trained."""


class NoACT(Settings):
    enabled: bool = False
    """Adaptive clients training: each device trains and sends only a share of the weights."""


class ACTSettings(Settings):
    enabled: bool = True
    freeze: Literal["scattered", "layers"] = "scattered"
    """Single weights anywhere, as in the paper; or the first layers whole, which saves time."""
    speeds: Literal["modelled", "measured"] = "modelled"
    """With measured, budgets follow each device's own seconds, and so a seed repeats no run."""
    clusters: PositiveInt = 3
    """The number of clusters of data volumes, each with its own share."""
    fisher_samples: PositiveInt = 16
    """The images on which a device takes the Fisher information in each round."""
    deadline: PositiveFloat | None = None
    """In seconds. With it, each device gets the largest share that meets it."""
    min_share: PositiveShare = 0.25
    """The least share under a deadline or measured speeds. A deadline then cuts the samples."""

    @model_validator(mode="after")
    def _can_save_time(self) -> Self:
        if self.speeds == "measured" and self.freeze == "scattered":
            raise InputError(
                "act.speeds=measured needs act.freeze=layers, as freezing scattered weights makes "
                "no device faster."
            )
        return self

    def idle(self) -> dict[str, str]:
        if self.deadline:
            return {"clusters": "deadline"}
        return {"clusters": "speeds"} if self.speeds == "measured" else {"min_share": "deadline"}

    def budgets(
        self, devices: Devices, layers: list[Freezable], traffic: Traffic, strict: bool
    ) -> dict[int, Budget]:
        """A client that cannot meet the deadline is an error if `strict`, or does the least."""
        timed = devices.paces if self.speeds == "measured" else devices.volumes
        budgets = dict.fromkeys(devices.volumes, Budget(fisher_samples=self.fisher_samples))
        if self.deadline:
            budgets |= {
                number: self._within(self.deadline, number, devices, layers, traffic, strict)
                for number in timed
            }
        elif self.speeds == "measured":
            work = partial(self._computing, devices, layers)
            budgets |= by_pace(devices.paces, work, self.min_share)
        else:
            budgets = by_clusters(devices.volumes, self.clusters, self.fisher_samples)
        how = {"by_layer": self.freeze == "layers"}
        return {number: budget.model_copy(update=how) for number, budget in budgets.items()}

    def _computing(
        self, devices: Devices, layers: list[Freezable], number: int, share: float
    ) -> Work:
        fisher = min(self.fisher_samples, devices.volumes[number])
        work = Work(0, 0, devices.samples[number], share, fisher)
        if self.freeze == "layers":
            return work._replace(share=1, reach=reach(layers, depth_for(layers, share)))
        return work

    def _within(
        self,
        deadline: float,
        number: int,
        devices: Devices,
        layers: list[Freezable],
        traffic: Traffic,
        strict: bool,
    ) -> Budget:
        def work(share: float) -> Work:
            sent = {"bytes_down": traffic.bytes_down, "bytes_up": traffic.bytes_up(share)}
            return self._computing(devices, layers, number, share)._replace(**sent)

        device = devices.profiles[number]
        device = device._replace(forward_seconds=devices.paces.get(number, device.forward_seconds))
        budget = within_deadline(device, work, deadline, self.min_share)
        if budget is None and strict:
            raise InputError(
                f"Client {number} cannot meet act.deadline={deadline:g}, even with one "
                "batch at the least share. Raise it, or lower act.min_share."
            )
        return budget or Budget(samples=LEAST_SAMPLES, first_samples=LEAST_SAMPLES)
