"""XSFL's schemes on equal settings, as the table in docs/xsfl.md.

    python benchmarks/xsfl.py OUT data.path=fire-96.zip [KEY=VALUE ...]

Every scheme holds out a tenth of the training pictures, which FTTQ's server needs. Runs that
have finished in OUT are not repeated.
"""

import json
import sys
from pathlib import Path
from statistics import fmean, stdev

import fedsys

RATES = ("accuracy", "precision", "recall", "specificity", "f1")
WITHOUT_ACT = "act.enabled=false"


def summary(name, seed, *overrides):
    out = Path(sys.argv[1], f"{name}-{seed}")
    if not (out / "summary.json").exists():
        settings = ["data.validation=0.1", f"seed={seed}", *sys.argv[2:], *overrides]
        fedsys.run("fire", settings, out=out, engine="inprocess")
    rounds = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    means = {key: fmean(r[key] for r in rounds) for key in ("bytes_up", "bytes_down", "samples")}
    return rounds[-1] | means | {
        "delay": fmean(r["modelled_delay"] for r in rounds),
        "longest": max(r["modelled_delay"] for r in rounds),
        "dropped": sum(r["late"] + r["rejected"] for r in rounds),
    }  # fmt: skip


def row(title, run):
    cells = [f"{100 * run[rate]:.1f}" for rate in RATES]
    cells += [f"{run[key] / 1000:,.0f}" for key in ("bytes_up", "bytes_down")]
    cells += [f"{run['delay']:.2f}", f"{run['modelled_objective']:.3f}"]
    return f"| {title} | {' | '.join(cells)} |"


def main():
    plain = [summary("fedavg", seed, WITHOUT_ACT) for seed in range(3)]
    deadline = f"{0.7 * plain[0]['delay']:.4f}"
    limits = (f"act.deadline={deadline}", f"delay.d_max={deadline}")
    hurried = [summary("deadline", seed, *limits) for seed in range(3)]
    table = {
        "FedAvg": plain[0],
        "STC": summary("stc", 0, WITHOUT_ACT, "strategy.name=stc"),
        "FTTQ": summary("fttq", 0, WITHOUT_ACT, "strategy.name=fttq"),
        "FedPAQ": summary("fedpaq", 0, WITHOUT_ACT, "strategy.name=fedpaq"),
        "XSFL": summary("xsfl", 0),
        "Deadline ACT": hurried[0],
    }
    print("\n".join(row(title, run) for title, run in table.items()))
    for title, runs in [("FedAvg", plain), (f"Deadline of {deadline} s", hurried)]:
        scores = [100 * run["accuracy"] for run in runs]
        print(
            f"{title}: accuracy {fmean(scores):.2f} ± {stdev(scores):.2f} over 3 seeds, "
            f"{runs[0]['samples']:.0f} samples a round, longest round "
            f"{max(run['longest'] for run in runs):.4f} s, "
            f"{sum(run['dropped'] for run in runs)} replies dropped"
        )


if __name__ == "__main__":
    main()
