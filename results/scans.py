"""Scans and repairs finished runs, and files what came of it: python -m results.scans DIR ..."""

import csv
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

import fedsys
from fedsys.experiment.resolution import resolve
from fedsys.studies.results import Run, read_all
from results import tables

TABLE = Path(__file__).with_name("scans.csv")


def read() -> list[tables.Row]:
    return list(csv.DictReader(TABLE.read_text("utf-8").splitlines())) if TABLE.exists() else []


def examine(run: Run, target: int | None) -> dict[str, object]:
    started = time.process_time()
    suspects = fedsys.scan(run.folder.path)["suspects"]
    seconds = time.process_time() - started
    before = after = run.final
    if suspects and target is not None:
        with TemporaryDirectory() as out:
            after = fedsys.table(fedsys.repair(run.folder.path, out, classes=suspects))[-1]
    row = {"target": target, "suspects": " ".join(map(str, suspects)), "seconds": round(seconds)}
    for name in ("accuracy", "attack_success"):
        both = {name: before.get(name), f"repaired_{name}": after.get(name)}
        row |= {key: "" if value is None else f"{value:.4f}" for key, value in both.items()}
    return row


def main(folders: list[Path]) -> None:
    for run in (run for group in read_all(folders) for run in group.finished):
        experiment = resolve(run.folder.config)
        study, setting = next(
            (study, label)
            for study in tables.STUDIES
            for label, own in tables.settings(study).items()
            if tables.digest(own) == tables.digest(experiment)
        )
        key = {"study": study, "setting": setting, "seed": str(experiment.seed)}
        if not any(key.items() <= row.items() for row in read()):
            row = key | examine(run, getattr(experiment.attack, "target", None))
            rows = sorted([*read(), row], key=lambda own: [own[name] for name in key])
            with TABLE.open("w", encoding="utf-8", newline="") as file:
                writer = csv.DictWriter(file, list(row), lineterminator="\n")
                writer.writeheader()
                writer.writerows(rows)


if __name__ == "__main__":
    typer.run(main)
