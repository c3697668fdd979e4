"""A round on the server: typed, with its state as an argument and a result. Start at loop.py."""

from fedsys.round.adaptive import FedAdam, FedYogi
from fedsys.round.muon import Muon
from fedsys.round.optimizer import ServerOptimizer, ServerSGD

SERVER_OPTIMIZERS: tuple[type[ServerOptimizer], ...] = (ServerSGD, FedAdam, FedYogi, Muon)

__all__ = ["FedAdam", "FedYogi", "Muon", "ServerOptimizer"]
