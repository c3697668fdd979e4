"""The figure of the recipes' page: each recipe beside the paper's own method."""

from pathlib import Path
from statistics import fmean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedsys.studies.charts import COLOURS, STYLE
from results.audits import Audit
from results.claims import TABLE_II
from results.samples import Study


def draw(path: Path) -> None:
    with matplotlib.rc_context(STYLE):
        figure = Figure((10, 3.4), layout="constrained")
        panels = figure.subplots(1, 2, width_ratios=(4, 5))
        for axes, fill in zip(panels, (_signs, _attacks), strict=True):
            axes.set(ylabel="Test accuracy, %", axisbelow=True)
            axes.grid(axis="y", color="#e4e4e4")
            fill(axes)
        figure.savefig(path, dpi=130, metadata={"Software": None})


def mean_curve(curves: list[str]) -> tuple[list[int], list[float]]:
    """The rounds at which every seed was scored, and the mean accuracy there, in %."""
    seeds = [dict(point.split(":") for point in curve.split()) for curve in curves]
    rounds = [at for at in seeds[0] if all(at in seed for seed in seeds)]
    return list(map(int, rounds)), [100 * fmean(float(seed[at]) for seed in seeds) for at in rounds]


def _signs(axes: Axes) -> None:
    paper = Study("signs-methods")
    ours = Study("recipe-signs")
    for label, rows, colour, dash in [
        ("traffic-signs-best", ours.runs("SNN"), COLOURS[2], "-"),
        ("Its CNN twin", ours.runs("CNN"), COLOURS[2], "--"),
        ("FedSNN-NRFE", paper.runs("FedSNN-NRFE non-IID"), COLOURS[0], "-"),
        ("FedCNN", paper.runs("FedCNN non-IID"), COLOURS[0], "--"),
    ]:
        if rows:
            axes.plot(*mean_curve([row["curve"] for row in rows]), dash, color=colour, label=label)
    reported = TABLE_II["FedSNN-NRFE non-IID"]
    axes.axhline(reported, color="#888888", ls=":", label="FedSNN-NRFE, as reported")
    axes.set(title="Traffic signs, non-IID", xlabel="Round", xlim=(0, None), ylim=(85, 100))
    axes.legend(loc="lower right")


def _attacks(axes: Axes) -> None:
    reference = Study("recipe-defended-reference")("Even")
    defended = Audit("audit-defended", reference)
    shown = defended.ranked
    for index, (label, audit) in enumerate(
        [
            ("FLTrust", Audit("audit-fltrust")),
            ("byzantine-robust", Audit("audit-robust")),
            ("byzantine-defended", defended),
        ]
    ):
        bars = {
            place + 0.27 * (index - 1): audit(name).mean
            for place, name in enumerate(shown)
            if audit(name)
        }
        axes.bar(list(bars), list(bars.values()), 0.27, color=COLOURS[index], label=label)
    axes.axhline(reference.mean, color="#888888", ls=":", label="Attackers absent")
    axes.set_xticks(range(len(shown)), [name.replace("-", "-\n") for name in shown], size=6)
    axes.set(title="CIFAR-10 at laptop size, 25% attackers", xlabel="No bar: not run", ylim=(0, 66))
    axes.legend(ncols=4, loc="upper center", fontsize=7)
