"""A client's side of FTTQ: training through ternary weights."""

from torch import nn

from fedsys.parts.state import State
from fedsys.training.algorithm import Hooks
from fedsys.training.local_round import LocalRound


class TernaryWeights:
    """W_t = scale·sign(W) where |W| > Δ = threshold·max|W|, and else 0.

    The latent weights W take W_t's gradient as it is. A layer's scale is the mean |W| above Δ,
    times a factor that is learnt as a logarithm, which keeps it positive.

    The scale has to follow W. Averaging signs that disagree shrinks it in every round, and before
    a normalisation layer no gradient would bring it back.
    """

    def __init__(self, latent: State, threshold: float) -> None:
        self.latent = latent
        self.threshold = threshold
        self.log_scales = {name: nn.Parameter(w.new_zeros(())) for name, w in latent.items()}

    def __call__(self) -> State:
        ternary = {}
        for name, weight in self.latent.items():
            values = weight.detach()
            signs = values.sign() * (values.abs() > self.threshold * values.abs().max())
            magnitude = (values * signs).sum() / signs.count_nonzero().clamp_min(1)
            factor = self.log_scales[name].exp() if weight.requires_grad else 1  # else it is frozen
            ternary[name] = magnitude * factor * signs + (weight - values)
        return ternary


class Ternary(Hooks):
    """Trains the inner layers through their ternary form, and ends the round in that form."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    def begin(self, local: LocalRound) -> None:
        # Tied layers share one tensor, and so one ternary form.
        names = {local.parameters[name]: name for name in local.layout.inner_layers}
        latent = {name: weight for weight, name in names.items()}
        weights = TernaryWeights(latent, self.threshold)
        local.stand_ins = weights
        local.more_parameters += weights.log_scales.values()

    def finish(self, local: LocalRound) -> None:
        local.network.load_state_dict(local.stand_ins(), strict=False)
