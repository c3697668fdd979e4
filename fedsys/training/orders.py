"""What the server asks of one client in one round."""

from dataclasses import dataclass, field

from fedsys.system.imports import refuse_shadows
from fedsys.training.algorithm import Algorithm, Plain
from fedsys.updates.codecs import Codec
from strategies.budgets import Budget

# A plug-in may import this package first of all.
refuse_shadows("attacks")

from attacks.base import LocalAttack  # noqa: E402


@dataclass(frozen=True)
class Orders:
    round: int
    codec: Codec | None = None
    codec_key: int = 0
    """Seeds what the codec draws alike on the client and on the server."""
    algorithm: Algorithm = field(default_factory=Plain)
    budget: Budget = field(default_factory=Budget)
    attack: LocalAttack | None = None
    uncompressed: bool = False
    """A simulated client is to show its uncompressed model to the simulated attackers."""
