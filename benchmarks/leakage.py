"""Do spiking networks leak less than their twins, and does Top-κ help?

    python benchmarks/leakage.py [KEY=VALUE ...]

It audits the quickstart with no privacy, and prints the mean and standard deviation over seeds.
"""

import json
import logging
import sys
from statistics import mean, stdev
from tempfile import TemporaryDirectory

import fedsys
from fedsys.system.terminal import format_table

SEEDS = 3
COMMON = ["model.width=0.5", "eval.every=100"]
SPIKING, TWIN = ["encoder.name=direct", "model.steps=4"], ["model.name=cnn"]
TOP = ["strategy.name=topk", "strategy.kappa=0.1"]
CASES = {"SNN": SPIKING, "SNN, Top-0.1": SPIKING + TOP, "CNN": TWIN, "CNN, Top-0.1": TWIN + TOP}
FIGURES = ["accuracy", "epsilon_lower_bound", "membership_auc", "class_shares_correlation"]
FIGURES += ["labels_read", "rebuilt_correlation", "rebuilt_correlation_with_others"]


def audit(words):
    with TemporaryDirectory() as out:
        folder = fedsys.audit("quickstart", [*COMMON, *words, *sys.argv[1:]], privacy=True, out=out)
        return json.loads((folder / "privacy.json").read_text())


def main():
    logging.getLogger("fedsys").setLevel(logging.ERROR)
    rows = [["", *FIGURES]]
    for title, words in CASES.items():
        found = [audit([*words, f"seed={seed}"]) for seed in range(SEEDS)]
        columns = ([own[name] for own in found] for name in FIGURES)
        rows.append([title, *(f"{mean(own):.3f} ± {stdev(own):.3f}" for own in columns)])
    print(format_table(rows))


if __name__ == "__main__":
    main()
