"""Client algorithms: hooks that can have a half on the server."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor

from fedsys.errors import InputError
from fedsys.parts.state import State
from fedsys.training.hooks import Hooks
from fedsys.training.local_round import LocalRound
from fedsys.training.settings import Training
from fedsys.updates.replies import Update
from fedsys.updates.uplink import Shapes


class Federation(NamedTuple):
    """What an algorithm's half on the server knows."""

    size: int
    """The number of weights."""
    clients: int
    """The number of all clients, sampled or not."""
    robust: bool
    """Whether the aggregator is a defence. If so, a plain mean of extras is a way around it."""


class Algorithm(Hooks):
    """How clients train. Each client has a `self.state`, and the server has another.

    For example:

        >>> class Signs(Algorithm):
        ...     def gradient(self, local, gradient):
        ...         return gradient.sign()
        >>> settings = {"algorithm.name": Signs, "train.lr": 0.001}  # for fedsys.run
    """

    def check(self, training: Training) -> None:
        """Raises InputError if the algorithm makes no sense with these settings."""

    def extras(self, size: int) -> Shapes:
        """The shape of each tensor that a client sends with `local.send`, for `size` weights."""
        return {}

    def broadcast(self, federation: Federation, client: int) -> State:
        """On the server: the tensors that this client finds in `local.received`."""
        return {}

    def collect(self, federation: Federation, updates: list[Update]) -> None:
        """On the server: the updates that count in this round, with their `extras`."""

    def adjust(self, federation: Federation, aggregate: Tensor) -> Tensor:
        """On the server, after `collect`: the flat step that the server's optimiser is given."""
        return aggregate


class Plain(Algorithm):
    """Each client minimises the cross-entropy on its own images."""

    name: Literal["plain"] = "plain"


class FedProx(Algorithm):
    """Holds each client near the global model x, by adding (μ/2)·‖y - x‖² to its loss.

    It is from Li et al., arXiv 1812.06127.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(algorithm=FedProx(mu=0.01))
    """

    name: Literal["fedprox"] = "fedprox"
    mu: float = Field(0.01, ge=0, le=1e30)
    """μ, the strength of the pull towards the global model."""

    def gradient(self, local: LocalRound, gradient: Tensor) -> Tensor:
        # g + μ·(y - x). It is left out of the loss, so that train_loss compares with other runs'.
        return gradient.add_(local.update, alpha=self.mu)


def name_owners(algorithms: Sequence[Algorithm]) -> dict[str, Algorithm]:
    """Each under the name that owns its state."""
    owners = (
        f"algorithm-{place + 1}" if place else "algorithm" for place in range(len(algorithms))
    )
    return dict(zip(owners, algorithms, strict=True))


def list_extras(algorithms: Sequence[Algorithm], size: int) -> Shapes:
    shapes: dict[str, tuple[int, ...]] = {}
    for algorithm in algorithms:
        own = algorithm.extras(size)
        if shared := shapes.keys() & own.keys():
            raise InputError(f"Two algorithms send an extra named {min(shared)!r}. Rename one.")
        shapes |= own
    return shapes
