"""The one interface that changes what a client does."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from torch import Tensor

from fedsys.parts.state import Part, State
from fedsys.training.settings import Training
from fedsys.updates import Update
from fedsys.updates.extras import Shapes

if TYPE_CHECKING:
    from fedsys.training.local_round import LocalRound


class Hooks:
    """The moments of a client's round, in order. None of them records gradients."""

    def begin(self, local: "LocalRound") -> None:
        """The network holds the global model, and has not been trained yet."""

    def batch(self, local: "LocalRound", images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The batch to train on, from the one that was drawn and augmented."""
        return images, labels

    def gradient(self, local: "LocalRound", gradient: Tensor) -> Tensor:
        """The flat gradient that the optimiser is to follow."""
        return gradient

    def finish(self, local: "LocalRound") -> None:
        """Training is over. To change what is sent, assign to `local.update`."""

    def defines(self, hook: str) -> bool:
        return getattr(type(self), hook) is not getattr(Hooks, hook)


class Federation(NamedTuple):
    """What an algorithm's half on the server knows."""

    size: int
    """The number of weights."""
    clients: int
    """The number of all clients, sampled or not."""
    robust: bool
    """Whether the aggregator is a defence. If so, a plain mean of extras is a way around it."""


class Algorithm(Part, Hooks):
    """How clients train. Each client has a `self.state`, and the server has another."""

    name: str

    def loss(self, local: "LocalRound", images: Tensor, labels: Tensor) -> Tensor:
        """What is minimised. Here, and only here, `local.weights` carries gradients."""
        return local.loss(images, labels)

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


class Plain(Algorithm):
    """Each client minimises the cross-entropy on its own images."""

    name: Literal["plain"] = "plain"
