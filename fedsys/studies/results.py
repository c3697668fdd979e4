"""Reads runs for tables and figures. Their configs are only text here: no part is imported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from fedsys.errors import InputError
from fedsys.experiment.config import FlatConfig, read_yaml, to_layer
from fedsys.experiment.defaults import with_defaults
from fedsys.experiment.resume import HARMLESS
from fedsys.runs.folder import RunFolder, read_versioned
from fedsys.spiking.energy import reproduces_paper
from fedsys.studies.labels import label_of, told_apart
from fedsys.system.terminal import printable

MANIFEST = "sweep.json"
DIVERGED = "diverged.txt"
"""A sweep leaves it in the folder of a run whose model has turned NaN."""
TOTALS = ("bytes_up", "bytes_down", "rejected", "measured_seconds")


class Spread(NamedTuple):
    mean: float
    std: float | None
    """The sample standard deviation. None for one run."""

    def text(self, scale: float = 1, form: str = ".2f") -> str:
        numbers = [self.mean] if self.std is None else [self.mean, self.std]
        return " ± ".join(format(scale * number, form) for number in numbers)


@dataclass
class Run:
    folder: RunFolder
    config: FlatConfig
    rounds: list[dict[str, Any]]
    summary: dict[str, Any] | None

    @classmethod
    def read(cls, path: Path) -> "Run":
        folder = RunFolder(path)
        summary = folder.summary() if folder.finished else None
        return cls(
            folder, to_layer(read_yaml(folder.config), folder.config), folder.rounds(), summary
        )

    @cached_property
    def setting(self) -> FlatConfig:
        """All that decides the result, but for the seed."""
        ignored = {"seed", "data.reader_version", *HARMLESS} - {"data.path"}
        return {
            key: value for key, value in with_defaults(self.config).items() if key not in ignored
        }


@dataclass
class Group:
    """The runs of one setting, a seed each."""

    label: str
    choices: dict[str, str]
    runs: list[Run]
    planned: int

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.summary]

    @property
    def diverged(self) -> bool:
        """Whether the model turned NaN with any seed. No accuracy is worse."""
        return any((run.folder.path / DIVERGED).exists() for run in self.runs if not run.summary)

    @property
    def reproduces_paper(self) -> bool:
        """The first paper, whose count of the energy is shown for such runs alone."""
        return any(reproduces_paper(run.config) for run in self.runs)

    @property
    def finals(self) -> list[dict[str, Any]]:
        """Each finished run's last round, with the bytes, rejections and seconds of them all."""
        summaries = [run.summary for run in self.runs if run.summary]
        return [
            s["metrics"] | {name: total for name, total in s["totals"].items() if name in TOTALS}
            for s in summaries
        ]

    def final(self, metric: str) -> Spread | None:
        return spread([final[metric] for final in self.finals if metric in final])

    def averaged(self, prefix: str, rows: Callable[[Run], list[Any]]) -> dict[str, float]:
        """For each metric `prefix/NAME`, its mean over those rows of the runs."""
        values: dict[str, list[float]] = {}
        for row in (row for run in self.finished for row in rows(run)):
            for key, value in row.items():
                if key.startswith(f"{prefix}/"):
                    values.setdefault(key.removeprefix(f"{prefix}/"), []).append(value)
        return {name: fmean(found) for name, found in values.items()}


def spread(values: Sequence[float]) -> Spread | None:
    return Spread(fmean(values), stdev(values) if len(values) > 1 else None) if values else None


def read_sweep(folder: Path) -> list[Group]:
    manifest = read_versioned(folder / MANIFEST)
    groups: dict[str, Group] = {}
    for entry in manifest["runs"]:
        choices = entry["choices"]
        path = folder / entry["folder"]
        label = printable(label_of(choices) or manifest["study"])
        group = groups.setdefault(str(choices), Group(label, choices, [], 0))
        group.planned += 1
        group.runs += [Run.read(path)] if RunFolder(path).config.exists() else []
    return list(groups.values())


def read_all(folders: Sequence[Path]) -> list[Group]:
    """Sweeps, runs, and folders of either. Runs that differ only in their seed form a group."""
    found = dict.fromkeys(path.resolve() for folder in folders for path in _holding(folder))
    sweeps = [path for path in found if (path / MANIFEST).exists()]
    loose = [Run.read(path) for path in found if path not in sweeps and path.parent not in sweeps]
    groups = _joined([group for path in sweeps for group in read_sweep(path)] + _by_setting(loose))
    labels = [group.label for group in groups]
    for group in groups:
        if labels.count(group.label) > 1 and group.runs:
            group.label += f" ({printable(group.runs[0].folder.path.parent.name)})"
    return groups


def _holding(folder: Path) -> list[Path]:
    def holds(path: Path) -> bool:
        return (path / MANIFEST).exists() or RunFolder(path).metrics.exists()

    if found := [folder] if holds(folder) else sorted(filter(holds, folder.glob("*/"))):
        return found
    raise InputError(f"{folder} holds no run or sweep. Give the --out of one, or the folder above.")


def _joined(groups: list[Group]) -> list[Group]:
    """The groups, after merging those that hold different seeds of one setting."""
    joined: list[Group] = []
    for group in groups:
        if first := next((other for other in joined if _other_seeds(other, group)), None):
            first.runs += group.runs
            first.planned += group.planned
        else:
            joined.append(group)
    return joined


def _other_seeds(a: Group, b: Group) -> bool:
    if not a.runs or not b.runs or a.runs[0].setting != b.runs[0].setting:
        return False
    seeds = [run.config.get("seed") for run in a.runs + b.runs]
    return len(set(seeds)) == len(seeds)


def _by_setting(runs: list[Run]) -> list[Group]:
    alike = [group.runs for group in _joined([Group("", {}, [run], 1) for run in runs])]
    labels = told_apart([group[0].setting for group in alike])
    return [
        Group(printable(label if label and len(g) > 1 else g[0].folder.path.name), {}, g, len(g))
        for label, g in zip(labels, alike, strict=True)
    ]
