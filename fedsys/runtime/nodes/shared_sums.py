"""What devices tell the server before round 1, so that all encode and scale their samples alike."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fedsys.data import Dataset
from fedsys.data.names import abridge, fold_case
from fedsys.data.readers.sheet import Columns, list_features
from fedsys.errors import InputError
from fedsys.experiment.private import list_unlisted
from fedsys.experiment.schema import Experiment
from fedsys.experiment.workspace import Workspace
from fedsys.models.scaling import add_up, pool_robustly
from fedsys.runtime.messages import Member
from fedsys.system.terminal import log, printable
from fedsys.tasks.base import Task, derive_task

# On a device.


@contextmanager
def keep_cause_at_home(is_telling: bool) -> Iterator[None]:
    """A refusal goes to the server, and what is wrong with data is told by quoting or counting."""
    try:
        yield
    except InputError as error:
        if not is_telling:
            raise
        log.error("Error: %s", printable(str(error)))
        raise InputError(
            "Its data cannot be used with these settings. The cause may tell of a sample, so it is "
            "only in the device's own log."
        ) from None


def refuse_unlisted_categories(experiment: Experiment, dataset: Dataset) -> None:
    """Its own categories are values from its rows, so they never leave it."""
    for name in list_unlisted(experiment, dataset):
        raise InputError(
            f"Its column {name!r} has categories. List all columns in data.features, as "
            f"in [age,{name}=A,{name}=B], so that all devices encode them alike."
        )


def describe_samples(workspace: Workspace, number: int) -> dict[str, Any]:
    """Fields of its `Member`. In a private run it says nothing of how many they are."""
    dataset, samples = workspace.dataset, workspace.images(number)
    fields: dict[str, Any] = {"task": derive_task(dataset), "columns": dataset.columns}
    if workspace.experiment.is_private:
        return fields | {"examples": 1}
    scaling = workspace.experiment.choose_scaling(derive_task(dataset))
    sums = add_up(samples, *scaling).T.tolist()
    return fields | {"examples": len(samples), "skipped": len(dataset.skipped), "sums": sums}


# On the server.


def count_scaled(experiment: Experiment, task: Task) -> int:
    of_features, of_targets = experiment.choose_scaling(task)
    return 0 if experiment.is_private else of_features * task.channels + of_targets * task.classes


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
