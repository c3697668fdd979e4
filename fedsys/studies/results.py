"""Reads runs for tables and figures. Their configs are only text here: no part is imported."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from fedsys.errors import InputError
from fedsys.evaluation.metrics import collect_own
from fedsys.experiment.config import FlatConfig, read_yaml, to_layer
from fedsys.experiment.resolution import add_defaults
from fedsys.experiment.resume import HARMLESS
from fedsys.runs.confusion import unpack_confusion
from fedsys.runs.folder import RunFolder, read_versioned
from fedsys.spiking.energy import reproduces_paper
from fedsys.system.files import expand_home
from fedsys.system.terminal import printable

MANIFEST = "sweep.json"
DIVERGED = "diverged.txt"
"""A sweep leaves it in the folder of a run whose model has turned NaN."""
TOTALS = ("bytes_up", "bytes_down", "rejected", "measured_seconds")
PERSONAL = "personal_"
WORDS = {
    "train.lr": "learning rate",
    "train.epochs": "local epochs",
    "train.batch_size": "batch size",
    "strategy.kappa": "κ",
    "partition.clients": "clients",
    "model.steps": "time steps",
    "privacy.epsilon": "ε",
}
"""For the keys that do not read well as they are."""


class Spread(NamedTuple):
    mean: float
    std: float | None
    """The sample standard deviation. None for one run."""

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)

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
        rounds = folder.rounds()
        if any("staleness" in row for row in rounds):  # its steps overlap, so they do not add up
            for row in rounds + ([summary["metrics"], summary["totals"]] if summary else []):
                row.pop("measured_seconds", None)
        return cls(folder, to_layer(read_yaml(folder.config), folder.config), rounds, summary)

    @cached_property
    def setting(self) -> FlatConfig:
        """All that decides the result, but for the seed."""
        ignored = {"seed", "data.reader_version", "model.triton", *HARMLESS} - {"data.path"}
        return {
            key: value for key, value in add_defaults(self.config).items() if key not in ignored
        }

    @cached_property
    def headline(self) -> str | None:
        """The metric that stands for it, once it has begun. Older runs all classify."""
        if self.summary:
            return self.summary.get("headline", "accuracy")
        noted = self.folder.headline.exists() and self.folder.headline.read_text("utf-8", "replace")
        return noted or ("accuracy" if self.rounds else None)

    @property
    def diverged(self) -> bool:
        return not self.summary and (self.folder.path / DIVERGED).exists()

    @cached_property
    def own(self) -> dict[str, Any]:
        """The metrics of a user's parts, as they were last recorded."""
        return collect_own(self.rounds, self.headline or "")

    @cached_property
    def final(self) -> dict[str, Any]:
        """A finished run's last round, with the bytes, rejections and seconds of them all."""
        assert self.summary
        totals = {name: total for name, total in self.summary["totals"].items() if name in TOTALS}
        let_in, _ = measure_selection([self])
        totals |= {} if let_in is None else {"attackers_let_in": let_in}
        return self.own | self.summary["metrics"] | totals


@dataclass(eq=False)
class Group:
    """The runs of one setting, a seed each."""

    label: str
    choices: dict[str, str]
    runs: list[Run]
    planned: int
    look: int = 0
    """The number of its colour, dashes and markers, in every figure."""

    @property
    def title(self) -> str:
        return put_in_words(self.label)

    @property
    def headline(self) -> str | None:
        return next((run.headline for run in self.runs if run.headline), None)

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.summary]

    @property
    def diverged(self) -> bool:
        """Whether the model turned NaN with any seed. No score is worse."""
        return any(run.diverged for run in self.runs)

    @property
    def reproduces_paper(self) -> bool:
        """The first paper, whose count of the energy is shown for such runs alone."""
        return any(reproduces_paper(run.config) for run in self.runs)

    @property
    def finals(self) -> list[dict[str, Any]]:
        return [run.final for run in self.finished]

    def final(self, metric: str) -> Spread | None:
        """None also if it is undefined with some seed, as the mean of the others would flatter."""
        values = [final[metric] for final in self.finals if metric in final]
        return Spread.of(values) if values and all(map(is_number, values)) else None

    def averaged(self, prefix: str, rows: Callable[[Run], list[Any]]) -> dict[str, float]:
        """For each metric `prefix/NAME`, its mean over those rows of the runs."""
        values: dict[str, list[float]] = {}
        for row in (row for run in self.finished for row in rows(run)):
            for key, value in row.items():
                if key.startswith(f"{prefix}/"):
                    values.setdefault(key.removeprefix(f"{prefix}/"), []).append(value)
        return {name: fmean(found) for name, found in values.items()}


