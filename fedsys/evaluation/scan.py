"""Looks for backdoors in a model, after Neural Cleanse (Wang et al., IEEE S&P 2019).

For each class it searches for the smallest change that sends clean samples there. A backdoor is a
short cut, so its target's change is much smaller than the others'.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.errors import InputError
from fedsys.models.isolation import isolate
from fedsys.parts.randomness import Noise, torch_generator
from fedsys.spiking.encoders import Encoder, Frames, stretch

MOST_SAMPLES = 500
FEWEST_CLASSES = 4
"""Among fewer, none can stand out."""
STEPS, RATE, BATCH = 100, 0.4, 8
START = -1.0
"""A mask begins at the sigmoid of this."""
FIRST_PRICE, GROWTH = 0.5, 1.25
JUDGED = 64
"""The samples on which each trigger is scored."""
AT_ONCE = 8
"""The classes whose searches share a pass."""
FAILED = 0.1
RATIO, DEVIATIONS = 2.2, 3.0


class Trigger(NamedTuple):
    target: int
    mask: Tensor
    """From 0 to 1, for each pixel, or for each channel of a row or a time series."""
    pattern: Tensor
    success: float = 0.0
    """The share of other classes' samples that it sends to the target."""

    @property
    def size(self) -> float:
        return float(self.mask.mean())

    @property
    def cost(self) -> float:
        """Its size for each sample that it turns. One that turns none is not cheap."""
        return max(self.size, 1e-3) / max(self.success, 1e-3)

    def stamp(self, samples: Tensor) -> Tensor:
        """(1 - m)·x + m·p. A table's gaps stay gaps."""
        stamped = torch.lerp(samples.nan_to_num(), self.pattern, self.mask)
        return stamped.masked_fill(samples.isnan(), torch.nan)


@dataclass
class StraightThrough:
    """An encoder whose spikes have the gradient of the values that they stand for."""

    encoder: Encoder
    is_constant = False

    def __call__(self, images: Tensor, steps: int, noise: Noise) -> Tensor:
        spikes = self.encoder(images.detach(), steps, noise)
        stretches = images.dim() > 2 and getattr(self.encoder, "stretch", True)
        values = 2 * (stretch(images) if stretches else images)
        return spikes + torch.cat([values - values.detach()] * steps)


def find_triggers(model: nn.Module, samples: Images, classes: Sequence[int]) -> list[Trigger]:
    inputs, labels = samples.subsampled(MOST_SAMPLES).tensors(next(model.parameters()).device)
    if not inputs.is_floating_point():
        raise InputError("A scan changes samples by degrees, which token ids do not allow.")
    triggers = []
    for start in range(0, len(classes), AT_ONCE):
        with pass_gradients(model.eval()):
            found = _search(model, inputs, labels, classes[start : start + AT_ONCE])
        triggers += [judge(model, trigger, inputs, labels) for trigger in found]
    return triggers


def keep_working(triggers: Sequence[Trigger]) -> list[Trigger]:
    """A search that has failed says nothing of its class. With too few others, none is kept."""
    working = [trigger for trigger in triggers if trigger.success >= FAILED]
    return working if len(working) >= FEWEST_CLASSES else []


def find_suspects(triggers: Sequence[Trigger]) -> list[Trigger]:
    """Those whose cost is far under the median, as a ratio and in median absolute deviations."""
    if not (triggers := keep_working(triggers)):
        return []
    costs = torch.tensor([trigger.cost for trigger in triggers]).log()
    gaps = costs.median() - costs
    least = max(torch.tensor(RATIO).log(), DEVIATIONS * 1.4826 * gaps.abs().median())
    return [triggers[place] for place in costs.argsort().tolist() if gaps[place] > least]


@torch.no_grad()
def judge(model: nn.Module, trigger: Trigger, inputs: Tensor, labels: Tensor) -> Trigger:
    others = _draw_others(inputs, labels, trigger.target, JUDGED, "judged")
    with isolate(model, len(others), "scan"):
        logits = model(trigger.stamp(others))
    return trigger._replace(success=float((logits.argmax(1) == trigger.target).float().mean()))


@torch.enable_grad()
def _search(
    model: nn.Module, inputs: Tensor, labels: Tensor, classes: Sequence[int]
) -> list[Trigger]:
    """min CE(f((1 - m)·x + m·p), target) + λ·mean(m), with m and p through a sigmoid.

    A surrogate gradient has no true scale. So each class's λ starts at that of its first gradient,
    rises while the trigger turns a whole batch, and falls while it does not.
    """
    shape, count = inputs.shape[1:], len(classes)
    low, high = find_range(inputs)
    masks = inputs.new_full((count, *shape[-2 if len(shape) > 2 else -1 :]), START)
    patterns = inputs.new_zeros(count, *shape)
    learnt = [masks.requires_grad_(), patterns.requires_grad_()]
    optimizer = torch.optim.Adam(learnt, RATE, (0.5, 0.9), eps=1e-20)
    targets = torch.tensor(classes, device=inputs.device).repeat_interleave(BATCH)

    def build(shares: Tensor) -> list[Trigger]:
        own = zip(classes, shares, low + (high - low) * patterns.sigmoid(), strict=True)
        return [Trigger(*each) for each in own]

    for step in range(STEPS):
        shares = masks.sigmoid()
        batches = (
            t.stamp(_draw_others(inputs, labels, t.target, BATCH, step)) for t in build(shares)
        )
        with isolate(model, len(targets), "scan", step):
            logits = model(torch.cat(list(batches)))
            loss = F.cross_entropy(logits, targets, reduction="sum")
            if not logits.requires_grad:
                raise InputError("A scan needs the gradient of the input, and this model has none.")
            slopes, patterns.grad = torch.autograd.grad(loss, [shares, patterns])
        if not step:
            if not slopes.any():
                raise InputError("A scan needs the gradient of the input, and this model's is 0.")
            prices = FIRST_PRICE * slopes.abs().flatten(1).mean(1)
        works = (logits.argmax(1) == targets).view(count, -1).all(1)
        prices *= torch.where(works, GROWTH, 1 / GROWTH)
        masks.grad = (slopes.movedim(0, -1) + prices).movedim(-1, 0) * (
            shares * (1 - shares)
        ).detach()
        optimizer.step()
    with torch.no_grad():
        return build(masks.sigmoid())


def _draw_others(inputs: Tensor, labels: Tensor, target: int, count: int, key: int | str) -> Tensor:
    others = (labels != target).nonzero()[:, 0]
    if not len(others):
        raise InputError("A scan needs clean samples of two classes or more.")
    order = torch.randperm(len(others), generator=torch_generator("scan", target, key))
    return inputs[others[order[torch.arange(count) % len(order)].to(others.device)]]


def find_range(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """That of each feature of a row or a time series. Pixels and counts reach at least 1."""
    if inputs.dim() > 3:
        return inputs.min().clamp(max=0), inputs.max().clamp(min=1)
    values = inputs.nan_to_num().flatten(0, -2)
    return values.amin(0), values.amax(0)


@contextmanager
def pass_gradients(model: nn.Module) -> Iterator[None]:
    """Meanwhile its input has a gradient, and no time is spent on its weights'."""
    with ExitStack() as undo:
        for weight in model.parameters():
            undo.callback(weight.requires_grad_, weight.requires_grad)
            weight.requires_grad_(False)
        for module in model.modules():
            for name, own in [*vars(module).items()]:
                if isinstance(own, Encoder) and own.emits_spikes and not isinstance(own, Frames):
                    undo.callback(setattr, module, name, own)
                    setattr(module, name, StraightThrough(own))
        yield
