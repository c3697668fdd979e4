"""The usual loss, with what spiking networks may add to it."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.spiking import NormLIF, Readout
from fedsys.training.settings import Training


def usual_loss(
    network: nn.Module, forward: Callable[[], Tensor], labels: Tensor, training: Training
) -> Tensor:
    """The loss of the logits that `forward` gets from the network.

    With TET (Deng et al., arXiv 2202.11946) it is Σ_t CE(logits_t)/T, in place of
    CE(Σ_t logits_t/T). The firing penalty adds λ times the neurons' mean output.
    """
    by_step: list[Tensor] = []
    spikes: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in network.modules() if training.tet or training.firing_penalty else ():
            if training.tet and isinstance(layer, Readout):
                hook = layer.register_forward_hook(lambda m, x, _: by_step.append(m.of_rates(x[0])))
                hooks.enter_context(hook)
            elif training.firing_penalty and isinstance(layer, NormLIF):
                hooks.enter_context(layer.register_forward_hook(lambda *io: spikes.append(io[2])))
        logits = forward()

    if by_step:
        logits = by_step[-1]
        labels = torch.cat([labels] * (len(logits) // len(labels)))
    loss = F.cross_entropy(logits, labels, label_smoothing=training.label_smoothing)
    if spikes:
        fired = torch.stack([layer.sum(dtype=torch.float32) for layer in spikes]).sum()
        loss = loss + training.firing_penalty * fired / sum(layer.numel() for layer in spikes)
    return loss


def check_loss_fits(network: nn.Module, training: Training) -> None:
    for key, layer in {"tet": Readout, "firing_penalty": NormLIF}.items():
        if getattr(training, key) and not any(isinstance(m, layer) for m in network.modules()):
            raise InputError(
                f"train.{key} needs a spiking network with a {layer.__name__} layer, and this "
                "model has none. Switch it off, or choose another model.name."
            )
