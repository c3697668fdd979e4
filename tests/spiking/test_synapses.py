"""The CPU's convolutions, against torch's in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fedsys.spiking.network import SpikeConv2d


@given(
    images=st.integers(1, 9),
    channels=st.sampled_from([1, 5, 16, 24, 64]),
    outputs=st.sampled_from([8, 16, 48, 96]),
    size=st.tuples(st.integers(1, 15), st.integers(1, 15)) | st.just((33, 34)),
    rate=st.sampled_from([0, 0.1, 0.5, 1]),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_output_and_both_gradients_equal_torchs(images, channels, outputs, size, rate, layout):
    torch.manual_seed(images)
    layer = SpikeConv2d(channels, outputs).to(memory_format=layout)
    x = torch.randn(images, channels, *size)
    x = (x * (torch.rand_like(x) < rate)).contiguous(memory_format=layout).requires_grad_()
    exact_x, exact_weight = (t.detach().double().requires_grad_() for t in (x, layer.weight))
    out, expected = layer(x), F.conv2d(exact_x, exact_weight, padding=1)
    assert ("Convolve" in out.grad_fn.name()) == (outputs != 8 and channels != 24)

    grad = torch.randn(out.shape)
    out.backward(grad)
    expected.backward(grad.double())
    pairs = [(out, expected), (x.grad, exact_x.grad), (layer.weight.grad, exact_weight.grad)]
    for ours, theirs in pairs:
        assert_close(ours.double(), theirs, rtol=0, atol=1e-5 * float(theirs.detach().abs().max()))


def test_a_wrong_shape_never_reaches_the_kernels():
    with pytest.raises(RuntimeError, match="channels"):
        SpikeConv2d(32, 32)(torch.ones(2, 16, 4, 4))
