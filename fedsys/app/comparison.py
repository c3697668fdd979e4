"""Scores a new model beside the live one, on the same held-out samples."""

from typing import Literal, NamedTuple

import torch
from flwr.app import Context, Message

from fedsys.app.saved import open_run
from fedsys.data import Dataset
from fedsys.data.names import fold_case
from fedsys.errors import InputError
from fedsys.evaluation.view import compute_outputs
from fedsys.experiment.resolution import override
from fedsys.experiment.schema import Experiment
from fedsys.runtime import messages
from fedsys.runtime.nodes.device_scores import refuse_scoring
from fedsys.runtime.nodes.node import Node
from fedsys.runtime.nodes.shelf import Shelf
from fedsys.runtime.nodes.switching import open_shelf
from fedsys.system.hardware import thread_pool
from fedsys.tasks.base import Tally, derive_task, write_tally


class HeldOut(NamedTuple):
    """The samples that a run was scored on, and how they were read."""

    experiment: Experiment
    dataset: Dataset
    unsplit: Literal["split", "test"]

    def tally(self, shelf: Shelf, name: str) -> Tally:
        """Of the answers that `fedsys predict` would give, with the classes in this run's order."""
        if not shelf.holds(name):
            raise InputError(f"There is no copy of {name} to score.")
        classifier, _ = open_run(shelf.path / name)
        experiment, dataset, unsplit = self
        ours, its = (list(map(fold_case, own)) for own in (dataset.classes, classifier.classes))
        if sorted(ours) != sorted(its):
            raise InputError(f"{name} has other classes.")
        if classifier.columns != dataset.columns:
            raise InputError(f"{name} takes other columns.")
        task = classifier.task
        if task != derive_task(dataset):  # a sample's side of the split does not depend on its size
            sizes = {"data.image_size": task.side, "data.time_bins": task.frames}
            resized = override(experiment, {key: size for key, size in sizes.items() if size})
            dataset = resized.load_data(unsplit)
        if task != derive_task(dataset):
            raise InputError(f"{name} takes another kind of sample.")

        # All of them, although a quick trial may have scored itself on a few.
        images = experiment.eval.model_copy(update={"max_samples": None}).images(dataset)
        with thread_pool(1, experiment.train.threads) as pool:
            outputs = compute_outputs(classifier.model, images, pool)
        if classifier.threshold is not None:
            outputs[:, 1] -= classifier.threshold
        if classifier.classes != dataset.classes:
            outputs = outputs[:, [its.index(name) for name in ours]]
        return experiment.task.add_up(outputs, torch.tensor(images.labels))


def compare(message: Message, context: Context) -> Message:
    """A device's part, where the server has no data. Only two sets of sums leave."""
    shelf = open_shelf(context)
    try:
        workspace = Node.of(message, context).workspace
        refuse_scoring(workspace.experiment)
        held_out = HeldOut(workspace.experiment, workspace.dataset, "split")
        models = {"new": messages.read_model_name(message), "live": shelf.live}
        sums = [write_tally(f"{role}/", held_out.tally(shelf, n)) for role, n in models.items()]
    except InputError as error:
        return messages.failure(str(error), to=message)
    return messages.metrics_message(sums[0] | sums[1], to=message)
