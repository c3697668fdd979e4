"""ESC: where in a picture each semantic feature comes from (XSFL, Eqs. 22-25)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor

SLOPE = 0.1


@runtime_checkable
class Explainable(Protocol):
    """A network in evaluation mode, cut into three."""

    def activations(self, images: Tensor) -> Tensor:
        """A, from the last convolution: N x K x H x W, or (T·N) x K x H x W if it spikes."""

    def semantics(self, activations: Tensor) -> Tensor:
        """Q, the N x L semantic features."""

    def decide(self, semantics: Tensor) -> Tensor:
        """The logits, with no noise on the way."""


class Explanation(NamedTuple):
    """The heatmaps that `explain` gives for one picture and class.

    For example:

        >>> from fedsys.models import Semantic, Task
        >>> from fedsys.semantic import explain
        >>> network = Semantic(features=8).build(Task(channels=3, side=32, classes=2)).eval()
        >>> explain(network, torch.rand(3, 32, 32), 1).features.shape
        torch.Size([8, 4, 4])
    """

    features: Tensor
    """L x H x W. Each feature is signed so that it speaks for the class."""
    effects: Tensor
    """L. How much each feature does for the class."""
    combined: Tensor
    """H x W."""


def coefficients(g: Tensor, a: Tensor) -> Tensor:
    """ϱ = g²/(2g² + g³·ΣA) = 1/(2 + g·ΣA): Eq. 24 on exp(Q_l), as it is 0/0 on Q_l itself.

    |g| for g removes the pole at g = -2/ΣA, and makes the map of -Q_l the negative of Q_l's.
    |A| for A does the first for a transformer, whose maps have both signs.
    """
    return 1 / (2 + g.abs() * a.abs().sum((-2, -1), keepdim=True))


def explain(model: Explainable, image: Tensor, target: int, slope: float = SLOPE) -> Explanation:
    """The evidence for class `target` in one C x H x W image, at the resolution of A."""
    with torch.no_grad():
        steps = model.activations(image[None]).detach().requires_grad_()
    with torch.enable_grad():
        (q,) = model.semantics(steps)
        # G_l = ∂Q_l/∂A (Eq. 22). For a spiking network, A is the mean over its time steps.
        g = torch.stack([torch.autograd.grad(q_l, steps, retain_graph=True)[0].sum(0) for q_l in q])
    a = steps.detach().mean(0)
    omega = (coefficients(g, a) * g).sum((2, 3))  # ω_k^l = Σ_ij ϱ·G_l   (Eq. 23)
    effects = _measure_effects(model, q.detach(), target)
    maps = torch.einsum("lk,khw->lhw", omega * effects.sign()[:, None], a)
    maps = F.leaky_relu(maps, slope)  # P_l = leakyReLU(Σ_k ω_k^l·A^k)   (Eq. 25)
    return Explanation(maps, effects.abs(), torch.einsum("l,lhw->hw", effects.abs(), maps))


def average_zooms(
    explained: Callable[[Tensor], Explanation], image: Tensor, zooms: Sequence[int]
) -> Explanation:
    """The mean of the maps of the image at each of these enlargements, at the image's own size.

    A coarse map can only say which part of the picture matters. Enlarged, a small flame fills a
    cell. Each zoom counts alike, and the effects are those of the first.
    """
    if len(zooms) == 1:
        return explained(image)

    def resized(maps: Tensor, size: list[int]) -> Tensor:
        return F.interpolate(maps[None], size, mode="bilinear")[0]

    size = list(image.shape[1:])
    each = [explained(resized(image, [zoom * side for side in size])) for zoom in zooms]
    total = image.new_zeros(())
    for features, _, combined in each:
        span = (combined.max() - combined.min()).clamp_min(1e-30)
        total = total + resized(torch.cat([features, combined[None]]), size) / span
    return Explanation(total[:-1] / len(zooms), each[0].effects, total[-1] / len(zooms))


@torch.no_grad()
def _measure_effects(model: Explainable, q: Tensor, target: int) -> Tensor:
    """e_l = margin(‖Q‖·u_l) - margin(-‖Q‖·u_l), for each unit vector u_l.

    The gradient at Q is a poor guide: power normalisation makes it zero along Q itself.
    """
    probes = q.norm() * torch.eye(len(q)).to(q)
    return margin(model.decide(probes), target) - margin(model.decide(-probes), target)


def margin(logits: Tensor, target: int) -> Tensor:
    """The lead of the target's logit over the mean logit."""
    return logits[:, target] - logits.mean(1)
