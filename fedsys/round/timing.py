"""Who trains and when the server steps, and a model of how long each device takes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from pydantic import Field, PositiveFloat

from fedsys.errors import InputError
from fedsys.parts.settings import Settings

Decibels = Annotated[float, Field(ge=-300, le=300)]
Watts = Annotated[float, Field(ge=0, le=1e30)]
Positive = Annotated[float, Field(ge=1e-30, le=1e30)]


class DeviceProfile(NamedTuple):
    bits_up_per_second: float
    bits_down_per_second: float
    forward_seconds: float
    """For one sample."""
    slowdown: float = 1.0

    def delay(self, bytes_down: float, bytes_up: float, passes: float) -> float:
        """d = d_up + d_down + d_compute, for work that is counted in forward passes of a sample."""
        upload = 8 * bytes_up / self.bits_up_per_second
        download = 8 * bytes_down / self.bits_down_per_second
        return upload + download + passes * self.forward_seconds


class DelayModel(Settings):
    """All but `d_max` take a value, or one per device."""

    cpu_hz: Positive | tuple[Positive, ...] = 2e9
    """The processor's clock."""
    cycles_per_operation: Positive | tuple[Positive, ...] = 1.0
    """Cycles for one multiply-add."""
    gain_db: Decibels | tuple[Decibels, ...] = -50.0
    """The channel's power gain."""
    noise_dbm_per_hz: Decibels | tuple[Decibels, ...] = -174.0
    """The noise's power density."""
    interference_w: Watts | tuple[Watts, ...] = 0.0
    """Co-channel interference, each way."""
    uplink_w: Positive | tuple[Positive, ...] = 0.01
    """The device's transmit power."""
    uplink_hz: Positive | tuple[Positive, ...] = 1e6
    """The uplink's bandwidth."""
    downlink_w: Positive | tuple[Positive, ...] = 1.0
    """The server's transmit power."""
    downlink_hz: Positive | tuple[Positive, ...] = 20e6
    """The downlink's bandwidth."""
    slowdown: Positive | tuple[Positive, ...] = 1.0
    """A factor on a device's measured seconds, by which one machine can simulate slower ones."""
    d_max: PositiveFloat | None = None
    """In seconds. A device that would take longer sits the round out."""

    def devices(self, count: int, operations: int) -> list[DeviceProfile]:
        """For a model of `operations` multiply-adds in a forward pass."""
        for name, values in self:
            if isinstance(values, tuple) and len(values) != count:
                raise InputError(
                    f"delay.{name} has {len(values)} values for {count} clients. "
                    "Give one value, or one for each."
                )
        if not any(isinstance(values, tuple) for _, values in self):
            return [self._device(0, operations)] * count
        return [self._device(number, operations) for number in range(count)]

    def _device(self, number: int, operations: int) -> DeviceProfile:
        own = {name: value[number] if isinstance(value, tuple) else value for name, value in self}

        def rate(power: float, bandwidth: float) -> float:
            # R = B·log2(1 + P·h/(I + N₀·B))
            noise = 10 ** ((own["noise_dbm_per_hz"] - 30) / 10) * bandwidth
            snr = power * 10 ** (own["gain_db"] / 10) / (own["interference_w"] + noise)
            return bandwidth * math.log1p(snr) / math.log(2)

        return DeviceProfile(
            rate(own["uplink_w"], own["uplink_hz"]),
            rate(own["downlink_w"], own["downlink_hz"]),
            operations * own["cycles_per_operation"] / own["cpu_hz"],
            own["slowdown"],
        )


class Timing(Protocol):
    @property
    def deadline(self) -> float:
        """The modelled seconds after which a reply no longer counts."""

    def dispatch(self, idle: Iterable[int], rng: np.random.Generator) -> list[int]:
        """The clients that are given a job, in the order of their numbers."""

    def wait(self, delays: Mapping[int, float]) -> float:
        """How long the server waits for clients that take so many modelled seconds."""

    def count_needed(self, asked: int) -> int:
        """The usable replies without which it does not step."""


@dataclass(frozen=True)
class Synchronous:
    """The server waits for all whom it has drawn, up to a deadline."""

    fraction: float = 1.0
    min_sampled: int = 1
    min_replies: int = 1
    quorum: float = 0
    """The share of the clients asked whose replies a round needs, beside `min_replies`."""
    deadline: float = math.inf

    def dispatch(self, idle: Iterable[int], rng: np.random.Generator) -> list[int]:
        """max(F·K, 1) of the K that are there."""
        clients = idle if isinstance(idle, range) else sorted(idle)
        count = max(round(self.fraction * len(clients)), self.min_sampled)
        return [clients[position] for position in sorted(rng.permutation(len(clients))[:count])]

    def wait(self, delays: Mapping[int, float]) -> float:
        """max min(d_n, d_max)"""
        return min(max(delays.values(), default=0.0), self.deadline)

    def count_needed(self, asked: int) -> int:
        return max(self.min_replies, math.ceil(self.quorum * asked))
