"""Top-κ that gives the server dense updates, which robust rules can work on."""

from typing import Any

from fedsys.updates.codecs import EF21Codec
from strategies.fedavg import FedAvgSNN


class EF21(FedAvgSNN):
    """The server estimates each client's update, and the client corrects a `kappa` share of that.

    The other arguments are FedAvgSNN's.
    """

    def __init__(self, kappa: float = 0.1, decay: float = 0.9, **options: Any) -> None:
        super().__init__(codec=EF21Codec(kappa=kappa, decay=decay), **options)
