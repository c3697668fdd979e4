"""Which weights matter to a client's own data."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from fedsys.updates.layout import widened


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
    importance = information * (global_ - local).square()
    kept = importance.argsort(descending=True, stable=True)[: max(1, int(share * len(local)))]
    return torch.zeros_like(local, dtype=torch.bool).index_fill_(0, kept, True)
