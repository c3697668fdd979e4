import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from attacks import formulas
from fedsys.aggregation import MultiKrum, Screening
from fedsys.aggregation.screening import score_updates

HONEST = list(range(5, 20))
EXAMPLES = torch.ones(20)


def honest(count, signal, size=4000):
    """Some coordinates vary far more than others, as in a network."""
    return (signal + torch.randn(count, size)) * torch.linspace(0.1, 1, size) ** 3


def top(updates, kappa):
    least = updates.abs().topk(round(kappa * updates.shape[1])).values[:, -1:]
    return updates * (updates.abs() >= least)


@given(seed=st.integers(0, 10**6), count=st.sampled_from([9, 13, 21]))
def test_the_scores_equal_their_definitions(seed, count):
    def standardised(values):
        deviations = np.array(values) - np.median(values)
        return torch.tensor(deviations / np.median(abs(deviations)))

    def cosines(rows, i):
        return [float(F.cosine_similarity(rows[i], rows[j], 0)) for j in range(count) if j != i]

    updates = 0.3 + torch.randn(count, 40, generator=torch.Generator().manual_seed(seed)).double()
    strays = F.normalize(updates) - F.normalize(updates).mean(0)
    expected = [
        standardised(updates.norm(dim=1).log().tolist()).abs(),
        standardised([np.mean(sorted(cosines(strays, i))[-2:]) for i in range(count)]),
        standardised([-sum(sorted(cosines(updates, i))[:-2]) for i in range(count)]),
    ]
    assert_close(list(score_updates(updates, malicious=3)), expected)


@pytest.mark.parametrize("kappa", [0.1, 1])
@pytest.mark.parametrize(
    "forge",
    [
        lambda benign, kappa: formulas.alie(benign, 5),
        lambda benign, kappa: formulas.ipm(benign, 0.1),
        lambda benign, kappa: formulas.minmax(benign),
        lambda benign, kappa: formulas.minsum(benign),
        formulas.adaptive_minmax,
    ],
    ids=["alie", "ipm", "minmax", "minsum", "adaptive"],
)
def test_it_drops_the_colluders_that_krum_keeps(forge, kappa):
    benign = honest(15, 0.2 * torch.randn(4000))
    updates = top(torch.cat([forge(benign, kappa).expand(5, -1), benign]), kappa)
    assert MultiKrum()(updates, EXAMPLES).selected != HONEST
    result = Screening()(updates, EXAMPLES)
    assert result.selected == HONEST
    assert_close(result.step, updates[5:].mean(0))


def test_colluders_need_not_be_identical_or_of_one_group():
    benign = honest(15, 0.2 * torch.randn(4000))
    forged = [formulas.minmax(benign)] * 3 + [formulas.minmax(benign, "sign")] * 2
    updates = top(torch.cat([torch.stack(forged) + 0.5 * honest(5, 0), benign]), 0.1)
    assert Screening()(updates, EXAMPLES).selected == HONEST


def test_the_records_find_opposition_that_no_single_round_shows():
    records, alone, recorded = None, [], []
    for _ in range(60):
        updates = honest(20, 0.1 * torch.randn(4000))
        updates[:5] *= -1
        alone.append(Screening()(top(updates, 0.1), EXAMPLES).selected)
        _, selected, records = Screening()(top(updates, 0.1), EXAMPLES, records=records)
        recorded.append(selected)
    assert alone[-20:].count(HONEST) <= 2
    assert recorded[-20:].count(HONEST) >= 16


def test_the_records_find_a_group_that_the_honest_clients_have_come_to_balance():
    """As under flipped labels: the mean is near zero, so nobody points against it."""
    records, kept = None, []
    for _ in range(60):
        pull = 0.1 * torch.randn(4000)
        updates = torch.cat([honest(5, 3 * pull), honest(15, -pull)])
        _, selected, records = Screening()(top(updates, 0.1), EXAMPLES, records=records)
        kept.append(selected)
    assert kept[-20:].count(HONEST) >= 18


def test_a_good_record_does_not_excuse_an_odd_update():
    updates, records = honest(20, 0.2), torch.zeros(20).double()
    updates[:5] *= 10
    records[:5] = -1e6
    assert Screening()(updates, EXAMPLES, records=records).selected == HONEST


def test_an_empty_update_spoils_no_record():
    updates = honest(20, 0.2)
    updates[0] = 0
    result = Screening()(updates, EXAMPLES)
    assert 0 not in result.selected
    assert result.records.abs().max() <= Screening().tolerance
