"""The wireless channel between a device and the server."""

from typing import Literal, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from fedsys.parts.randomness import Noise

Fading = Literal["awgn", "rayleigh"]


def unit_power(symbols: Tensor) -> Tensor:
    """Scale each picture's symbols to a mean square of 1, which the SNR is measured against."""
    return F.normalize(symbols.float(), dim=1) * symbols.shape[1] ** 0.5


class Channel(NamedTuple):
    """Y = h·X + N, on real symbols of unit power, with N ~ N(0, 10^(-SNR/10)).   (Eq. 2)

    Under AWGN h is 1. Under Rayleigh fading it is |CN(0, 1)|, one draw for each picture: the
    receiver has corrected the phase, but does not know the gain.

    For example:

        >>> from fedsys.spiking import Noise
        >>> noise = Noise(torch.rand(2, 3, 8, 8), training=False)
        >>> Channel("rayleigh", snr_db=0)(torch.ones(2, 16), noise).shape
        torch.Size([2, 16])
    """

    kind: Fading = "awgn"
    snr_db: float = 10.0

    def __call__(self, symbols: Tensor, noise: Noise, snrs_db: Tensor | None = None) -> Tensor:
        """`snrs_db`, of B x 1, gives each picture an SNR of its own."""
        snr_db = self.snr_db if snrs_db is None else snrs_db
        if self.kind == "rayleigh":
            symbols = symbols * noise.normal(2).square().mean(1, keepdim=True).sqrt()
        return symbols + noise.normal(symbols.shape[1]) * 10 ** (-snr_db / 20)
