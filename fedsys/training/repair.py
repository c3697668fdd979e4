"""Trains triggers out of a model."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.evaluation.scan import MOST_SAMPLES, Trigger, find_range, pass_gradients
from fedsys.evaluation.view import compute_outputs
from fedsys.models.isolation import isolate
from fedsys.parts.randomness import torch_generator

STEPS, RATE, BATCH = 100, 0.02, 64
STAMPED = 0.3
TRUTH = 0.2
"""The labels' share in what is learnt. The rest is the model's own earlier answers."""
STRIDE = 0.05
"""Of a pattern in each step, as a share of the samples' range."""
STRONG = 0.3
"""Where a mask counts as whole, as a share of its greatest value."""


@torch.enable_grad()
def unlearn(model: nn.Module, triggers: Sequence[Trigger], samples: Images) -> None:
    """It learns to answer for a stamped sample as for the clean one.

    A scan finds the least of a trigger, and the true one is stronger. So some samples get it
    amplified. Others get a wider mask, under which the pattern keeps climbing towards the target.
    Normalisation statistics stay as they are, since a few hundred samples would only spoil them.
    """
    samples = samples.subsampled(MOST_SAMPLES)
    inputs, labels = samples.tensors(next(model.parameters()).device)
    answers = compute_outputs(model, samples, None).softmax(1).to(inputs.device)
    answers.lerp_(F.one_hot(labels, answers.shape[1]).to(answers), TRUTH)
    low, high = find_range(inputs)
    pairs = [(t, t._replace(mask=_widen(t.mask), pattern=t.pattern.clone())) for t in triggers]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.SGD(weights, RATE, momentum=0.5)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS * len(pairs))
    for step, (found, wide) in enumerate(pairs * STEPS):
        generator = torch_generator("repair", step)
        drawn = torch.randperm(len(inputs), generator=generator)[:BATCH]
        gain = 1 + 4 * float(torch.rand((), generator=generator))
        amplified = found._replace(mask=(gain * found.mask).clamp(max=1))
        batch, count = inputs[drawn], max(2, round(STAMPED * len(drawn)))
        with isolate(model, len(batch), "repair", step):
            wide.pattern.add_(STRIDE * (high - low) * _climb(model, wide, batch[:count]))
            wide.pattern.clamp_(low, high)
            for trigger, part in zip((amplified, wide), batch[:count].tensor_split(2), strict=True):
                part.copy_(trigger.stamp(part))
            F.cross_entropy(model(batch), answers[drawn]).backward()
        nn.utils.clip_grad_norm_(weights, 5.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _climb(model: nn.Module, trigger: Trigger, batch: Tensor) -> Tensor:
    """The signs by which its pattern would make the target more likely."""
    pattern = trigger.pattern.detach().requires_grad_()
    with pass_gradients(model):
        logits = model(trigger._replace(pattern=pattern).stamp(batch))
    (slopes,) = torch.autograd.grad(logits.log_softmax(1)[:, trigger.target].sum(), pattern)
    return slopes.sign()


def _widen(mask: Tensor) -> Tensor:
    """Whole where it is strong, and in a picture also beside that."""
    strong = (mask >= STRONG * mask.max()).to(mask)
    return F.max_pool2d(strong[None], 3, 1, 1)[0] if mask.dim() == 2 else strong
