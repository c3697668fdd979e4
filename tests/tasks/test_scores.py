"""Each task's scores, against scikit-learn's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from fedsys.errors import Rejected
from fedsys.tasks import Classification, Multilabel, Regression, Segmentation
from fedsys.tasks.base import add_tallies, read_tally, write_tally


def draw(task, seed=0, count=120):
    """Outputs that are right more often than not, and their targets."""
    rng = torch.Generator().manual_seed(seed)
    shape = (count, 3, 5, 5) if isinstance(task, Segmentation) else (count, 3)
    outputs = torch.randn(shape, generator=rng)
    truth = outputs + torch.randn(shape, generator=rng)
    targets = {"labels": (truth > 0.5).float(), "numbers": 100 + truth}
    return outputs + 100 * (task.targets == "numbers"), targets.get(task.targets, truth.argmax(1))


TASKS = [Classification(), Multilabel(), Regression(), Segmentation()]


def test_regression():
    outputs, targets = draw(Regression())
    scores = Regression().judge(outputs, targets)
    assert scores["r2"] == pytest.approx(metrics.r2_score(targets, outputs), 1e-5)
    assert scores["loss"] == pytest.approx(metrics.mean_squared_error(targets, outputs), 1e-5)
    for name in ("mean_absolute_error", "root_mean_squared_error"):
        assert scores[name] == pytest.approx(getattr(metrics, name)(targets, outputs), 1e-5)


def test_targets_that_never_vary_have_no_r2():
    assert Regression().judge(torch.rand(7, 1), torch.full((7, 1), 0.1))["r2"] is None


def test_several_labels():
    outputs, targets = draw(Multilabel())
    expected = metrics.average_precision_score(targets, outputs)
    scores = Multilabel().judge(outputs, targets)
    assert scores["mean_average_precision"] == pytest.approx(expected)
    assert scores["f1"] == pytest.approx(metrics.f1_score(targets, outputs > 0, average="micro"))
    assert scores["exact_match"] == pytest.approx(metrics.accuracy_score(targets, outputs > 0))
    from_sums = Multilabel().report(Multilabel().add_up(outputs, targets))
    assert from_sums["mean_average_precision"] == pytest.approx(expected, abs=0.01)


def test_segmentation_leaves_out_the_background():
    outputs, masks = draw(Segmentation())
    each = metrics.jaccard_score(masks.flatten(), outputs.argmax(1).flatten(), average=None)
    scores = Segmentation().judge(outputs, masks)
    assert [scores[f"iou/{label}"] for label in range(3)] == pytest.approx(each)
    assert scores["iou"] == pytest.approx(np.mean(each[1:]))


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
@given(seed=st.integers(0, 999), cut=st.integers(1, 119))
def test_the_sums_of_two_devices_give_the_score_of_all_samples(task, seed, cut):
    outputs, targets = draw(task, seed)
    parts = [task.add_up(outputs[own], targets[own]) for own in (slice(cut), slice(cut, None))]
    sent = [read_tally("test/", write_tally("test/", part), task, 3) for part in parts]
    pooled, whole = task.report(add_tallies(sent)), task.report(task.add_up(outputs, targets))
    for name in (task.headline, "loss"):
        assert pooled[name] == pytest.approx(whole[name], 1e-5)


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
@pytest.mark.parametrize("spoil", [lambda v: [float("nan")] * len(v), lambda v: v[1:], str])
def test_sums_that_are_spoilt_are_rejected(task, spoil):
    sent = write_tally("", task.add_up(*draw(task)))
    for name in (name for name in sent if not name.endswith("/shape")):
        with pytest.raises(Rejected):
            read_tally("", sent | {name: spoil(sent[name])}, task, 3)
