"""The accountant, against Microsoft's prv_accountant and against the Gaussian's exact curve."""

import logging
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest, norm
from second_opinion import bound_from_below

from fedsys.errors import InputError
from fedsys.parts.randomness import SECRET, seed_globals
from fedsys.privacy.account import Account, Release, add_up, find_noise


@pytest.mark.parametrize(
    ("epsilon", "rate", "steps"), [(2, 0.2, 100), (8, 0.1, 300), (0.5, 0.02, 500)]
)
def test_the_noise_suffices_by_a_second_accountant_and_wastes_little(epsilon, rate, steps):
    noise = find_noise(epsilon, 1e-5, rate, steps)
    assert 0.85 * epsilon < bound_from_below(rate, noise, steps, 1e-5) <= epsilon


@given(st.floats(0.1, 20), st.integers(1, 1000), st.sampled_from([1e-3, 1e-5, 1e-9]))
def test_with_no_sampling_it_keeps_to_the_gaussian_mechanisms_exact_delta(epsilon, steps, delta):
    mu = math.sqrt(steps) / find_noise(epsilon, delta, 1.0, steps)
    # Balle and Wang, arXiv 1805.06530, Theorem 8
    exact = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert exact <= delta


def test_releases_add_up_alike_in_one_account_and_in_several(tmp_path):
    first, second = Release(0.1, 2.0, 30), Release(1.0, 9.0, 2)
    empty = Account(level="sample", counting=0.25)
    whole = empty.add(first).add(second).add(first)
    apart = [empty.add(first._replace(count=60)), Account(level="sample").add(second)]
    assert whole.measure(1e-5) == pytest.approx(add_up(apart, 1e-5))
    assert whole.measure(1e-5) > apart[0].measure(1e-5) > empty.measure(1e-5) == 0.25
    whole.save(path := tmp_path / "account.json")
    assert Account.read(path) == whole
    path.write_text(path.read_text()[:-9])
    with pytest.raises(InputError, match="damaged"):
        Account.read(path)


def test_a_budget_that_no_noise_can_keep_is_refused():
    with pytest.raises(InputError, match=r"Raise privacy\.epsilon"):
        find_noise(0.05, 1e-15, 1.0, 10**9)


def test_the_accountant_leaves_the_root_logger_alone():
    before = list(logging.root.handlers)
    find_noise(1, 1e-5, 1.0, 1)
    assert logging.root.handlers == before


def test_secret_draws_are_normal_and_no_seed_repeats_them():
    draws = []
    for _ in range(2):
        with seed_globals(1):
            draws.append(SECRET.normal(100_000))
    assert (draws[0] != draws[1]).all()
    assert kstest(draws[0], "norm").pvalue > 1e-9
