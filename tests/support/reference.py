"""The normalisation, neurons and pooling of SpikingJelly: the answer for every back end."""

from itertools import product
from typing import NamedTuple

import torch
from hypothesis import strategies as st
from spikingjelly.activation_based import layer, neuron, surrogate
from torch.testing import assert_close

from fedsys.spiking import Neuron, NormLIF


class Equation9(surrogate.SurrogateFunctionBase):
    """The paper's surrogate as it is printed. It notes how near a potential came to θ."""

    def __init__(self, constants):
        super().__init__()
        self.constants, self.margin = constants, float("inf")

    def forward(self, x):
        self.margin = min(self.margin, float(x.detach().abs().min()))
        slope = self.constants.alpha * (1 - (x.detach() / self.constants.threshold).abs()).relu()
        return (x >= 0).to(x) + slope * (x - x.detach())


class Case(NamedTuple):
    steps: int
    batch: int
    channels: int
    size: tuple
    pool: str | None
    constants: Neuron
    seed: int
    norm: str = "bntt"
    reset: str = "soft"
    shortcut: bool = False
    constant: bool = False


def reference(block, case, x, shortcut):
    """In float64: the output, the normalisation layers, and the margin."""
    x = x.expand(case.steps, *x.shape) if case.constant else x.unflatten(0, (case.steps, -1))
    if case.norm == "bntt":
        kind = layer.BatchNormThroughTime2d if case.size else layer.BatchNormThroughTime1d
        whole = kind(case.steps, case.channels, eps=1e-4, momentum=0.1)
        norms = whole.bn_list
    else:
        kind = (
            layer.ThresholdDependentBatchNorm2d
            if case.size
            else layer.ThresholdDependentBatchNorm1d
        )
        whole = kind(1, case.constants.threshold, case.channels, eps=1e-4, momentum=0.1)
        norms = [whole]
    whole.double().train(block.training)
    for name, array in block.state_dict().items():
        for norm, row in zip(norms, array.view(-1, case.channels), strict=True):
            getattr(norm, name).data.copy_(row)
    currents = torch.stack([whole(x_t) for x_t in x]) if case.norm == "bntt" else whole(x)
    if shortcut is not None:
        currents = currents + shortcut.view(currents.shape)
    lif = neuron.LIFNode(
        tau=1 / (1 - block.neuron.leak),
        decay_input=False,
        v_threshold=block.neuron.threshold,
        v_reset=0.0 if case.reset == "hard" else None,
        surrogate_function=Equation9(block.neuron),
        detach_reset=True,
    )
    spikes = torch.cat([lif(current) for current in currents])
    if case.pool:
        spikes = {"avg": layer.AvgPool2d, "max": layer.MaxPool2d}[case.pool](2)(spikes)
    return spikes, norms, lif.surrogate_function.margin


def check_against_reference(case, training, device="cpu", dtype=torch.float32, **back_end):
    torch.manual_seed(case.seed)
    options = {"norm": case.norm, "reset": case.reset} | back_end
    block = NormLIF(case.channels, case.steps, case.constants, **options).train(training)
    for weight in block.parameters():
        weight.data.uniform_(-1, 2)
    block.running_mean.normal_()
    block.running_var.uniform_(0.5, 2)
    shape = (case.steps * case.batch, case.channels, *case.size)
    inputs = [(2 * torch.randn(shape) + 0.5)[: case.batch if case.constant else None].to(dtype)]
    inputs += [torch.randn(shape).to(dtype)] * case.shortcut
    exact = [x.double().requires_grad_() for x in inputs]
    expected, norms, margin = reference(block, case, exact[0], exact[1] if case.shortcut else None)
    if margin < 1e-5:  # that near, rounding decides whether a neuron fires
        return check_against_reference(
            case._replace(seed=case.seed + 1), training, device, dtype, **back_end
        )

    inputs = [x.to(device).requires_grad_() for x in inputs]
    shortcut = inputs[1] if case.shortcut else None
    out = block.to(device)(inputs[0], case.pool, shortcut=shortcut, constant=case.constant)
    assert out.dtype == dtype
    assert torch.equal(out.cpu().double(), expected)
    grad = torch.randn(out.shape).to(dtype)
    out.backward(grad.to(device))
    expected.backward(grad.double())
    tolerance = 1e-4 if dtype == torch.float32 else 3e-2
    for ours, theirs in zip(inputs, exact, strict=True):
        scale = max(1, float(theirs.grad.abs().max()))
        assert_close(ours.grad.cpu().double(), theirs.grad, rtol=0, atol=tolerance * scale)
    for name, ours in block.state_dict(keep_vars=True).items():
        theirs = [getattr(norm, name) for norm in norms]
        if ours.requires_grad:
            ours, theirs = ours.grad, [weight.grad for weight in theirs]
        assert_close(
            ours.cpu().double(), torch.stack(theirs).view(ours.shape), rtol=1e-4, atol=1e-4
        )


@st.composite
def cases(draw):
    size = draw(st.sampled_from([(), (1, 1), (2, 2), (4, 6), (6, 4), (5, 3), (6, 7)]))
    pool = draw(st.sampled_from([None, "avg", "max"])) if min(size, default=0) > 1 else None
    constants = Neuron(draw(st.floats(0.1, 0.99)), draw(st.floats(0.3, 2)), draw(st.floats(0.1, 1)))
    steps, batch, channels = (draw(st.integers(*span)) for span in [(1, 6), (3, 5), (1, 35)])
    return Case(
        *(steps, batch, channels, size, pool, constants, draw(st.integers(0, 10**6))),
        norm=draw(st.sampled_from(["bntt", "tdbn"])),
        reset=draw(st.sampled_from(["soft", "hard"])),
        shortcut=draw(st.booleans()),
        constant=draw(st.booleans()),
    )


def every_option():
    """A case for each combination of the block's options."""
    options = product(
        [None, "avg", "max"], ["bntt", "tdbn"], ["soft", "hard"], *[[False, True]] * 2
    )
    return [Case(3, 3, 18, (2, 4), pool, Neuron(), 1, *rest) for pool, *rest in options]
