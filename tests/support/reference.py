"""SpikingJelly's own BNTT and LIF, taken step by step: the answer for every back end."""

import torch
import torch.nn.functional as F
from hypothesis import assume
from hypothesis import strategies as st
from spikingjelly.activation_based import layer, neuron, surrogate
from torch.testing import assert_close

from fedsys.spiking import BNTTLIF, Neuron


class Equation9(surrogate.SurrogateFunctionBase):
    """The paper's surrogate as it is printed. It notes how near a potential came to θ."""

    def __init__(self, constants):
        super().__init__()
        self.constants, self.margin = constants, float("inf")

    def forward(self, x):
        self.margin = min(self.margin, float(x.detach().abs().min()))
        slope = self.constants.alpha * (1 - (x.detach() / self.constants.threshold).abs()).relu()
        return (x >= 0).to(x) + slope * (x - x.detach())


def reference(block, x, pool):
    """In float64: the output, the normalisation layers, and the margin."""
    steps, channels = block.weight.shape
    kind = layer.BatchNormThroughTime2d if x.dim() == 4 else layer.BatchNormThroughTime1d
    bntt = kind(steps, channels, eps=1e-4, momentum=0.1).double().train(block.training)
    for t, norm in enumerate(bntt.bn_list):
        for name in ("weight", "running_mean", "running_var"):
            getattr(norm, name).data.copy_(getattr(block, name)[t])
    lif = neuron.LIFNode(
        tau=1 / (1 - block.neuron.leak),
        decay_input=False,
        v_threshold=block.neuron.threshold,
        v_reset=None,
        surrogate_function=Equation9(block.neuron),
        detach_reset=True,
    )
    spikes = torch.cat([lif(bntt(x_t)) for x_t in x.chunk(steps)])
    return F.avg_pool2d(spikes, 2) if pool else spikes, bntt.bn_list, lif.surrogate_function.margin


def check_against_reference(case, training, device="cpu", dtype=torch.float32, **back_end):
    steps, batch, channels, size, pool, constants, seed = case
    torch.manual_seed(seed)
    block = BNTTLIF(channels, steps, constants, **back_end).train(training)
    block.weight.data.uniform_(-1, 2)
    block.running_mean.normal_()
    block.running_var.uniform_(0.5, 2)
    x = (2 * torch.randn(steps * batch, channels, *size) + 0.5).to(dtype)
    exact = x.double().requires_grad_()
    expected, norms, margin = reference(block, exact, pool)
    assume(margin > 1e-5)  # nearer than that, rounding decides whether a neuron fires

    x = x.to(device).requires_grad_()
    out = block.to(device)(x, pool)
    assert out.dtype == dtype
    assert torch.equal(out.cpu().double(), expected)
    grad = torch.randn(out.shape).to(dtype)
    out.backward(grad.to(device))
    expected.backward(grad.double())
    tolerance = 1e-4 if dtype == torch.float32 else 3e-2
    scale = max(1, float(exact.grad.abs().max()))
    assert_close(x.grad.cpu().double(), exact.grad, rtol=0, atol=tolerance * scale)
    for ours, theirs in [
        (block.weight.grad, [norm.weight.grad for norm in norms]),
        (block.running_mean, [norm.running_mean for norm in norms]),
        (block.running_var, [norm.running_var for norm in norms]),
    ]:
        assert_close(ours.cpu().double(), torch.stack(theirs), rtol=1e-4, atol=1e-4)


@st.composite
def cases(draw):
    size = draw(st.sampled_from([(), (1, 1), (2, 2), (4, 6), (5, 3), (6, 7)]))
    pool = min(size, default=0) > 1 and draw(st.booleans())
    constants = Neuron(draw(st.floats(0.1, 0.99)), draw(st.floats(0.3, 2)), draw(st.floats(0.1, 1)))
    steps, batch, channels = (draw(st.integers(*span)) for span in [(1, 6), (3, 5), (1, 35)])
    return steps, batch, channels, size, pool, constants, draw(st.integers(0, 10**6))
