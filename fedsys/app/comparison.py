"""Scores a new model beside the live one, on the same held-out samples."""

from typing import Literal, NamedTuple

import numpy as np
from flwr.app import Context, Message

from fedsys.app.saved import open_run
from fedsys.data import Dataset
from fedsys.data.names import fold_case
from fedsys.errors import InputError
from fedsys.evaluation.view import compute_outputs
from fedsys.experiment.resolution import override
from fedsys.experiment.schema import Experiment
from fedsys.runtime import messages
from fedsys.runtime.nodes.node import Node
from fedsys.runtime.nodes.shelf import Shelf
from fedsys.runtime.nodes.switching import open_shelf
from fedsys.system.hardware import thread_pool
from fedsys.tasks.alarms import compute_leads
from fedsys.tasks.base import derive_task
from fedsys.tasks.classification import count_confusion


class HeldOut(NamedTuple):
    """The samples that a run was scored on, and how they were read."""

    experiment: Experiment
    dataset: Dataset
    unsplit: Literal["split", "test"]

    def confusion(self, shelf: Shelf, name: str) -> np.ndarray:
        """Of the answers that `fedsys predict` would give, with the classes in this run's order."""
        if not shelf.holds(name):
            raise InputError(f"There is no copy of {name} to score.")
        classifier, _ = open_run(shelf.path / name)
        experiment, dataset, unsplit = self
        ours, its = (list(map(fold_case, own)) for own in (dataset.classes, classifier.classes))
        if sorted(ours) != sorted(its):
            raise InputError(f"{name} has other classes.")
        task = classifier.task
        if task != derive_task(dataset):  # a sample's side of the split does not depend on its size
            sizes = {"data.image_size": task.side, "data.time_bins": task.frames}
            resized = override(experiment, {key: size for key, size in sizes.items() if size})
            dataset = resized.data.load(experiment.seed, unsplit)
        if task != derive_task(dataset):
            raise InputError(f"{name} takes another kind of sample.")

        # All of them, although a quick trial may have scored itself on a few.
        images = experiment.eval.model_copy(update={"max_samples": None}).images(dataset)
        with thread_pool(1, experiment.train.threads) as pool:
            logits = compute_outputs(classifier.model, images, pool)
        answers = logits.argmax(1).numpy()
        if classifier.threshold is not None:
            answers = (compute_leads(logits) > classifier.threshold).astype(int)
        if classifier.classes != dataset.classes:
            answers = np.array([ours.index(own) for own in its])[answers]
        return count_confusion(images.labels, answers, len(ours))


def compare(message: Message, context: Context) -> Message:
    """A device's part, where the server has no data. Only two confusion matrices leave."""
    shelf = open_shelf(context)
    try:
        workspace = Node.of(message, context, simulated=False).workspace
        held_out = HeldOut(workspace.experiment, workspace.dataset, "split")
        models = {"new": messages.read_model_name(message), "live": shelf.live}
        counts = {role: held_out.confusion(shelf, name) for role, name in models.items()}
    except InputError as error:
        return messages.failure(str(error), to=message)
    return messages.metrics_message({k: v.ravel().tolist() for k, v in counts.items()}, to=message)


def judge(new: np.ndarray, live: np.ndarray) -> tuple[bool, str]:
    """Whether the new model is no worse, and the figures. Both are confusion matrices.

    Accuracy alone would favour a model that never raises a rare alarm, and the mean of the
    classes' recalls alone one that raises it too often. So neither may fall.
    """
    present = new.sum(1) > 0
    if present.sum() < 2:
        return False, "the held-out samples are all of one class, which shows nothing."
    accuracy = [own.trace() / own.sum() for own in (new, live)]
    recall = [(own.diagonal()[present] / own.sum(1)[present]).mean() for own in (new, live)]
    figures = (
        f"on {new.sum():,} held-out samples its accuracy is {accuracy[0]:.1%} against "
        f"{accuracy[1]:.1%}, and its balanced accuracy {recall[0]:.1%} against {recall[1]:.1%}."
    )
    return accuracy[0] >= accuracy[1] and recall[0] >= recall[1] - 1e-12, figures
