"""What a client does in a round, and the algorithms that change it."""

from fedsys.training.algorithm import Algorithm, FedProx, Plain
from fedsys.training.ditto import Ditto
from fedsys.training.local_round import LocalRound
from fedsys.training.scaffold import Scaffold

ALGORITHMS: tuple[type[Algorithm], ...] = (Plain, FedProx, Scaffold, Ditto)

__all__ = ["Algorithm", "Ditto", "FedProx", "LocalRound", "Scaffold"]
