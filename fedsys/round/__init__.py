"""A round on the server: who is asked, what counts, and the step. Start at loop.py."""

from fedsys.round.optimizers import FedAdam, FedYogi, Muon, ServerOptimizer, ServerSGD
from fedsys.round.timing import Buffered, Selection, Synchronous, Timing

SERVER_OPTIMIZERS: tuple[type[ServerOptimizer], ...] = (ServerSGD, FedAdam, FedYogi, Muon)
TIMINGS: tuple[type[Timing], ...] = (Synchronous, Buffered)

__all__ = ["FedAdam", "FedYogi", "Muon", "Selection", "ServerOptimizer", "Timing"]
