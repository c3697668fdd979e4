"""A CSV table for each study, with a row for each finished run."""

import csv
from functools import cache
from hashlib import sha256
from pathlib import Path

from fedsys.experiment.config import find_config, read_overrides
from fedsys.experiment.registry import SECTIONS, selector
from fedsys.experiment.resume import HARMLESS
from fedsys.experiment.schema import Experiment
from fedsys.studies.audit import plan_audit
from fedsys.studies.plan import Planned, plan
from fedsys.system.files import list_bundled

FOLDER = Path(__file__).with_name("tables")
STUDIES = list_bundled("configs/studies") | {
    f"tuning-{path.stem}": path for path in sorted(FOLDER.with_name("tuning").glob("*.yaml"))
}
UNEVEN = "partition.kind=dirichlet partition.alpha=0.5"
AUDITS = {
    "audit-defended": "byzantine-defended",
    "audit-defended-uneven": f"byzantine-defended {UNEVEN}",
    "audit-fltrust": "byzantine-defended aggregator.name=fltrust",
    "audit-robust": "byzantine-robust attack.every=1",
    "audit-robust-uneven": f"byzantine-robust {UNEVEN} attack.every=1",
    "audit-robust-half": "byzantine-robust strategy.fraction=0.5 attack.every=1",
    "audit-screening": "byzantine-cpu strategy.name=topk aggregator.name=screening attack.every=1",
}
"""The arguments of `fedsys audit`. Each has a table, as a study has."""
Row = dict[str, str]
ALWAYS_NAMED = ("partition", "model", "encoder", "strategy", "act", "attack", "aggregator")
"""The first digests have these sections' choices even at their defaults."""


@cache
def planned(study: str) -> list[Planned]:
    if study in AUDITS:
        preset, *overrides = AUDITS[study].split()
        return plan_audit(find_config(preset), read_overrides(overrides))
    return plan(STUDIES[study], {})


@cache
def settings(study: str) -> dict[str, Experiment]:
    if study in AUDITS:
        return {run.choices["variant"]: run.experiment for run in planned(study)}
    return {run.label or study: run.experiment for run in planned(study)}


def digest(experiment: Experiment) -> str:
    """Of all that decides a result, but for its seed and length.

    Defaults are left out, so that a new key or section does not disown the old results.
    """
    values = {}
    for name in SECTIONS:
        if section := getattr(experiment, name):
            own = section.model_dump(
                mode="json", exclude_defaults=True, exclude=section.idle().keys()
            )
            field, choice = selector(type(section))
            if name in ALWAYS_NAMED or choice != SECTIONS[name].default:
                own[field] = choice
            values |= {f"{name}.{key}": value for key, value in own.items()}
    values.pop("data.reader_version", None)  # both versions read the studies' data alike
    values.pop("model.triton", None)  # the studies run on the CPU, and older runs recorded false
    deciding = sorted(item for item in values.items() if item[0] not in HARMLESS)
    return sha256(ascii(deciding).encode()).hexdigest()[:8]


def read(study: str) -> list[Row]:
    path = FOLDER / f"{study}.csv"
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def add(study: str, row: Row) -> None:
    """It takes the place of an earlier run of the same setting, seed and length."""
    order = list(settings(study))

    def place(row: Row) -> tuple[int, int, int]:
        return order.index(row["setting"]), int(row["rounds"]), int(row["seed"])

    rows = {place(each): each for each in [*read(study), row]}
    columns = dict.fromkeys(name for each in rows.values() for name in each)
    with (FOLDER / f"{study}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(columns), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows[key] for key in sorted(rows))
