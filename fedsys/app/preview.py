"""`fedsys data`."""

from pathlib import Path

import numpy as np

from fedsys.data.description import tabulate_classes
from fedsys.experiment.config import Overrides, read_overrides
from fedsys.experiment.loading import (
    class_counts,
    keep_recorded_rules,
    load_data,
    refuse_without_effect,
)
from fedsys.experiment.resolution import assemble, override, resolve
from fedsys.experiment.schema import Experiment
from fedsys.runs.folder import RunFolder
from fedsys.studies.sheet import save_sheet
from fedsys.system.files import expand_home, list_bundled
from fedsys.system.terminal import printable, show_progress


def preview(source: str, overrides: Overrides, out: Path) -> None:
    """Say what a run would read, and draw its sheet. Nothing is trained."""
    experiment = _experiment(source, overrides)
    with show_progress():
        dataset = load_data(experiment, reasons=None)
        if experiment.data.rules.strict:
            refuse_without_effect(experiment.data.without_effect(dataset))
        for line in tabulate_classes(dataset):
            print(printable(line))
        partition = experiment.partition
        clients = len(partition.client_owners(dataset.train)) or partition.clients
        counts = np.zeros((1, len(dataset.classes)), int)
        if dataset.train:
            layer = {"partition.clients": min(clients, len(dataset.train))}
            counts = class_counts(override(experiment, layer), dataset)
            sizes = counts.sum(1)
            print(
                f"partition.kind={partition.kind} gives {len(sizes):,} client(s) "
                f"{sizes.min():,} to {sizes.max():,} samples each."
            )
        save_sheet(dataset, counts, expand_home(out))
        print(f"The sheet is {out}")


def _experiment(source: str, overrides: Overrides) -> Experiment:
    """`source` is data, or else a preset, a config file or a run, whose data is meant."""
    path = expand_home(source)
    run = RunFolder(path)
    if run.config.exists() and run.metrics.exists():
        return keep_recorded_rules(resolve(path, overrides), run)
    if path.suffix in (".yaml", ".yml") or (
        source in list_bundled("configs") and not path.exists()
    ):
        return resolve(source, overrides)
    if source in list_bundled("datasets") and not path.exists():
        return assemble({"data.name": source}, read_overrides(overrides))
    data = read_overrides({"data.name": "folder", "data.path": path})
    return assemble(data, read_overrides(overrides))
