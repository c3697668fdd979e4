"""A round on the server: who is asked, what counts, and the step. Start at loop.py."""

from fedsys.round.optimizers import FedAdam, FedYogi, Muon, ServerOptimizer, ServerSGD

SERVER_OPTIMIZERS: tuple[type[ServerOptimizer], ...] = (ServerSGD, FedAdam, FedYogi, Muon)

__all__ = ["FedAdam", "FedYogi", "Muon", "ServerOptimizer"]