def split_by_task(groups: Sequence[Group]) -> list[list[Group]]:
    """Into those whose scores can be compared. A group that has not begun joins the first."""
    scores = [(group.headline or "").removeprefix(PERSONAL) for group in groups]
    first = next(filter(None, scores), "")
    tasks: dict[str, list[Group]] = {}
    for group, score in zip(groups, scores, strict=True):
        tasks.setdefault(score or first, []).append(group)
    return list(tasks.values())


def choose_headline(groups: Sequence[Group]) -> str:
    """What ranks the groups of one task: the personal score, if any of them is personalised."""
    headlines = [group.headline for group in groups if group.headline] or ["accuracy"]
    return next((name for name in headlines if name.startswith(PERSONAL)), headlines[0])


def rank_groups(groups: Sequence[Group]) -> dict[Group, int]:
    """From 1 for the best, among those of one task with the same data and attack.

    A group has no rank if it lacks the score or a rival, or if one of its seeds has diverged.
    """
    headline = choose_headline(groups)
    given = ("data.name", "data.path", "data.target", "eval.split")
    contests: dict[str, dict[Group, float]] = {}
    for group in groups:
        if (score := group.final(headline)) or group.diverged:
            setting = sorted(group.runs[0].setting.items())
            faced = [(k, value) for k, value in setting if k in given or k.startswith("attack.")]
            mean = score.mean if score and not group.diverged else -math.inf
            contests.setdefault(str(faced), {})[group] = mean
    return {
        group: 1 + sum(other > mean for other in means.values())
        for means in contests.values()
        for group, mean in means.items()
        if len(means) > 1 and not group.diverged
    }


def count_hostile(runs: Sequence[Run]) -> tuple[int, int]:
    """The attackers' updates among which a rule has picked, and those that it has let in."""
    rounds = [row for run in runs for row in run.rounds if "selected" in row]
    hostile = sum(row.get("attackers", 0) for row in rounds)
    return hostile, sum(row.get("selected_attackers", 0) for row in rounds)


def measure_selection(runs: Sequence[Run]) -> tuple[float | None, float | None]:
    """Of the attackers' updates, the share that a rule let in; of honest ones, that it shut out."""
    rounds = [row for run in runs for row in run.rounds if "selected" in row]
    hostile, let_in = count_hostile(runs)
    honest = sum(row["sampled"] for row in rounds if "sampled" in row) - hostile
    kept = sum(len(row["selected"]) for row in rounds) - let_in
    return let_in / hostile if hostile else None, 1 - kept / honest if honest > 0 else None


def table(*folders: str | PathLike[str], last: bool = False) -> list[dict[str, Any]]:
    """The metrics of runs and sweeps, as rows that `pandas.DataFrame` takes.

    There is a row for each round of each run, or with `last` for the last round of each finished
    run. It begins with the run's `setting`, its choices in the sweep, its `seed`, and as `headline`
    the name of the metric by which it is compared with the others.
    """
    rows = []
    for groups in split_by_task(read_all([expand_home(folder) for folder in folders])):
        headline = choose_headline(groups)
        for group in groups:
            choices = {k: parse_number(text) for k, text in group.choices.items() if k != "variant"}
            for run in group.finished if last else group.runs:
                about: dict[str, Any] = {"setting": group.label, **group.choices, **choices}
                about |= {"seed": int(run.config.get("seed", 0)), "headline": headline}
                rounds = run.rounds[-1:] if last else run.rounds
                rows += [about | unpack_confusion(metrics) | about for metrics in rounds]
    return rows


def read_sweep(folder: Path) -> list[Group]:
    manifest = read_versioned(folder / MANIFEST)
    groups: dict[str, Group] = {}
    for entry in manifest["runs"]:
        choices = entry["choices"]
        path = folder / entry["folder"]
        label = printable(make_label(choices) or manifest["study"])
        group = groups.setdefault(str(choices), Group(label, choices, [], 0))
        group.planned += 1
        group.runs += [Run.read(path)] if RunFolder(path).config.exists() else []
    return list(groups.values())


