"""BNTTLIF, fused and plain, against SpikingJelly's own BNTT and LIF taken step by step."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import cases, check_against_reference, every_option
from torch.testing import assert_close

from fedsys.spiking import BNTTLIF, NormLIF
from fedsys.spiking.block import sum_spikes
from fedsys.spiking.kernels import fused


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("training", [True, False])
@given(case=cases())
def test_fused_block_matches_spikingjelly(case, training, dtype):
    check_against_reference(case, training, dtype=dtype)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@given(case=cases(), training=st.booleans())
def test_plain_block_matches_spikingjelly(case, training, device):
    check_against_reference(case, training, device, fused=False)


@pytest.mark.parametrize("path", ["fused", "spikingjelly", "torch"])
def test_every_combination_of_options_matches_spikingjelly(monkeypatch, path):
    monkeypatch.setattr(NormLIF, "path", path)
    for case in every_option():
        check_against_reference(case, training=True)


def test_fused_is_the_default_and_float64_falls_back(monkeypatch):
    calls, moments = [], fused.moments
    monkeypatch.setattr(fused, "moments", lambda *args: calls.append(1) or moments(*args))
    x = torch.randn(8, 3, 4, 4)
    spikes = BNTTLIF(3, 2)(x)
    assert len(calls) == 1
    assert torch.equal(BNTTLIF(3, 2).double()(x.double()), spikes.double())
    assert len(calls) == 1


@pytest.mark.parametrize("use_fused", [True, False])
def test_no_membrane_state_outlives_a_call(use_fused):
    block, x = BNTTLIF(4, 5, fused=use_fused).eval(), torch.rand(15, 4)
    first = block(x)
    assert first.any()
    assert torch.equal(block(x), first)


@pytest.mark.parametrize("use_fused", [True, False])
def test_one_sample_is_normalised_by_the_running_statistics(use_fused):
    block, x = BNTTLIF(4, 3, fused=use_fused), torch.randn(3, 4) + 1
    assert torch.equal(block.train()(x), block.eval()(x))
    assert torch.equal(block.running_var, torch.ones(3, 4))


@pytest.mark.parametrize("use_fused", [True, False])
def test_one_channels_last_image_gets_the_gradient_of_any_other(use_fused):
    x, grad = torch.randn(2, 2, 4, 4, 3).movedim(-1, 2)
    gradients = [
        torch.autograd.grad(BNTTLIF(3, 2, fused=use_fused)(own.requires_grad_()), own, grad)
        for own in (x.contiguous(), x.clone())
    ]
    assert_close(*gradients)


@pytest.mark.parametrize("pool", [None, "avg", "max"])
@pytest.mark.parametrize("shape", [(32, 4, 6), (32, 3, 5), (5, 4, 4)])
@pytest.mark.parametrize("slope", [0, 1])
def test_the_sum_of_the_spikes_has_the_value_and_gradient_of_torchs(pool, shape, slope):
    x, block = torch.randn(6, *shape), NormLIF(shape[0], 2)

    def results(block, x, add_up):
        spikes = block(x.requires_grad_(), pool)
        total = add_up(spikes)
        loss = 0.3 * total + spikes[:, ::2].sum() if slope else total
        return [t.float() for t in (total, *torch.autograd.grad(loss, [x, *block.parameters()]))]

    ours = results(block, x, sum_spikes)
    assert_close(ours, results(block.double(), x.double(), torch.sum), atol=1e-4, rtol=1e-4)


def test_torch_sees_that_the_statistics_have_moved():
    block = NormLIF(16, 2)
    before = block.running_var._version
    block(torch.randn(4, 16))
    assert block.running_var._version > before


@pytest.mark.filterwarnings("error")
def test_overflow_is_as_silent_as_in_torch():
    block = NormLIF(16, 2)
    block.weight.data.fill_(1e38)
    block.running_mean.fill_(torch.inf)
    block(1e-3 * torch.randn(4, 16, 2, 2)).sum().backward()


def test_variance_survives_a_large_mean():
    x = 1000 + 0.01 * torch.randn(64, fused.LANES, 4, 4)
    x = x.contiguous(memory_format=torch.channels_last)
    assert_close(
        torch.from_numpy(fused.moments(x, 1)[1][0]).double(),
        x.double().var((0, 2, 3), correction=0),
        rtol=1e-3,
        atol=0,
    )


def test_a_wrong_shape_never_reaches_the_kernels():
    with pytest.raises(ValueError, match="Expected"):
        BNTTLIF(4, 3)(torch.randn(6, 5))
    with pytest.raises(ValueError, match="Expected a multiple"):
        fused.moments(torch.randn(4, 2, 4, 4), 1)
