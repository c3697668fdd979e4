"""The CPU's convolutions, against torch's in float64."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fedsys.spiking.kernels import few_channels, spike_lists, winograd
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
    out = check_against_torch(
        layer, (x * (torch.rand_like(x) < rate)).contiguous(memory_format=layout)
    )
    assert ("Convolve" in out.grad_fn.name()) == (outputs != 8 and channels != 24)


@given(
    images=st.integers(1, 4),
    channels=st.sampled_from([2, 3, 16, 48, 80]),
    outputs=st.sampled_from([16, 32, 48, 96]),
    size=st.tuples(st.integers(1, 15), st.integers(1, 15)) | st.sampled_from([(33, 34), (5, 120)]),
    rate=st.sampled_from([0.01, 0.1]),
    wanted=st.sampled_from([(True, True), (True, False), (False, True)]),
)
def test_so_do_those_of_spikes(images, channels, outputs, size, rate, wanted):
    torch.manual_seed(images)
    x = (torch.rand(images, channels, *size) < rate).float()
    if channels <= 3:
        x = torch.randint_like(x, -1, 2)
    x[-1, :, -1, -1] = 1  # a pixel at which every channel fires
    check_against_torch(SpikeConv2d(channels, outputs).requires_grad_(wanted[1]), x, wanted[0])


def check_against_torch(layer, x, for_x=True):
    pairs = [
        (t, t.detach().double().requires_grad_()) for t in (x.requires_grad_(for_x), layer.weight)
    ]
    out, expected = layer(x), F.conv2d(*(exact for _, exact in pairs), padding=1)
    grad = torch.randn(out.shape)
    out.backward(grad)
    expected.backward(grad.double())
    gradients = [(ours.grad, exact.grad) for ours, exact in pairs if ours.requires_grad]
    for ours, theirs in [(out, expected), *gradients]:
        assert_close(ours.double(), theirs, rtol=0, atol=1e-5 * float(theirs.detach().abs().max()))
    return out


@pytest.mark.parametrize(
    ("channels", "spikes", "last", "module", "name"),
    [
        (32, 4, 1, spike_lists, "convolve"),
        (32, 5, 1, winograd, "convolve"),
        (32, 1, 0.25, winograd, "convolve"),
        (32, 1, -1, winograd, "convolve"),
        (32, 1, torch.nan, winograd, "convolve"),
        (3, 2, -1, spike_lists, "convolve_signs"),
        (3, 2, 2, few_channels, "sweep"),
        (3, 2, torch.nan, few_channels, "sweep"),
    ],
)
def test_the_input_chooses_the_kernel(monkeypatch, channels, spikes, last, module, name):
    """So many of every 16 channels fire, and the last value of all is `last`."""
    x = (torch.arange(channels) % 16 < spikes).float().view(1, -1, 1, 1).repeat(1, 1, 8, 8)
    x[0, -1, -1, -1] = last
    kernel, calls = getattr(module, name), []
    monkeypatch.setattr(module, name, lambda *args: calls.append(kernel(*args)))
    SpikeConv2d(channels, 32)(x)
    assert len(calls) == 1


def test_a_wrong_shape_never_reaches_the_kernels():
    with pytest.raises(RuntimeError, match="channels"):
        SpikeConv2d(32, 32)(torch.ones(2, 16, 4, 4))
