"""Which weights matter to a client's own data."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.parts.layout import widened


def fisher(
    logits_of: Callable[[Tensor], Tensor], weights: Sequence[Tensor], images: Tensor, labels: Tensor
) -> Tensor:
    """F = the mean over samples of (∂loss/∂w)², flat. A batch's gradient, squared, is not that."""
    total = widened(weights[0].new_zeros(sum(weight.numel() for weight in weights)))
    pieces = zip(weights, total.split([weight.numel() for weight in weights]), strict=True)
    learnt, sums = zip(*(piece for piece in pieces if piece[0].requires_grad), strict=True)
    for image, label in zip(images.split(1), labels.split(1), strict=True):
        loss = F.cross_entropy(logits_of(image), label)
        gradients = torch.autograd.grad(loss, learnt, materialize_grads=True)
        for own, gradient in zip(sums, gradients, strict=True):
            own += gradient.flatten().square()
    return total / len(labels)


def trainable(
    information: Tensor | float, local: Tensor, global_: Tensor | float, share: float
) -> Tensor:
    """A mask of the `share` of the weights with the largest F·(w_g - w_n)².   (Eqs. 18-20)"""
    return largest(information * (global_ - local).square(), int(share * len(local)))


def largest(values: Tensor, count: int) -> Tensor:
    """A mask of so many of the largest values, and at least one. Of equal ones, the first win."""
    values = values.nan_to_num(torch.inf, torch.inf)
    count = min(max(1, count), len(values))
    least = values.kthvalue(len(values) - count + 1).values  # many times quicker than sorting
    above, equal = values > least, values == least
    return above | (equal & (equal.cumsum(0) <= count - above.sum()))
