import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as theirs

from fedsys.evaluation.metrics import list_doubts
from fedsys.tasks.classification import count_confusion, score_confusion


@given(classes=st.integers(2, 6), count=st.integers(1, 40), seed=st.integers(0, 999))
def test_metrics_equal_scikit_learns(classes, count, seed):
    labels, predictions = np.random.default_rng(seed).integers(classes, size=(2, count))
    ours = score_confusion(count_confusion(labels, predictions, classes))
    counted = [1] if classes == 2 else np.unique(labels)
    options = {"labels": counted, "average": "macro", "zero_division": 0}
    expected = theirs.precision_recall_fscore_support(labels, predictions, **options)[:3]
    assert (ours["precision"], ours["recall"], ours["f1"]) == pytest.approx(expected)
    rest = [theirs.recall_score(labels != c, predictions != c, zero_division=0) for c in counted]
    assert ours["specificity"] == pytest.approx(np.mean(rest))
    assert ours["accuracy"] == theirs.accuracy_score(labels, predictions)
    confusion = theirs.confusion_matrix(labels, predictions, labels=range(classes))
    assert ours["confusion"] == confusion.tolist()


@pytest.mark.parametrize(
    ("metrics", "doubt"),
    [
        ({"confusion": [[0, 3], [0, 2]]}, "takes every sample for the class b"),
        ({"confusion": [[3, 0], [2, 0]]}, "takes every sample for the class a"),
        ({"confusion": [[20, 1], [23, 2]]}, "no better than a guess"),
        ({"confusion": [[20, 1], [23, 2]], "epsilon": 3}, "Privacy's noise"),
        ({"confusion": [[9, 1], [1, 9]], "recall": 0.9, "alarm_recall": 0.1}, "90% to 10%"),
        ({"confusion": [[950, 40], [1, 9]]}, ""),  # a rare alarm, caught at the cost of accuracy
        ({"confusion": [[1, 2], [0, 2]]}, ""),
        ({"confusion": [[3, 0], [0, 0]]}, ""),
    ],
)
def test_a_useless_classifier_is_doubted(metrics, doubt):
    said = "".join(list_doubts(metrics, "ab"))
    assert doubt in said and bool(said) == bool(doubt)
