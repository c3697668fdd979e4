from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsys.round.delay import DeviceProfile
from strategies.budgets import (
    Budget,
    Work,
    cluster_shares,
    k_medoids,
    plan_by_clusters,
    plan_for_deadline,
)


@given(volumes=st.lists(st.integers(1, 60), min_size=1, max_size=9), clusters=st.integers(1, 5))
def test_k_medoids_equals_brute_force(volumes, clusters):
    volumes = np.array(volumes)
    labels = k_medoids(volumes, clusters)
    groups = [volumes[labels == label] for label in np.unique(labels)]
    cost = sum(((group[:, None] - group) ** 2).sum(0).min() for group in groups)
    choices = combinations(volumes, min(clusters, len(volumes)))
    assert len(groups) <= clusters
    assert cost == min(((volumes[:, None] - medoids) ** 2).min(1).sum() for medoids in choices)


@pytest.mark.parametrize(
    ("volumes", "clusters", "shares"),
    [
        ([100, 10, 90, 20, 50], 3, [0.95, 0.15, 0.95, 0.15, 0.5]),
        ([7], 3, [1]),
        ([5, 5, 5], 2, [1, 1, 1]),
        ([10, 40], 9, [0.25, 1]),
    ],
)
def test_a_share_is_the_clusters_mean_over_the_largest_volume(volumes, clusters, shares):
    assert cluster_shares(volumes, clusters) == pytest.approx(shares)


DEVICE = DeviceProfile(bits_up_per_second=8000, bits_down_per_second=80_000, forward_seconds=0.01)


def work(share):
    return Work(1000, 1000 * share, samples=100, share=share, fisher_samples=5)


@given(deadline=st.floats(1.35, 4.09))
def test_a_budget_is_the_most_that_meets_the_deadline(deadline):
    budget = plan_for_deadline(DEVICE, work, deadline, least_share=0.25)

    def delay(share, samples):
        return work(share)._replace(samples=samples).seconds_on(DEVICE)

    assert delay(budget.share, budget.samples) <= deadline + 1e-9
    assert delay(1, budget.first_samples) <= deadline + 1e-9
    assert delay(1, budget.first_samples + 1) > deadline - 1e-9
    assert delay(budget.share + 0.01, 100) > deadline - 1e-9
    assert budget.samples >= 99 or budget.share == 0.25


def test_a_fast_device_is_left_alone_and_a_hopeless_one_found_out():
    assert plan_for_deadline(DEVICE, work, 4.11, 0.25) == Budget()
    assert plan_for_deadline(DEVICE, work, 0.5, 0.25) is None


def test_one_huge_claim_does_not_freeze_everyone_else():
    assert plan_by_clusters({0: 50, 1: 50, 2: 10**9}, 3, 4)[0].share == 0.1
    assert plan_by_clusters({0: 99, 1: 100}, 3, 4)[0] == Budget()  # a mask would cost more than 1%
