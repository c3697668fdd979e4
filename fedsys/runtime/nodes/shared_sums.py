"""What devices tell the server before round 1, so that all encode and scale their samples alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedsys.data import Dataset
from fedsys.data.names import abridge, fold_case
from fedsys.data.readers.sheet import Columns, list_features
from fedsys.data.table import Table
from fedsys.errors import InputError
from fedsys.experiment.schema import Experiment
from fedsys.experiment.workspace import Workspace
from fedsys.models.scaling import add_up, pool_robustly
from fedsys.runtime.messages import Member
from fedsys.system.terminal import log, printable
from fedsys.tasks.base import Task, derive_task

# On a device.


@contextmanager
def keep_cells_private(experiment: Experiment) -> Iterator[None]:
    """A refusal goes to the server, and what is wrong with a table is told by quoting it."""
    try:
        yield
    except InputError as error:
        if not isinstance(experiment.data, Table):
            raise
        log.error("Error: %s", printable(str(error)))
        raise InputError(
            "Its table cannot be read with these settings. The cause may quote a row, so it is "
            "only in the device's own log."
        ) from None


def refuse_unlisted_categories(experiment: Experiment, dataset: Dataset) -> None:
    """Its own categories are values from its rows, so they never leave it."""
    listed = set(getattr(experiment.data, "features", None) or ())
    for column in dataset.columns:
        if column.categories and not listed.issuperset(column.features):
            raise InputError(
                f"Its column {column.name!r} has categories. List all columns in data.features, as "
                f"in [age,{column.name}=A,{column.name}=B], so that all devices encode them alike."
            )


def describe_samples(workspace: Workspace, number: int) -> dict[str, Any]:
    """The fields of its `Member`, which for most runs on pictures are none."""
    dataset = workspace.dataset
    scaling = workspace.experiment.choose_scaling(derive_task(dataset))
    sums = add_up(workspace.images(number), *scaling).T.tolist()
    return {name: own for name, own in {"columns": dataset.columns, "sums": sums}.items() if own}


# On the server.


def count_scaled(experiment: Experiment, task: Task) -> int:
    of_features, of_targets = experiment.choose_scaling(task)
    return of_features * task.channels + of_targets * task.classes


def compare_samples(member: Member, columns: Columns, scaled: int) -> str | None:
    """Why it cannot take part in a run with these columns, which scales so many numbers."""
    ours, its = ([*map(fold_case, list_features(own))] for own in (columns, member.columns))
    if ours != its:
        odd = sorted(set(ours) ^ set(its))
        how = f"differ from the run's in {abridge(odd):.300}" if odd else "are in another order"
        return f"its columns {how}. List those that all devices have in data.features."
    # (Σx)² ≤ n·Σx² holds for any numbers.
    are_sound = len(member.sums) == scaled and all(
        0 <= count <= member.examples
        and 0 <= squares <= 1e61 * count
        and total**2 <= 1.001 * count * squares
        for count, total, squares in member.sums
    )
    return None if are_sound or not scaled else "the sums of its samples make no sense."


def pool_sums(experiment: Experiment, members: Sequence[Member]) -> np.ndarray:
    """A run that distrusts its devices' updates distrusts their sums too."""
    sums = [np.array(member.sums).T for member in sorted(members, key=lambda own: own.title)]
    return np.sum(sums, 0) if experiment.aggregator.name == "mean" else pool_robustly(sums)
