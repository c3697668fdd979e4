"""FedPAQ: periodic averaging, partial participation and quantised updates."""

from typing import Any

from fedsys.updates.codecs import QSGDCodec
from strategies.fedavg import FedAvgSNN


class FedPAQ(FedAvgSNN):
    """Clients send their update through an unbiased quantiser with `levels` levels.

    The period is the clients' local work, and the participation is `fraction_train`. The other
    arguments are FedAvgSNN's.
    """

    def __init__(
        self, levels: int = 16, bucket: int = 512, error_feedback: bool = False, **options: Any
    ) -> None:
        codec = QSGDCodec(levels=levels, bucket=bucket, error_feedback=error_feedback)
        super().__init__(codec=codec, **options)
