import pytest
import torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fedsys import aggregation
from fedsys.aggregation import AGGREGATORS, Krum, Mean, MultiKrum
from fedsys.aggregation.geometry import measure_lengths
from fedsys.errors import InputError


@st.composite
def matrices(draw):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10**6)))
    count, size = draw(st.integers(5, 21)), draw(st.sampled_from([2, 33, 17000]))
    return torch.randn(count, size, generator=generator) * torch.rand(count, 1, generator=generator)


def flowers(strategy, updates):
    def reply(update):
        arrays, metrics = ArrayRecord({"w": Array(update)}), MetricRecord({"num-examples": 1})
        question = Message(RecordDict(), 2, "train")
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=question)

    arrays, _ = strategy.aggregate_train(1, [reply(update) for update in updates])
    return torch.from_numpy(arrays["w"].numpy())


@given(updates=matrices())
def test_rules_equal_flowers_strategies(updates):
    count, f = len(updates), len(updates) // 4
    for ours, theirs in [
        (aggregation.mean(updates), flower.FedAvg()),
        (aggregation.median(updates), flower.FedMedian()),
        (aggregation.trimmed_mean(updates, f), flower.FedTrimmedAvg(beta=0.25)),
        (aggregation.krum(updates, f), flower.Krum(num_malicious_nodes=f)),
        (
            aggregation.multi_krum(updates, f),
            flower.MultiKrum(num_malicious_nodes=f, num_nodes_to_select=count - f),
        ),
    ]:
        assert_close(ours, flowers(theirs, updates))


@given(updates=matrices())
def test_no_nearby_point_beats_the_geometric_median(updates):
    def cost(point):
        return (updates.double() - point).norm(dim=1).sum()

    point = aggregation.geometric_median(updates).double()
    rivals = [point + step * (update - point) for update in updates for step in (-0.01, 0.01, 1)]
    assert all(cost(point) <= cost(rival) * (1 + 1e-5) for rival in rivals)


@given(updates=matrices(), radius=st.sampled_from([None, 0.5, 1000.0]))
def test_centered_clipping_equals_its_definition(updates, radius):
    centre = v = updates[0] / 2
    for _ in range(3):
        lengths = (updates - v).norm(dim=1, keepdim=True)
        v = v + ((updates - v) * ((radius or lengths.median()) / lengths).clamp(max=1)).mean(0)
    assert_close(aggregation.centered_clipping(updates, centre, radius), v, atol=1e-4, rtol=1e-4)


def test_an_attacker_on_the_mean_cannot_hold_the_geometric_median():
    updates = 0.01 * torch.randn(20, 4)
    updates[0], updates[1] = 1e12, 19e12
    assert aggregation.geometric_median(updates).abs().max() < 0.1


def test_the_trimmed_mean_of_three_still_trims():
    assert aggregation.TrimmedMean()(torch.tensor([[0.0], [1], [9e9]]), torch.ones(3)).step == 1


def test_clipping_and_mixing():
    updates = torch.tensor([[3.0, 4], [0, 1], [0, 2], [0, 0], [60, 80]])
    clipped = torch.tensor([[1.2, 1.6], [0, 1], [0, 2], [0, 0], [1.2, 1.6]])
    assert_close(aggregation.clip_norms(updates), clipped)
    mixed = torch.tensor([[1, 7 / 3], [0, 1], [0, 1], [0, 1], [21, 86 / 3]])
    assert_close(aggregation.mix_neighbours(updates, malicious=2), mixed)


BLIND = [kind for kind in AGGREGATORS if not kind.needs_samples]
ROBUST = [kind(before=before) for kind in BLIND for before in ("none", "clip", "nnm")][1:]
# LASA's sparsity would set values to zero, whoever attacks.
ROBUST = [
    rule.model_copy(update={"sparsity": 0}) if rule.name == "lasa" else rule for rule in ROBUST
]


@pytest.mark.parametrize("aggregator", ROBUST, ids=lambda a: f"{a.before}+{a.name}")
@pytest.mark.parametrize("size", [1e3, 3e38])
def test_a_quarter_of_outliers_cannot_drag_a_robust_rule(aggregator, size):
    updates, examples = 1 + 0.1 * torch.randn(12, 50), torch.ones(12)
    updates[:3], examples[:3] = size, 1e9
    step = aggregator(updates, examples).step
    if (aggregator.before, aggregator.name) == ("nnm", "mean"):
        # The outliers' own neighbourhoods hold outliers: mixing damps them, by 3, and no more.
        assert step.max() < size / 10
    else:
        assert_close(step, torch.ones(50), atol=0.5, rtol=0)
    statistics = aggregator.statistics(updates.double(), examples)
    assert_close(statistics, torch.ones(50).double(), atol=0.5, rtol=0)


@pytest.mark.parametrize("aggregator", ROBUST, ids=lambda a: f"{a.before}+{a.name}")
@pytest.mark.parametrize("count", [1, 2, 4])
def test_every_rule_goes_on_with_few_and_equal_updates(aggregator, count):
    assert_close(aggregator(torch.ones(count, 3), torch.ones(count)).step, torch.ones(3))


def test_the_mean_can_divide_by_the_senders():
    updates, examples = torch.tensor([[2.0, 0, 0], [4, 6, 0]]), torch.tensor([1.0, 3])
    assert Mean()(updates, examples).step.tolist() == [3.5, 4.5, 0]
    assert Mean(weights="equal")(updates, examples).step.tolist() == [3, 3, 0]
    assert Mean(weights="equal", divisor="senders")(updates, examples).step.tolist() == [3, 6, 0]


def test_selecting_rules_say_whom_they_kept():
    updates = torch.tensor([[50.0], [0], [1], [2], [-60], [3], [7], [2.1]])
    assert Krum()(updates, torch.ones(8)).selected == [3]
    assert MultiKrum()(updates, torch.ones(8)).selected == [1, 2, 3, 5, 6, 7]


def test_krum_refuses_too_few_clients_for_its_f():
    Krum().check(5)
    with pytest.raises(InputError, match=r"2f \+ 3 = 5"):
        Krum().check(4)


@pytest.mark.parametrize("size", [3, 40_000])
def test_lengths_count_every_slice_and_do_not_overflow(size):
    updates = 1e30 * torch.randn(4, size, generator=torch.Generator().manual_seed(0))
    assert_close(measure_lengths(updates), updates.double().square().sum(1).sqrt())
