"""Trains triggers out of a model."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import nn

from fedsys.data import Images
from fedsys.evaluation.scan import MOST_SAMPLES, Trigger
from fedsys.evaluation.view import compute_outputs
from fedsys.models.isolation import isolate
from fedsys.parts.randomness import torch_generator

STEPS, RATE, BATCH = 100, 0.02, 32
STAMPED = 1 / 3


@torch.enable_grad()
def unlearn(model: nn.Module, triggers: Sequence[Trigger], samples: Images) -> None:
    """It learns to give a stamped sample its own earlier answer for the clean one.

    Normalisation statistics stay as they are, since a few hundred samples would only spoil them.
    """
    samples = samples.subsampled(MOST_SAMPLES)
    device = next(model.parameters()).device
    answers = compute_outputs(model, samples, None).softmax(1).to(device)
    inputs, _ = samples.tensors(device)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(weights, RATE, momentum=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for step in range(STEPS):
        drawn = torch.randperm(len(inputs), generator=torch_generator("repair", step))[:BATCH]
        batch, count = inputs[drawn], max(1, round(STAMPED * len(drawn)))
        batch[:count] = triggers[step % len(triggers)].stamp(batch[:count])
        with isolate(model, len(batch), "repair", step):
            F.cross_entropy(model(batch), answers[drawn]).backward()
        nn.utils.clip_grad_norm_(weights, 5.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
