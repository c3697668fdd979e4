"""The two kinds of attack, and who carries them out."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from fedsys.errors import InputError
from fedsys.parts.context import Part
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import whole_share


class Verdict(NamedTuple):
    """What the server would make of a forgery."""

    step: Tensor
    """The rule's result, before the server's momentum and optimiser."""
    damage: float
    """Its distance from the mean of the benign updates, as they were sent."""
    let_in: int | None
    """The attackers that the rule would keep, if it selects."""


class Attack(Part):
    name: str
    fraction: float = Field(0.25, ge=0, le=1)
    """The share of the clients that attack, rounded down. They are the same in every round."""
    from_round: PositiveInt = 1
    """The first round in which they attack. Until then they are honest, and earn a good record."""

    def attackers(self, clients: int, seed: int) -> set[int]:
        """Their numbers. A larger fraction adds to the set of a smaller one."""
        count = whole_share(self.fraction, clients)
        if self.fraction and not count:
            raise InputError(
                f"attack.fraction={self.fraction} of {clients} clients is no attacker. "
                "Raise it, or partition.clients."
            )
        return set(numpy_generator(seed, "attackers").permutation(clients)[:count].tolist())


class LocalAttack(Attack):
    """The attacker trains on its own data, and spoils the batches or the update.

    For example:

        >>> class Idle(LocalAttack):
        ...     def update(self, update, generator):
        ...         return torch.zeros_like(update)
        >>> settings = {"attack.name": Idle}  # for fedsys.run
    """

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        hooks = ("poison_batch", "labels", "update")
        if all(getattr(type(self), hook) is getattr(LocalAttack, hook) for hook in hooks):
            raise ValueError(
                f"{self.name} has to define update or labels, or poison_batch, or it is no attack"
            )
        return self

    def for_attacker(self, rank: int) -> Self:
        """The attack as the `rank`th attacker carries it out."""
        return self

    def poison_batch(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return images, labels

    def labels(self, labels: Tensor, classes: int) -> Tensor:
        return labels

    def update(self, update: Tensor, generator: torch.Generator) -> Tensor:
        return update


class CollusiveAttack(Attack):
    """The attackers do not train. They forge their updates once the benign ones are in.

    For example:

        >>> class Backwards(CollusiveAttack):
        ...     def forge(self, benign, malicious, kappa):
        ...         return -benign.mean(0)
        >>> settings = {"attack.name": Backwards}  # for fedsys.run
    """

    sees: Literal["dense", "sent"] = "dense"
    """The benign updates before compression, or as they were sent."""

    if TYPE_CHECKING:

        def defence(self, forged: Tensor) -> Verdict:
            """Try a d-vector, or f x d, on the round's codec and rule. Nothing is remembered."""

    @abstractmethod
    def forge(self, benign: Tensor, malicious: int, kappa: float) -> Tensor:
        """The d-vector that all send, a row for each, or no rows if they are to send nothing.

        The server takes a `kappa` share of it.
        """
