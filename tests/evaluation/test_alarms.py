import numpy as np
import pytest
import torch
from federation import ask
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from fedsys.runtime.messages import metrics_message
from fedsys.runtime.nodes.device_scores import pool_scores
from fedsys.tasks import alarms
from fedsys.tasks.base import write_tally
from fedsys.tasks.classification import Classification
from strategies import FedAvgSNN


def scored(seed, count=400, digits=1):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    return (rng.normal(size=count) + 2 * labels).round(digits), labels


@given(seed=st.integers(0, 99), digits=st.integers(0, 3))
def test_the_ranking_is_scikit_learns_also_with_ties(seed, digits):
    scores, labels = scored(seed, digits=digits)
    false_alarms, recall, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert alarms.ranking(scores, labels) == pytest.approx(
        {
            "roc_auc": roc_auc_score(labels, scores),
            "recall_at_1pct_false_alarms": recall[false_alarms <= 0.01].max(),
        }
    )


def test_devices_histograms_give_nearly_the_same():
    scores, labels = scored(0, count=4000, digits=6)
    counts = sum(alarms.histogram(scores[part::3], labels[part::3]) for part in range(3))
    assert alarms.from_counts(counts) == pytest.approx(alarms.ranking(scores, labels), abs=0.02)


@given(seed=st.integers(0, 99), allowed=st.sampled_from([0, 0.01, 0.1, 1]))
def test_no_threshold_catches_more_or_errs_less_than_the_chosen_one(seed, allowed):
    scores, labels = scored(seed)
    ours = alarms.at_threshold(scores, labels, alarms.choose_threshold(scores, labels, allowed))
    others = [alarms.at_threshold(scores, labels, score) for score in np.unique(scores)]
    best = max(
        (o["alarm_recall"], -o["false_alarms"]) for o in others if o["false_alarms"] <= allowed
    )
    assert (ours["alarm_recall"], -ours["false_alarms"]) == best


@given(seed=st.integers(0, 99), allowed=st.sampled_from([0, 0.01, 0.1, 1]))
def test_a_threshold_from_a_histogram_is_the_best_edge_and_its_rates_are_exact(seed, allowed):
    scores, labels = scored(seed, digits=6)
    counts = alarms.histogram(scores, labels)
    edge = alarms.choose_edge(counts, allowed)
    ours = alarms.at_edge(counts, edge)
    assert ours == alarms.at_threshold(scores, labels, edge)
    others = [alarms.at_threshold(scores, labels, other) for other in alarms.EDGES]
    best = max(other["alarm_recall"] for other in others if other["false_alarms"] <= allowed)
    assert ours["alarm_recall"] == best and ours["false_alarms"] <= allowed


def test_one_class_alone_has_no_curve_and_no_threshold():
    scores, labels = np.arange(4.0), np.ones(4, int)
    assert alarms.ranking(scores, labels) == {}
    assert alarms.choose_threshold(scores, labels, 0.01) is None


def test_no_threshold_is_chosen_that_would_silence_every_alarm():
    assert alarms.choose_threshold(np.array([-3.0, 2, 3, 9]), np.array([0, 1, 1, 0]), 0.01) is None


def test_the_server_ranks_what_devices_count_and_drops_counts_that_do_not_add_up():
    scores, labels = scored(0, digits=6)
    outputs = torch.tensor(np.stack([0 * scores, scores], 1))
    tally = Classification().add_up(outputs, torch.tensor(labels))
    counts = tally["histogram"]
    asked, _ = ask(FedAvgSNN(), [2, 3])
    answers = {
        client: metrics_message(write_tally("test/", tally | {"histogram": own}), to=asked)
        for client, own in enumerate([counts, 2 * counts.flip(0), counts[:0]])
    }
    metrics = pool_scores(answers, Classification(), 2, 0.01)
    assert metrics["scored_by"] == 1
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(labels, scores), abs=0.002)
