"""SCAFFOLD (Karimireddy et al., arXiv 1910.06378), option II."""

from typing import Literal

import torch
from torch import Tensor

from fedsys.aggregation import median
from fedsys.errors import InputError
from fedsys.parts.state import State, select
from fedsys.training.algorithm import Algorithm, Federation
from fedsys.training.local_round import LocalRound
from fedsys.training.settings import Training
from fedsys.updates.replies import Update
from fedsys.updates.uplink import Shapes


class Scaffold(Algorithm):
    """Corrects each client's drift by control variates: its own c_i, and their mean c.

    c has to stay the mean of the c_i. So a client moves its own only by what the server has read,
    after compression, and only once the server says that the reply counted.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(algorithm=Scaffold())
    """

    name: Literal["scaffold"] = "scaffold"

    def check(self, training: Training) -> None:
        if training.optimizer != "sgd" or training.momentum:
            raise InputError(
                "SCAFFOLD reads a client's mean gradient off the distance that it has moved, which "
                "holds only for SGD without momentum. Set train.optimizer=sgd train.momentum=0."
            )

    def extras(self, size: int) -> Shapes:
        return {"change": (size,)}

    # On a client.

    def begin(self, local: LocalRound) -> None:
        own = self.state.setdefault("control", torch.zeros_like(local.start))
        if "change" in self.state and self.state["sent"] == local.received["counted"]:
            own += self.state["change"]

    def gradient(self, local: LocalRound, gradient: Tensor) -> Tensor:
        return gradient - self.state["control"] + local.received["control"]  # g - c_i + c

    def finish(self, local: LocalRound) -> None:
        # c_i⁺ - c_i = (x - y)/(K·η) - c
        change = -local.update / (local.steps * local.lr) - local.received["control"]
        self.state["change"] = local.send("change", change)
        self.state["sent"] = torch.tensor(self.round)

    # On the server.

    def broadcast(self, federation: Federation, client: int) -> State:
        return {
            "control": self.state.setdefault("control", torch.zeros(federation.size)),
            "counted": self.state_of(client).get("counted", torch.tensor(0)),
        }

    def collect(self, federation: Federation, updates: list[Update]) -> None:
        for update in updates:
            self.state_of(update.client)["counted"] = torch.tensor(self.round - update.staleness)
        if federation.robust:
            self.state["control"] = self._median_control(updates, federation.clients)
        else:  # c += Σ (c_i⁺ - c_i)/N
            total = torch.stack([update.extras["change"] for update in updates]).sum(0)
            self.state["control"] += total / federation.clients

    def _median_control(self, updates: list[Update], clients: int) -> Tensor:
        """The median of the c_i for their mean, through which one attacker could steer everyone."""
        for update in updates:
            name = f"control-of/{update.client}"
            self.state[name] = self.state.get(name, 0) + update.extras["change"]
        known = list(select("control-of/", self.state).values())
        return median(torch.stack(known)) * (len(known) / clients)