def read_all(folders: Sequence[Path]) -> list[Group]:
    """Sweeps, runs, and folders of either. Runs that differ only in their seed form a group."""
    found = dict.fromkeys(path.resolve() for folder in folders for path in _find_folders(folder))
    sweeps = [path for path in found if (path / MANIFEST).exists()]
    loose = [Run.read(path) for path in found if path not in sweeps and path.parent not in sweeps]
    swept = [group for path in sweeps for group in read_sweep(path)]
    groups = _join_seeds(swept + _group_by_setting(loose))
    labels = [group.label for group in groups]
    for look, group in enumerate(groups):
        group.look = look
        if labels.count(group.label) > 1 and group.runs:
            group.label += f" ({printable(group.runs[0].folder.path.parent.name)})"
    return groups


def _find_folders(folder: Path) -> list[Path]:
    def holds(path: Path) -> bool:
        return (path / MANIFEST).exists() or RunFolder(path).metrics.exists()

    if found := [folder] if holds(folder) else sorted(filter(holds, folder.glob("*/"))):
        return found
    raise InputError(f"{folder} holds no run or sweep. Give the --out of one, or the folder above.")


def _join_seeds(groups: list[Group]) -> list[Group]:
    """The groups, after merging those that hold different seeds of one setting."""
    joined: list[Group] = []
    for group in groups:
        if first := next((other for other in joined if _differ_in_seeds(other, group)), None):
            first.runs += group.runs
            first.planned += group.planned
        else:
            joined.append(group)
    return joined


def _differ_in_seeds(a: Group, b: Group) -> bool:
    if not a.runs or not b.runs or a.runs[0].setting != b.runs[0].setting:
        return False
    seeds = [run.config.get("seed") for run in a.runs + b.runs]
    return len(set(seeds)) == len(seeds)


def _group_by_setting(runs: list[Run]) -> list[Group]:
    alike = [group.runs for group in _join_seeds([Group("", {}, [run], 1) for run in runs])]
    labels = tell_apart([group[0].setting for group in alike])
    return [
        Group(printable(label if label and len(g) > 1 else g[0].folder.path.name), {}, g, len(g))
        for label, g in zip(labels, alike, strict=True)
    ]


def make_label(choices: Mapping[str, Any]) -> str:
    """A name speaks for itself, as in "topk, strategy.kappa=0.1"."""
    return ", ".join(_label_choice(key, value) for key, value in choices.items())


def name_key(key: str) -> str:
    return WORDS.get(key) or key.replace(".", " ").replace("_", " ")


def put_in_words(label: str) -> str:
    """For a reader: "topk, strategy.kappa=0.1" becomes "topk, κ = 0.1"."""
    return re.sub(r"(^|, )([a-z_]+\.[\w.]+|rounds)=", lambda m: f"{m[1]}{name_key(m[2])} = ", label)


def prefer_choices(groups: Sequence[Group], labels: list[str], *varied: str) -> list[str]:
    """The names that the study gives, less the keys in `varied`, if they sort the groups alike."""
    kept = ({k: v for k, v in g.choices.items() if not k.startswith(varied)} for g in groups)
    names = [
        make_label(own) or g.choices.get("variant", "") for own, g in zip(kept, groups, strict=True)
    ]
    alike = len(set(zip(names, labels, strict=True))) == len(set(names)) == len(set(labels))
    return [put_in_words(printable(name)) for name in (names if alike and all(names) else labels)]


def find_varying(configs: Sequence[FlatConfig]) -> list[str]:
    """The keys that have more than one value, among the configs that have them."""
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({str(c[key]) for c in configs if key in c}) > 1]


def tell_apart(configs: Sequence[FlatConfig]) -> list[str]:
    """A label for each config. Equal configs get equal labels."""
    keys = find_varying(configs)
    return [make_label({key: config[key] for key in keys if key in config}) for config in configs]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def parse_number(text: str) -> str | float:
    """A number as a number, so that a column sorts and plots as one."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _label_choice(key: str, value: Any) -> str:
    if key == "variant" or key.endswith((".name", ".kind")):
        return f"no {key.split('.')[0]}" if key != "variant" and value == "none" else str(value)
    return f"{key}={value}"
