"""A model of each device: how long it takes, and when it is away."""

import math
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError

from fedsys.data.names import abridge
from fedsys.data.readers.sheet import Sheet
from fedsys.errors import InputError
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import Settings, Share

HOUR, DAY = 3600, 86_400
Hours = Annotated[float, Field(ge=0, lt=24)]
Decibels = Annotated[float, Field(ge=-300, le=300)]
Watts = Annotated[float, Field(ge=0, le=1e30)]
Positive = Annotated[float, Field(ge=1e-30, le=1e30)]


class DeviceProfile(NamedTuple):
    bits_up_per_second: float
    bits_down_per_second: float
    forward_seconds: float
    """For one sample."""
    slowdown: float = 1.0
    dropout: float = 0.0
    offline_from: float = 0.0
    """The second of each day at which it goes offline."""
    offline_seconds: float = 0.0

    def delay(self, bytes_down: float, bytes_up: float, passes: float) -> float:
        """d = d_up + d_down + d_compute, for work that is counted in forward passes of a sample."""
        upload = 8 * bytes_up / self.bits_up_per_second
        download = 8 * bytes_down / self.bits_down_per_second
        return upload + download + passes * self.forward_seconds

    def wait_until_online(self, now: float) -> float:
        return max(0.0, self.offline_seconds - (now - self.offline_from) % DAY)

    def wait_until_offline(self, now: float) -> float:
        return (self.offline_from - now) % DAY if self.offline_seconds else math.inf


class DelayModel(Settings):
    """Up to `offline_from`, each takes a value, or one per device."""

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
    dropout: Share | tuple[Share, ...] = 0.0
    """The chance that a simulated device fails to send its reply."""
    offline_hours: Hours | tuple[Hours, ...] = 0.0
    """The hours of each day, in a row, for which a simulated device is offline."""
    offline_from: Hours | tuple[Hours, ...] | None = None
    """The hour at which they begin. A run starts at hour 0. By default each device draws one."""
    path: Path | None = None
    """A table with a row for each device, or for each kind, and any of those keys as columns."""
    spread: float = Field(1.0, ge=1, le=1e9)
    """Each processor is slower by a factor between 1 and this, spread evenly on a log scale."""
    link_spread: float = Field(1.0, ge=1, le=1e9)
    """The same for each device's two links."""
    d_max: PositiveFloat | None = None
    """In seconds. A device that would take longer sits the round out."""

    def devices(self, count: int, operations: int, seed: int = 0) -> list[DeviceProfile]:
        """For a model of `operations` multiply-adds in a forward pass."""
        own = {name: getattr(self, name) for name in PER_DEVICE}
        for name, values in own.items():
            if isinstance(values, tuple) and len(values) != count:
                raise InputError(
                    f"delay.{name} has {len(values)} values for {count} clients. "
                    "Give one for each, or a single value."
                )
        own = {name: np.array(values or 0.0) for name, values in own.items()}
        table = self._read_table(count, seed)
        own |= table
        has_hours = self.offline_from is not None or "offline_from" in table
        if own["offline_hours"].any() and not has_hours:
            own["offline_from"] = numpy_generator(seed, "offline").uniform(0, 24, count)

        def rate(power: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
            # R = B·log2(1 + P·h/(I + N₀·B))
            noise = 10 ** ((own["noise_dbm_per_hz"] - 30) / 10) * bandwidth
            snr = power * 10 ** (own["gain_db"] / 10) / (own["interference_w"] + noise)
            return bandwidth * np.log1p(snr) / math.log(2)

        slower = _deal_factors(self.spread, count, seed, "speeds")
        narrower = _deal_factors(self.link_spread, count, seed, "links")
        columns = np.broadcast_arrays(
            rate(own["uplink_w"], own["uplink_hz"]) / narrower,
            rate(own["downlink_w"], own["downlink_hz"]) / narrower,
            operations * own["cycles_per_operation"] / own["cpu_hz"] * slower,
            own["slowdown"],
            own["dropout"],
            own["offline_from"] * HOUR,
            own["offline_hours"] * HOUR,
        )
        profiles = list(map(DeviceProfile._make, np.column_stack(columns).tolist()))
        return profiles * (count // len(profiles))

    def _read_table(self, count: int, seed: int) -> dict[str, np.ndarray]:
        """With a row for each client, they take them in order. Otherwise the rows are dealt out."""
        if not self.path:
            return {}
        sheet = Sheet(self.path, PER_DEVICE)
        names = [name for name in PER_DEVICE if sheet.has(name)]
        strange = [n for n in sheet.names if n and n.lower() not in (*names, *LABELS)]
        if strange or not names:
            raise InputError(
                f"{self.path} has the column(s) {abridge(strange or sheet.names):.200}. Each has "
                f"to be one of {', '.join((*PER_DEVICE, *LABELS))}, and one at least a setting."
            )
        rows = np.arange(len(sheet))
        if len(sheet) != count:
            rng = numpy_generator(seed, "devices")
            rows = rng.permutation(np.resize(rng.permutation(rows), count))
        return {name: self._read_column(sheet, name)[rows] for name in names}

    def _read_column(self, sheet: Sheet, name: str) -> np.ndarray:
        if getattr(self, name) != DelayModel.model_fields[name].default:
            raise InputError(f"delay.{name} is set, and is a column of {self.path} too. Keep one.")
        numbers = sheet.numbers(name)
        given: dict[str, Any] = {name: tuple(numbers.tolist())}
        try:
            DelayModel(**given)
        except ValidationError as errors:
            error = errors.errors()[-1]
            cell = sheet.cells(name)[int(error["loc"][-1])]
            problem = error["msg"].replace("Input", "it")
            raise InputError(f"{sheet.locate(name, cell)}, but {problem}.") from None
        return numbers


PER_DEVICE = [*DelayModel.model_fields][: [*DelayModel.model_fields].index("path")]
LABELS = ("name", "device", "client", "id", "note")
"""Columns of a table that are only for its reader."""


def _deal_factors(spread: float, count: int, *key: int | str) -> np.ndarray | float:
    if spread == 1:
        return 1.0
    return numpy_generator(*key).permutation(np.geomspace(1, spread, count))
