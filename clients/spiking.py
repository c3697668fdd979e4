"""A client with a spiking model."""

import torch
from torch import Tensor

from clients.client import Client
from fedsys.parts.state import State
from fedsys.spiking.neuron import bring_to_rest


class SpikingClient(Client):
    """Starts every batch from rest.

    BNTTLIF does so by itself. SpikingJelly's own neurons, in a model of yours, keep their
    potentials until `reset()`, and would carry one batch into the next.
    """

    def logits(self, images: Tensor, generator: torch.Generator, weights: State) -> Tensor:
        logits = super().logits(images, generator, weights)
        bring_to_rest(self.model)
        return logits
