import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsys.data import Partition
from fedsys.data.partitions import IID, Balanced, Dirichlet, Unequal
from fedsys.errors import InputError

LABELS = np.repeat(np.arange(6), [6, 10, 20, 44, 60, 60])


@given(
    clients=st.integers(1, len(LABELS)),
    alpha=st.sampled_from([None, 1e-6, 0.01, 0.5, 100]),
    seed=st.integers(0, 99),
)
def test_every_image_goes_to_one_client_and_no_client_is_empty(clients, alpha, seed):
    partition = Dirichlet(clients=clients, alpha=alpha) if alpha else IID(clients=clients)
    shares = partition.shares(LABELS, seed)
    assert len(shares) == clients
    assert min(map(len, shares)) >= 1
    assert sorted(np.concatenate(shares)) == list(range(len(LABELS)))


@pytest.mark.parametrize("alpha", [0.1, 0.5, 10])
def test_dirichlet_proportions_have_the_distributions_variance(alpha):
    labels = np.repeat(np.arange(300), 400)
    shares = Dirichlet(clients=5, alpha=alpha).shares(labels, 0)
    proportions = np.array([np.bincount(labels[share], minlength=300) for share in shares]) / 400
    assert proportions.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.15)


def test_balanced_gives_three_of_each_class_and_shares_only_small_classes():
    shares = Balanced(clients=20).shares(LABELS, 0)
    for share in shares:
        assert list(np.bincount(LABELS[np.unique(share)])) == [3] * 6
    assert np.bincount(np.concatenate(shares))[LABELS >= 4].max() == 1


def test_unequal_volumes_rise_evenly():
    assert [len(share) for share in Unequal(clients=4).shares(LABELS, 0)] == [20, 40, 60, 80]


def test_the_cap_keeps_a_random_part_of_each_share():
    (share,) = Dirichlet(clients=1, max_samples=40).shares(LABELS, 0)
    assert len(share) == 40
    assert {3, 4, 5} <= set(LABELS[share])


def test_the_seed_fixes_the_shares():
    first, again, other = (IID().shares(LABELS, seed)[0] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_more_clients_than_images_is_refused():
    with pytest.raises(InputError, match=r"Lower partition\.clients"):
        Dirichlet(clients=201).shares(LABELS, 0)


def own(dealt):
    class Own(Partition):
        def deal(self, labels, rng):
            return dealt

    return Own(kind="own:Own", clients=2).shares(np.zeros(5, int), 0)


def test_a_users_own_partition_may_deal_plain_lists():
    assert [sorted(share) for share in own([[0, 4], range(1, 3)])] == [[0, 4], [1, 2]]
    assert [sorted(share) for share in own([[], [3, 1]])] == [[3], [1]]


@pytest.mark.parametrize(
    ("dealt", "cause"),
    [
        ([[0], [1], [2]], "3 shares for 2 clients"),
        ([[0], [5]], "client 1 the index 5"),
        ([[-1], [1]], "client 0 the index -1"),
        ([[0.5], [1]], "list of integers"),
        ([[True, False], [1]], "list of integers"),
        (None, "list of indices"),
        ([[], [1]], "too few"),
    ],
)
def test_what_it_deals_is_checked(dealt, cause):
    with pytest.raises(InputError, match=cause):
        own(dealt)


def test_a_balanced_partition_of_huge_numbers_is_refused_before_it_is_made():
    with pytest.raises(InputError, match=r"Lower partition\.per_class"):
        Balanced(clients=100_000, per_class=100_000).shares(np.arange(100_000) % 10, 0)
