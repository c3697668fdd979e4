"""Files each finished run under every study that plans it: python -m results.record CPU DIR ..."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, pstdev

import typer

from fedsys.experiment.resolution import resolve
from fedsys.studies.results import Run, read_all
from results import tables

LAST = ("accuracy", "precision", "recall", "specificity", "f1", "loss")
LAST += ("modelled_total_delay", "modelled_objective", "worst_client_accuracy")
LAST += ("roc_auc", "recall_at_1pct_false_alarms", "alarm_recall", "false_alarms")
LAST += ("full_energy_uj/int", "full_energy_uj/float", "attack_success")
LAST += ("r2", "iou", "mean_average_precision", "personal_accuracy", "personal_accuracy_std")
LAST += ("worst_personal_accuracy", "worst_tenth_personal_accuracy", "epsilon")


def main(processor: str, folders: list[Path]) -> None:
    for run in (run for group in read_all(folders) for run in group.finished):
        experiment = resolve(run.folder.config)
        digest = tables.digest(experiment)
        about = {"seed": str(experiment.seed), "rounds": str(experiment.rounds)}
        about |= {"processor": processor, "config": digest}
        figures = {name: f"{value:.6g}" for name, value in measured(run)}
        headline = experiment.headline
        scored = (row for row in run.rounds if headline in row)
        curve = " ".join(f"{row['round']}:{row[headline]:.4f}" for row in scored)
        curves = {"curve": curve}
        if experiment.delay.spread > 1:
            scored = (row for row in run.rounds if headline in row)
            curves["clock"] = " ".join(f"{row['modelled_total_delay']:.1f}" for row in scored)
        homes = [
            (study, label)
            for study in tables.STUDIES | tables.AUDITS
            for label, setting in tables.settings(study).items()
            if tables.digest(setting) == digest
        ]
        for study, label in homes:
            tables.add(study, {"setting": label} | about | figures | curves)
        print(run.folder.path.name, "->", ", ".join(study for study, _ in homes) or "no study")


def measured(run: Run) -> Iterator[tuple[str, float]]:
    last = run.rounds[-1]

    def over_rounds(prefix: str) -> list[float]:
        names = {name for row in run.rounds for name in row if name.startswith(prefix)}
        return [fmean(row[name] for row in run.rounds if name in row) for name in sorted(names)]

    if "confusion" in last or "personal_samples" in last:
        yield "images", last.get("personal_samples") or sum(map(sum, last["confusion"]))
    yield from ((name, last[name]) for name in last if name in LAST or name.startswith("energy_uj"))
    yield "mb_up", sum(row["bytes_up"] for row in run.rounds) / 1e6
    yield "mb_down", sum(row["bytes_down"] for row in run.rounds) / 1e6
    if own := {k.split("/")[1]: v for k, v in last.items() if k.startswith("client_personal_acc")}:
        delays = {k: v for row in run.rounds for k, v in row.items() if "device_delay/" in k}
        ranked = sorted(own, key=lambda c: delays.get(f"modelled_device_delay/{c}", float("inf")))
        yield "fastest_third", fmean(own[client] for client in ranked[: len(own) // 3])
        yield "slowest_third", fmean(own[client] for client in ranked[-(len(own) // 3) :])
    if "samples" in last:  # which privacy for a client keeps secret
        yield "device_delay", fmean(over_rounds("modelled_device_delay/"))
        yield "samples", sum(row["samples"] for row in run.rounds)
    if later := [row["measured_seconds"] for row in run.rounds[1:] if "measured_seconds" in row]:
        yield "later_round_seconds", fmean(later)  # ACT trains everything in the first
    for row in last.get("links", ()):
        if row["snr_db"] == 10 or (row["link"], row["snr_db"]) == ("semantic", 0):
            yield "{link}/{channel}/{snr_db}/{symbols:g}".format(**row), row["accuracy"]
    if kept := over_rounds("kept/"):
        yield "retention_spread", pstdev(kept)
    if passed := over_rounds("selected_attackers"):
        yield "attackers_passed", passed[0] / over_rounds("attackers")[0]


if __name__ == "__main__":
    typer.run(main)
