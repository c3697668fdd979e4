"""Five clients beside a central linear model, on scikit-learn's breast cancer and diabetes data.

python benchmarks/tables.py [--validation] [PRESET] [KEY=VALUE]...

Both learn from the same rows. With --validation the test rows are dropped, and each seed holds out
another fifth of the rest.
"""

import logging
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedsys
from fedsys.data.table import Table
from fedsys.system.terminal import log

SEEDS = 5
CASES = {
    "classification": (load_breast_cancer, {}, "classes", "accuracy"),
    "regression": (load_diabetes, {"scaled": False}, "numbers", "r2"),
}


def save(path, x, y):
    header = ",".join([*(f"x{place}" for place in range(x.shape[1])), "target"])
    np.savetxt(path, np.column_stack([x, y]), "%.9g", ",", header=header, comments="")


def score_linear(dataset):
    """Its penalty is chosen by cross-validation on the training rows."""
    model = RidgeCV(np.logspace(-2, 3, 11))
    if dataset.targets == "classes":
        model = LogisticRegressionCV(max_iter=1000)
    train, test = ((own.pixels, own.labels.ravel()) for own in (dataset.train, dataset.test))
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return make_pipeline(StandardScaler(), model).fit(*train).score(*test)


def compare(task, seed, preset, words, validation):
    load, options, targets, headline = CASES[task]
    with TemporaryDirectory() as folder:
        path = Path(folder, "rows.csv")
        save(path, *load(return_X_y=True, **options))
        table = Table(path=path, target="target")
        if validation:
            rows = table.load(0, targets=targets).train
            rows = rows[np.random.default_rng(seed).permutation(len(rows))]
            save(path, rows.pixels, rows.labels)
        settings = ["data.name=table", f"data.path={path}", "data.target=target", "workers=1"]
        settings += [f"task.name={task}", f"seed={seed}", "partition.clients=5", "eval.every=1000"]
        result = fedsys.run(preset, settings + words, out=Path(folder, "run"), engine="inprocess")
        return result.metrics[headline], score_linear(table.load(0, targets=targets))


if __name__ == "__main__":
    log.setLevel(logging.ERROR)
    words = [word for word in sys.argv[1:] if "=" in word]
    preset = next((word for word in sys.argv[1:] if word[0] != "-" and "=" not in word), "table")
    for task, (*_, headline) in CASES.items():
        scores = [compare(task, n, preset, words, "--validation" in sys.argv) for n in range(SEEDS)]
        ours, linear = np.array(scores).T
        print(
            f"{headline}: {ours.mean():.3f} ({ours.min():.3f} to {ours.max():.3f}), linear "
            f"{linear.mean():.3f}, worst difference {(ours - linear).min():+.3f}"
        )
