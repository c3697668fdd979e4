"""Numbers and positions as few bytes, and back. A reader trusts nothing that it reads."""

import numpy as np
import torch
from torch import Tensor

from fedsys.errors import Rejected


class Writer:
    def __init__(self) -> None:
        self.data = bytearray()

    def count(self, value: int) -> None:
        self.data += int(value).to_bytes(4, "little")

    def floats(self, values: np.ndarray) -> None:
        self.data += values.astype("<f4", copy=False).tobytes()

    def flags(self, values: np.ndarray) -> None:
        self.data += np.packbits(values).tobytes()

    def naturals(self, values: np.ndarray) -> None:
        """Golomb-Rice: the low b bits of each value as they are, and the rest in unary.

        Each bit plane and the unary parts are stored apart, so that whole arrays code at once.
        """
        widths = range(int(values.sum() // max(len(values), 1)).bit_length() + 1)[-3:]
        low_bits = min(widths, key=lambda b: b * len(values) + (values >> b).sum())
        stops = np.cumsum((values >> low_bits) + 1) - 1
        unary = np.zeros(stops[-1] + 1 if len(stops) else 0, bool)
        unary[stops] = True
        self.count(low_bits)
        self.count(len(unary))
        self.flags(unary)
        low = values.astype(np.min_scalar_type(1 << low_bits))
        for plane in range(low_bits):
            self.flags(low & (1 << plane))

    def positions(self, increasing: np.ndarray) -> None:
        """As the gaps between them, in which a repeat cannot even be written."""
        self.count(len(increasing))
        self.naturals(np.diff(increasing, prepend=-1) - 1)


class Reader:
    """Never sets aside more than a fixed multiple of the bytes that it was given."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise Rejected("the payload is cut short")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def count(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def floats(self, count: int) -> np.ndarray:
        values = np.frombuffer(self._take(4 * count), "<f4").astype(np.float32)
        if not np.isfinite(values).all():
            raise Rejected("the payload holds NaN or infinity")
        return values

    def flags(self, count: int) -> np.ndarray:
        packed = np.frombuffer(self._take((count + 7) // 8), np.uint8)
        return np.unpackbits(packed, count=count).view(bool)

    def naturals(self, count: int, total: int) -> np.ndarray:
        """`count` values that add up to at most `total`."""
        low_bits = self.count()
        length = self.count()
        # Checked before any shift, so that no sum can wrap around into range.
        if low_bits > total.bit_length() or (length - count) << low_bits > total:
            raise Rejected("the payload holds a position or level that is out of range")
        stops = np.flatnonzero(self.flags(length))
        if len(stops) != count:
            raise Rejected(f"the payload holds {len(stops)} numbers where it announces {count}")
        low = np.zeros(count, np.min_scalar_type(-1 << low_bits))  # narrow, which is quicker
        for plane in range(low_bits):
            low |= self.flags(count) * low.dtype.type(1 << plane)
        values = (np.diff(stops, prepend=-1) - 1) << low_bits | low
        if values.sum() > total:
            raise Rejected("the payload holds a position or level that is out of range")
        return values

    def positions(self, size: int, at_most: int) -> np.ndarray:
        """Increasing positions below `size`."""
        count = self.count()
        if count > at_most:
            raise Rejected(f"the payload holds {count} values, and {at_most} are allowed")
        return np.cumsum(self.naturals(count, total=size - count) + 1) - 1

    def finish(self) -> None:
        if len(self._rest):
            raise Rejected(f"the payload has {len(self._rest)} bytes too many")


def budget(share: float, size: int) -> int:
    return max(1, round(share * size))


def largest(values: Tensor, share: float) -> Tensor:
    """The positions, in order, of the largest `share` of float32 magnitudes. Zeros are left out."""
    count = budget(share, len(values))
    # Without its sign, a float's bits sort as its magnitude does, with NaN on top: a model that
    # has diverged is sent, and seen.
    magnitudes = values.view(torch.int32) & 0x7FFFFFFF
    if magnitudes.is_cpu:  # where NumPy is several times faster
        least = _least_of_largest(magnitudes.numpy(), count)
        positions = torch.from_numpy(np.flatnonzero(magnitudes.numpy() >= max(least, 1)))
    else:
        least = int(magnitudes.topk(count, sorted=False).values.min())
        positions = (magnitudes >= max(least, 1)).nonzero()[:, 0]
    surplus = len(positions) - count
    if surplus > 0:
        ties = magnitudes[positions] == least
        positions = positions[~ties | (ties.cumsum(0) > surplus)]
    return positions


def _least_of_largest(magnitudes: np.ndarray, count: int) -> int:
    # Selection is many times slower among mostly equal values, as in an update that is sparse.
    if 2 * np.count_nonzero(magnitudes) < len(magnitudes):
        magnitudes = magnitudes.compress(magnitudes != 0)
    return int(np.partition(magnitudes, -count)[-count]) if len(magnitudes) >= count else 0


def scatter(values: np.ndarray, positions: np.ndarray, like: Tensor) -> Tensor:
    """Zero but for these values. Only they cross to the device that `like` is on."""
    flat = torch.zeros_like(like)
    flat[torch.from_numpy(positions).to(like.device)] = torch.from_numpy(values).to(like)
    return flat


def write_ternary(writer: Writer, tensor: Tensor, kept: Tensor) -> None:
    """μ·sign(x) at the positions `kept`, where μ is their mean magnitude."""
    values = tensor[kept].numpy(force=True)
    writer.positions(kept.numpy(force=True))
    writer.flags(values < 0)
    writer.floats(np.abs(values).sum(dtype=np.float64, keepdims=True) / max(len(values), 1))


def read_ternary(reader: Reader, like: Tensor, at_most: int) -> Tensor:
    kept = reader.positions(len(like), at_most)
    negative = reader.flags(len(kept))
    magnitude = reader.floats(1)
    return scatter(np.where(negative, -magnitude, magnitude), kept, like)
