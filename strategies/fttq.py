"""Federated trained ternary quantisation (Xu et al.)."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from fedsys.parts.layout import Layout
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.settings import Share
from fedsys.parts.state import State
from fedsys.round.server import Round, Server, Step
from fedsys.system.terminal import log
from fedsys.training.hooks import Hooks
from fedsys.training.local_round import LocalRound
from fedsys.updates.bits import Reader, Writer, read_ternary, write_ternary
from fedsys.updates.codec import BitCodec
from fedsys.updates.downlink import broadcast, keep_steps, read_steps
from strategies.fedavg import FedAvgSNN


class TernaryCodec(BitCodec):
    """The weights themselves, not their change: scale·sign(W) where |W| > Δ, and else 0.

    The first and last layers, biases and normalisation stay float.
    """

    name: Literal["fttq"] = "fttq"
    threshold: float = Field(0.05, ge=0, lt=1)
    """Δ, as a share of a layer's largest magnitude."""
    skips_zeros: ClassVar[bool] = False
    sends_weights: ClassVar[bool] = True

    def write(
        self, writer: Writer, update: Tensor, model: Layout, rng: np.random.Generator
    ) -> None:
        for name, tensor in zip(model.weights, update.split(model.sizes), strict=True):
            if name in model.inner_layers:
                magnitudes = tensor.abs()
                small = magnitudes <= self.threshold * (magnitudes.max() if len(tensor) else 0)
                write_ternary(writer, tensor, (~small).nonzero()[:, 0])
            else:
                writer.floats(tensor.numpy(force=True))

    def read(self, reader: Reader, model: Layout) -> Tensor:
        tensors = [
            read_ternary(reader, like, len(like))
            if name in model.inner_layers
            else torch.from_numpy(reader.floats(len(like))).to(like)
            for name, like in zip(model.weights, model.flat.split(model.sizes), strict=True)
        ]
        return torch.cat(tensors)


class FTTQFields(TernaryCodec):
    tolerance: Share = 0.03
    """The validation accuracy that the server gives up for ternary weights."""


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

    name: Literal["ternary"] = "ternary"
    threshold: float

    def begin(self, local: LocalRound) -> None:
        # Tied layers share one tensor, and so one ternary form.
        names = {local.parameters[name]: name for name in local.layout.inner_layers}
        latent = {name: weight for weight, name in names.items()}
        weights = TernaryWeights(latent, self.threshold)
        local.stand_ins = weights
        local.more_parameters += weights.log_scales.values()

    def finish(self, local: LocalRound) -> None:
        local.network.load_state_dict(local.stand_ins(), strict=False)


class FTTQ(FedAvgSNN):
    """Clients train and send ternary weights, and the server ternarises their mean in turn.

    If that costs more than `tolerance` of the accuracy that `validate` gives for a state dict,
    it keeps the float mean for this round. The other arguments are FedAvgSNN's.

    For example:

        >>> strategy = FTTQ(threshold=0.05, fraction_train=0.5)
    """

    codec: TernaryCodec

    def __init__(
        self,
        threshold: float = 0.05,
        tolerance: float = 0.03,
        validate: Callable[[State], float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(codec=TernaryCodec(threshold=threshold), **options)
        self.downlink = self.codec
        self.tolerance = tolerance
        self.validate = validate
        self.hooks["ternary"] = Ternary(threshold=threshold)

    def check(self, server: Server, model: Layout, volumes: Mapping[int, int]) -> None:
        super().check(server, model, volumes)
        if not (self.validate or server.validation):
            log.info("With no data.validation, FTTQ never falls back to float weights.")

    def open(self, round: Round) -> None:
        super().open(round)
        if coded := read_steps(round.state.tensors):  # the global weights, unless they are float
            download = broadcast(coded, round.model)
            for job in round.jobs.values():
                job.download = download

    def revise(self, round: Round, step: Step) -> Step:
        model = round.model
        rng = numpy_generator(self.seed, round.number, "broadcast")
        payload = self.codec.encode(step.weights, model, rng)
        ternary = self.codec.decode(payload, model)
        if validate := self.validate or round.server.validate:
            before = validate(model.unflatten(step.weights) | step.statistics)
            after = validate(model.unflatten(ternary) | step.statistics)
            if before - after > self.tolerance:
                keep_steps(round.state.tensors, {})
                return step
        keep_steps(round.state.tensors, {round.number: payload})
        return step._replace(weights=ternary)

    def close(self, round: Round) -> None:
        round.metrics["ternary"] = int(bool(read_steps(round.state.tensors)))
