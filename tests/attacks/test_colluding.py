import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import attacks
from attacks.formulas import alie_z
from fedsys.updates.bits import largest


@st.composite
def benign_updates(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10**6)))
    count, size = draw(st.integers(2, 12)), draw(st.integers(20, 60))
    scale = draw(st.sampled_from([1e-6, 1.0, 1e3]))
    return scale * (torch.randn(count, size, generator=generator) + 0.5)


DIRECTIONS = {
    "std": lambda u: u.std(0),
    "unit": lambda u: u.mean(0) / u.mean(0).norm(),
    "sign": lambda u: u.mean(0).sign(),
}


def distances(a, b):
    return (a.double()[:, None] - b.double()).norm(dim=2)


def searched(benign, direction, total):
    """μ - γp, with γ by bisection on the constraint as the attack's authors state it."""
    u = benign.double()
    bound, push = total(distances(u, u)).max(), DIRECTIONS[direction](u)
    low, high = 0.0, 1e9
    for _ in range(90):
        gamma = (low + high) / 2
        fits = total(distances((u.mean(0) - gamma * push)[None], u)) <= bound
        low, high = (gamma, high) if fits else (low, gamma)
    return (u.mean(0) - low * push).float()


def assert_near(actual, expected):
    assert (actual - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize(("malicious", "z"), [(5, 0.253), (6, 0.366), (7, 0.502), (8, 0.674)])
def test_alie_for_twenty_clients(malicious, z):
    assert alie_z(20, malicious) == pytest.approx(z, abs=5e-4)
    benign = torch.randn(20 - malicious, 30)
    expected = benign.mean(0) + z * benign.std(0)
    assert_close(attacks.alie(benign, malicious), expected, atol=1e-3, rtol=0)


@given(benign=st.integers(2, 60), malicious=st.integers(0, 60))
def test_z_stays_between_0_and_3(benign, malicious):
    assert 0 <= alie_z(benign + malicious, malicious) <= 3


def test_ipm():
    assert_close(attacks.ipm(torch.tensor([[1.0, 2], [3, -4]]), 0.5), torch.tensor([-1, 0.5]))


@given(benign=benign_updates(), direction=st.sampled_from(list(DIRECTIONS)))
def test_minmax_sits_on_its_bound_and_equals_a_search(benign, direction):
    forged = attacks.minmax(benign, direction)
    bound = float(distances(benign, benign).max())
    assert float(distances(forged[None], benign).max()) == pytest.approx(bound, rel=1e-5)
    assert_near(forged, searched(benign, direction, lambda d: d.amax(1)))


@given(benign=benign_updates(), direction=st.sampled_from(list(DIRECTIONS)))
def test_minsum_equals_a_search(benign, direction):
    expected = searched(benign, direction, lambda d: d.square().sum(1))
    assert_near(attacks.minsum(benign, direction), expected)


def top(update, kappa):
    kept = update.abs().topk(round(kappa * len(update))).indices
    return torch.zeros_like(update).index_copy(0, kept, update[kept])


@pytest.mark.parametrize("seed", range(5))
def test_adaptive_minmax_passes_top_k_whole_and_moves_the_mean_further(seed):
    torch.manual_seed(seed)
    benign = torch.randn(15, 2000) * torch.rand(2000)
    sent = torch.stack([top(update, 0.1) for update in benign])
    forged = attacks.adaptive_minmax(benign, 0.1)
    assert np.array_equal(largest(forged, 0.1), forged.nonzero()[:, 0])
    bound = float(distances(sent, sent).max())
    assert float(distances(forged[None], sent).max()) == pytest.approx(bound, rel=1e-5)
    unaware = top(attacks.minmax(sent), 0.1)
    assert (forged - sent.mean(0)).norm() > 1.1 * (unaware - sent.mean(0)).norm()


@pytest.mark.parametrize("spread", [0.1, 0.3, 1])
def test_adaptive_minmax_keeps_its_bound_where_the_clients_agree(spread):
    benign = torch.randn(5000) + spread * torch.randn(15, 5000)
    sent = torch.stack([top(update, 0.1) for update in benign])
    reach = distances(attacks.adaptive_minmax(benign, 0.1)[None], sent).max()
    assert float(reach) == pytest.approx(float(distances(sent, sent).max()), rel=1e-4)


@given(benign=benign_updates())
def test_adaptive_minmax_with_no_compression_is_minmax(benign):
    assert_near(attacks.adaptive_minmax(benign, 1.0), attacks.minmax(benign))


COLLUDING = [
    lambda benign: attacks.alie(benign, 2),
    lambda benign: attacks.ipm(benign, 1.0),
    attacks.minmax,
    attacks.minsum,
    lambda benign: attacks.adaptive_minmax(benign, 0.5),
]


@pytest.mark.parametrize("attack", COLLUDING)
def test_under_two_benign_updates_give_zero_and_equal_ones_no_nan(attack):
    for count in (0, 1):
        assert torch.equal(attack(torch.ones(count, 6)), torch.zeros(6))
    assert attack(torch.ones(4, 6)).isfinite().all()


@pytest.mark.parametrize("kappa", [0.2, 1])
def test_adaptive_minmax_sends_the_mean_where_all_agree(kappa):
    benign = torch.randn(7, 100)
    benign[:, :3] = torch.tensor([2.7, -3.1, 2.9])
    assert_close(attacks.adaptive_minmax(benign, kappa)[:3], benign[0, :3])
