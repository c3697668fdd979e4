"""A client's side of FTTQ: training through ternary weights."""

from torch import Tensor, nn

from fedsys.updates import State


class TernaryWeights:
    """W_t = scale·sign(W) where |W| > Δ = threshold·max|W|, and else 0.

    The latent weights W take W_t's gradient as it is. Each layer's scale starts at the mean |W|
    above Δ, and is learnt as a logarithm, which keeps it positive and its steps in proportion.
    """

    def __init__(self, latent: State, threshold: float) -> None:
        self.latent, self.threshold = latent, threshold
        self.initial = {name: self._mean_magnitude(w.detach()) for name, w in latent.items()}
        self.log_scales = {name: nn.Parameter(w.new_zeros(())) for name, w in latent.items()}

    def __call__(self) -> State:
        ternary = {}
        for name, weight in self.latent.items():
            scale = self.initial[name] * self.log_scales[name].exp()
            ternary[name] = scale * self._signs(weight.detach()) + (weight - weight.detach())
        return ternary

    def _signs(self, weight: Tensor) -> Tensor:
        return weight.sign() * (weight.abs() > self.threshold * weight.abs().max())

    def _mean_magnitude(self, weight: Tensor) -> Tensor:
        signs = self._signs(weight)
        return (weight * signs).sum() / signs.count_nonzero().clamp_min(1)
