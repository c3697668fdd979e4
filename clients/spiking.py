"""A client with a spiking model."""

from collections.abc import Callable
from contextlib import ExitStack
from statistics import fmean

import torch
from torch import Tensor, nn

from clients.client import Client
from fedsys.errors import InputError
from fedsys.models.scaling import restore_units, standardise_targets
from fedsys.parts.state import State
from fedsys.spiking import NormLIF, Readout
from fedsys.spiking.block import sum_spikes
from fedsys.spiking.network import list_stepping
from fedsys.spiking.neuron import bring_to_rest
from fedsys.training.hooks import Job
from fedsys.training.local_round import LocalRound
from fedsys.training.settings import Training


class SpikingClient(Client):
    """Starts every batch from rest, and can take its loss at each time step and of the spikes.

    For example:

        >>> from pathlib import Path
        >>> from clients import Memory, Training
        >>> from fedsys.data import Data
        >>> from fedsys.models import SpikingCNN, Task
        >>> from fedsys.spiking.encoders import Direct
        >>> data = Data(name="digits", image_size=16).load(seed=0).train
        >>> network = SpikingCNN(steps=2).build(Task(channels=1, side=16, classes=10), Direct())
        >>> client = SpikingClient(network, data, Training(tet=True), Memory(Path("state")), 0)
    """

    def check(self) -> None:
        check_layers(self.model, self.training)

    def _run_hooks(self, local: LocalRound, job: Job) -> float:
        """A hook may change the time steps. The client then claims less work, or more."""
        built = {module: module.steps for module in list_stepping(self.model)} if job.hooks else {}
        try:
            loss = super()._run_hooks(local, job)
            if (share := fmean([m.steps / steps for m, steps in built.items()] or [1])) != 1:
                local.claims["passes"] = share * local.claims.get("passes", 3 * local.samples)
            return loss
        finally:
            for module, steps in built.items():
                module.steps = steps

    def logits(self, images: Tensor, generator: torch.Generator, weights: State) -> Tensor:
        logits = super().logits(images, generator, weights)
        bring_to_rest(self.model)  # SpikingJelly's own neurons would carry one batch into the next
        return logits

    def loss(self, forward: Callable[[], Tensor], labels: Tensor) -> Tensor:
        """With TET (Deng et al., arXiv 2202.11946) it is Σ_t CE(logits_t)/T, in place of
        CE(Σ_t logits_t/T). The firing penalty adds λ times the neurons' mean output.
        """
        training = self.training
        by_step: list[Tensor] = []
        spikes: list[Tensor] = []

        def note_steps(readout: Readout, inputs: tuple[Tensor], _: Tensor) -> None:
            by_step.append(readout.of_rates(inputs[0]))

        with ExitStack() as hooks:
            for layer in self.model.modules() if training.tet or training.firing_penalty else ():
                if training.tet and isinstance(layer, Readout):
                    hooks.enter_context(layer.register_forward_hook(note_steps))
                elif training.firing_penalty and isinstance(layer, NormLIF):
                    hook = layer.register_forward_hook(lambda *io: spikes.append(io[2]))
                    hooks.enter_context(hook)
            logits = forward()

        if by_step:
            logits = restore_units(self.model, by_step[-1])
            labels = torch.cat([labels] * (len(logits) // len(labels)))
        logits, labels = (standardise_targets(self.model, own) for own in (logits, labels))
        loss = self.objective.compute_loss(logits, labels, training.label_smoothing)
        if spikes:
            fired = torch.stack([sum_spikes(layer) for layer in spikes]).sum()
            loss = loss + training.firing_penalty * fired / sum(layer.numel() for layer in spikes)
        return loss


def check_layers(network: nn.Module, training: Training) -> None:
    for key, layer in {"tet": Readout, "firing_penalty": NormLIF}.items():
        if getattr(training, key) and not any(isinstance(m, layer) for m in network.modules()):
            raise InputError(
                f"train.{key} needs a spiking network with a {layer.__name__} layer, and this "
                "model has none. Switch it off, or choose another model.name."
            )
