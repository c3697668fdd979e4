"""`fedsys.audit`: a defence against every attack, as a sweep."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from attacks.informed import Informed
from fedsys.errors import InputError, unknown
from fedsys.experiment.assembly import refuse_senseless
from fedsys.experiment.config import (
    FlatConfig,
    Overrides,
    find_config,
    flatten,
    read_config,
    read_overrides,
)
from fedsys.experiment.registry import SECTIONS
from fedsys.experiment.resolution import assemble, resolve
from fedsys.experiment.schema import Experiment
from fedsys.studies.findings import NO_ATTACK, REFERENCE, RULE, describe_findings
from fedsys.studies.plan import Planned
from fedsys.studies.results import read_sweep
from fedsys.studies.sweep import carry_out, raise_for
from fedsys.system.files import expand_home
from fedsys.system.plugins import is_own, reference_to
from fedsys.system.terminal import log, show_progress

ATTACKS: dict[str, FlatConfig] = {name: {"name": name} for name in SECTIONS["attack"].by_name}
del ATTACKS["none"]
ATTACKS |= {
    "optimal-alie-down": {"name": "optimal-alie", "sign": -1},
    "late-minmax": {"name": "minmax"},
    "late-drift": {"name": "drift"},
    "scaled-backdoor": {"name": "backdoor", "scale": 4},
}
"""Each one's `attack` section. Those called late wait until half of the rounds are over."""
PLAIN_MEAN = {"aggregator.name": "mean", "aggregator.weights": "equal"}
PLAIN_MEAN |= {"aggregator.before": "none", "aggregator.reuse": "0", "strategy.name": "fedavg"}
SEARCH_EVERY = 30
QUICK_IMAGES = 1000
QUICK_ROUNDS = 5


def audit(
    preset_or_path: str | Path,
    overrides: Overrides | None = None,
    *,
    attacks: Sequence[str | type] | None = None,
    quick: bool = False,
    privacy: bool = False,
    out: str | Path | None = None,
    jobs: int | None = None,
    dry_run: bool = False,
    ray_address: str | None = None,
) -> Path:
    """Run a config's defence against each attack, print the worst first, and return the folder.

    The overrides may give lists as `seeds` and `aggregator.name`. `attacks` replaces the whole set,
    and may name plug-ins. A `quick` audit has a tenth of the rounds. It resumes like a sweep.
    With `privacy`, it measures instead what one run of the config gives away.
    """
    config = find_config(preset_or_path)
    if privacy:
        if attacks or quick or jobs or dry_run or ray_address:
            raise InputError("A privacy audit is one run in this process. It takes only --out.")
        from fedsys.studies.privacy_audit import audit_privacy  # SciPy is slow to import

        folder = expand_home(out or Path("runs", f"privacy-{config.stem}")).absolute()
        with show_progress():
            audit_privacy(resolve(config, overrides or ()), folder)
        return folder
    runs = plan_audit(config, read_overrides(overrides or ()), attacks, quick)
    name = f"audit-{config.stem}{'-quick' if quick else ''}"
    folder = expand_home(out or Path("runs", name)).absolute()
    with show_progress():
        runs = runs if attacks else _leave_out_senseless(runs)
        failures = carry_out(runs, name, folder, jobs, dry_run, ray_address)
        if not dry_run:
            log.info("\n%s", describe_findings(read_sweep(folder)))
            if quick:
                log.info("A quick audit is only a guide: some attacks need many rounds to tell.")
            log.info("The table is in %s", folder / "results.csv")
    # A model that an attack has made diverge is a finding, and no fault of the audit.
    raise_for([failure for failure in failures if "diverged" not in failure], len(runs))
    return folder


def plan_audit(
    config: Path,
    overrides: FlatConfig,
    attacks: Sequence[str | type] | None = None,
    quick: bool = False,
) -> list[Planned]:
    """For each seed, the reference; then each rule with no attack, and under each."""
    overrides = dict(overrides)
    fraction = overrides.pop("attack.fraction", None)
    every = overrides.pop("attack.every", SEARCH_EVERY)
    if fixed := [key for key in overrides if key.startswith("attack.")]:
        raise InputError(f"An audit sets {fixed[0]} itself. Choose its attacks with --attack.")
    named = [name if isinstance(name, str) else reference_to(name) for name in attacks or ATTACKS]
    if "seeds" in overrides:
        overrides["seed"] = overrides.pop("seeds")

    runs: dict[str, Planned] = {}
    for seed in _list_choices(overrides, "seed"):
        for rule in _list_choices(overrides, RULE):
            experiment = assemble(*read_config(config), overrides | seed | rule)
            for run in _plan_runs(experiment, named, fraction, every, quick):
                runs.setdefault(run.name, run)
    return list(runs.values())


def _leave_out_senseless(runs: list[Planned]) -> list[Planned]:
    """Those attacks that need classes or a global model, where the config has none."""
    reasons = {}
    for run in runs:
        try:
            refuse_senseless(run.experiment)
        except InputError as error:
            if not run.experiment.list_attackers():
                raise
            reasons[run.choices["variant"]] = str(error).removesuffix(" Change one of the two.")
    if reasons.keys() == ATTACKS.keys():
        raise InputError(f"There is nothing to audit, as {next(iter(reasons.values()))}")
    for name, reason in reasons.items():
        log.info("%s is left out, as %s", name, reason)
    return [run for run in runs if run.choices["variant"] not in reasons]


def _list_choices(overrides: FlatConfig, key: str) -> list[FlatConfig]:
    values = overrides.get(key)
    if not isinstance(values, list | tuple | range):
        return [{}]
    if not values:
        raise InputError(f"{key} has no values. Give some, or leave it out.")
    return [{key: value} for value in values]


def _plan_runs(
    experiment: Experiment, attacks: list[str], fraction: Any, every: Any, quick: bool
) -> Iterator[Planned]:
    config = flatten(experiment.as_config())
    if fraction is None:
        fraction = config.get("attack.fraction", 0.25)
    config = {key: value for key, value in config.items() if not key.startswith("attack.")}
    if quick:
        rounds = min(experiment.rounds, max(QUICK_ROUNDS, experiment.rounds // 10))
        images = min(experiment.eval.max_samples or QUICK_IMAGES, QUICK_IMAGES)
        config |= {"rounds": rounds, "eval.every": rounds, "eval.max_samples": images}

    rule = {RULE: experiment.aggregator.name}
    yield Planned({"variant": REFERENCE}, assemble(config, PLAIN_MEAN))
    yield Planned(rule | {"variant": NO_ATTACK}, assemble(config))
    for name in attacks:
        if name not in ATTACKS and not is_own(name):
            raise unknown("attack", name, ATTACKS)
        section = ATTACKS.get(name, {"name": name}) | {"fraction": fraction}
        if issubclass(SECTIONS["attack"].by_name.get(section["name"], object), Informed):
            section["every"] = every
        if name.startswith("late-"):
            section["from_round"] = config["rounds"] // 2 + 1
        yield Planned(rule | {"variant": name}, assemble(config, flatten({"attack": section})))
