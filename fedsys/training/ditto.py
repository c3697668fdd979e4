"""Ditto (Li et al., arXiv 2012.04221)."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from fedsys.parts.layout import PERSONAL
from fedsys.parts.state import add_prefix, select, snapshot
from fedsys.training.algorithm import Algorithm, FedProx
from fedsys.training.descent import descend
from fedsys.training.hooks import Chain
from fedsys.training.local_round import LocalRound


class Ditto(Algorithm):
    """Each client also trains a model v of its own, on its loss plus (μ/2)·‖v - x‖².

    x is the global model, which is trained as usual. v starts as the first x that the client gets.

    For example:

        >>> from strategies import FedAvgSNN
        >>> strategy = FedAvgSNN(algorithm=Ditto(mu=0.1))
    """

    name: Literal["ditto"] = "ditto"
    mu: float = Field(0.1, ge=0, le=1e30)
    """μ, the strength of the pull towards the global model."""

    def begin(self, local: LocalRound) -> None:
        sharing, network, start = local.trainer.sharing, local.network, local.layout.state
        sharing.load(network, start | select(PERSONAL, local.memory))
        # v has an optimiser of its own, which remembers in this algorithm's state.
        context = replace(local.context, tensors=self.state, key=(*local.key, "ditto"))
        own = LocalRound(local.trainer, context, local.uplink, {}).adopt_network()
        self.log("ditto_train_loss", descend(own, Chain(own, [FedProx(mu=self.mu)])))
        local.more_passes += 3 * own.samples
        trained = snapshot(sharing.travelling(network.state_dict()), local.layout.flat.device)
        local.memory |= add_prefix(PERSONAL, trained)
        sharing.load(network, start)
