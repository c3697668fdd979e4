"""A model of how long a round takes each device (XSFL, Eqs. 8-13). Nothing here is measured."""

import math
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import Field, PositiveFloat

from fedsys.errors import InputError
from fedsys.parts.settings import Settings

Decibels = Annotated[float, Field(ge=-300, le=300)]
Watts = Annotated[float, Field(ge=0, le=1e30)]
Positive = Annotated[float, Field(ge=1e-30, le=1e30)]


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


class DeviceProfile(NamedTuple):
    bits_up_per_second: float
    bits_down_per_second: float
    forward_seconds: float
    """For one sample."""
    slowdown: float = 1.0

    def delay(self, work: Work) -> float:
        """d = d_up + d_down + d_compute.   (Eqs. 10-12)"""
        upload = 8 * work.bytes_up / self.bits_up_per_second
        download = 8 * work.bytes_down / self.bits_down_per_second
        return upload + download + work.passes * self.forward_seconds


class DelayModel(Settings):
    """The paper's settings are the defaults. All but `d_max` take a value, or one per device."""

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
        return [self._device(number, operations) for number in range(count)]

    def _device(self, number: int, operations: int) -> DeviceProfile:
        own = {name: value[number] if isinstance(value, tuple) else value for name, value in self}

        def rate(power: float, bandwidth: float) -> float:
            # R = B·log2(1 + P·h/(I + N₀·B))   (Eqs. 8-9)
            noise = 10 ** ((own["noise_dbm_per_hz"] - 30) / 10) * bandwidth
            snr = power * 10 ** (own["gain_db"] / 10) / (own["interference_w"] + noise)
            return bandwidth * math.log1p(snr) / math.log(2)

        return DeviceProfile(
            rate(own["uplink_w"], own["uplink_hz"]),
            rate(own["downlink_w"], own["downlink_hz"]),
            operations * own["cycles_per_operation"] / own["cpu_hz"],
            own["slowdown"],
        )


def objective(metrics: Mapping[str, float]) -> dict[str, float]:
    """XSFL's loss + 1e-3·total delay, for a round that has a loss."""
    if "loss" not in metrics:
        return {}
    return {"modelled_objective": metrics["loss"] + 1e-3 * metrics["modelled_total_delay"]}
