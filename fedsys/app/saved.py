"""What can be done with a finished run's model."""

from os import PathLike
from pathlib import Path
from typing import Any

from torch import nn

from fedsys.data import Dataset, Images
from fedsys.data.dataset import FORM_SETTINGS, MIN_SIDE, Data
from fedsys.data.names import abridge, fold_case
from fedsys.data.readers.pictures import Conversion
from fedsys.data.readers.sheet import Columns, list_features, read_columns
from fedsys.data.table import Table
from fedsys.errors import InputError
from fedsys.evaluation.panels import Classifier, Explained
from fedsys.evaluation.scoring import list_scorers
from fedsys.evaluation.view import View
from fedsys.experiment.config import FlatConfig, Overrides, read_overrides
from fedsys.experiment.loading import READER, load_data, recorded_config, refuse_without_effect
from fedsys.experiment.registry import SECTIONS
from fedsys.experiment.resolution import assemble, override
from fedsys.experiment.schema import Experiment
from fedsys.models import Task
from fedsys.parts.state import State
from fedsys.runs.folder import RunFolder, fresh_folder
from fedsys.system.files import expand_home
from fedsys.system.hardware import pick_device, thread_pool
from fedsys.system.terminal import show_progress
from fedsys.tasks.alarms import THRESHOLD
from fedsys.tasks.base import derive_task

Run = str | PathLike[str]
Client = int | str | None
"""A client's number, or its owner's name. None stands for the global model."""
OF_A_MODEL = ("data", "task", "model", "encoder")
TRAINING_ONLY = tuple(f"{n}." for n, own in SECTIONS.items() if own.bases and n not in OF_A_MODEL)
FORM_KEYS = [f"data.{name}" for name in (*FORM_SETTINGS, "test_owners", "repository")]
FORM_KEYS.remove("data.time_bins")
FORM_KEYS += ["data.target", "data.missing", "data.decimal", "data.sheet", "data.test_path"]
"""They say what form one data set has, and so not that of a data set with another name."""
TABLE_KEYS = [f"data.{name}" for name in Table.model_fields if name not in Data.model_fields]
EVALUATION_KEYS = (
    "data.name",
    "data.path",
    *FORM_KEYS,
    "data.reader_version",
    "data.test_noise",
    "data.validation",
    "eval.split",
    "eval.max_samples",
    "model.channel",
    "model.snr_db",
    "train.device",
    "workers",
)


def load(run: Run, *, client: Client = None) -> nn.Module:
    """A finished run's model, or a client's, on the CPU, in evaluation mode. It needs no data."""
    return open_run(run, client=client)[0].model


def open_run(
    run: Run, overrides: FlatConfig | None = None, client: Client = None
) -> tuple[Classifier, Experiment]:
    """Of the user's parts it imports the task, model and encoder; with `overrides`, the data."""
    path = expand_home(run)
    # A device turns its link to the latest model at any time, and the files must be of one.
    folder = RunFolder(path.resolve() if path.is_symlink() else path)
    state, saved = folder.load_model()
    own = _load_own(folder, saved.get("personal"), client)
    shape = saved["channels"], saved["side"], len(saved["classes"]), saved["frames"]
    task = Task(*shape, saved.get("targets", "classes"), tokens=saved.get("tokens", False))
    unneeded = (*TRAINING_ONLY, "personal.") + (("data.", "eval.") if overrides is None else ())
    recorded = recorded_config(folder)
    config = {key: value for key, value in recorded.items() if not key.startswith(unneeded)}
    if overrides is not None:
        config |= _as_trained(task, saved["classes"])
        if overrides.get("data.name", config["data.name"]) != config["data.name"]:
            config = {key: value for key, value in config.items() if key not in FORM_KEYS}
        config = _with_columns(config, overrides, read_columns(saved))
    experiment = assemble(config, {"data.name": config.get("data.name", "folder")}, overrides or {})
    model = experiment.network(task, saved.get("description"))
    try:
        model.load_state_dict(state | own)
    except RuntimeError:
        raise InputError(f"{folder.config} no longer describes the model beside it.") from None
    white_level = float(recorded.get("data.white_level") or 0) or None
    conversion = Data(reader_version=int(recorded[READER])).rules.choose(Conversion)(white_level)
    classes = tuple(saved["classes"])
    threshold = saved.get(THRESHOLD) if client is None else None  # it is the global model's
    classifier = Classifier(model.eval(), task, classes, conversion, threshold, experiment.task)
    return classifier._replace(columns=read_columns(saved)), experiment


def _with_columns(config: FlatConfig, overrides: FlatConfig, columns: Columns) -> FlatConfig:
    """Any table gives the features that the model was trained on. Other data has no columns."""
    if not columns:
        return config
    path = overrides.get("data.path", config["data.path"])
    if str(path).lower().endswith(".npz"):
        return config | dict.fromkeys(TABLE_KEYS) | {"data.owner": None}
    config = config | {"data.categorical": None, "data.features": list_features(columns)}
    config["data.numeric"] = [name for name, categories in columns if not categories] or None
    if path != config["data.path"]:  # it is not the table that those went with
        config |= {"data.test_path": None}
    return config


def _load_own(folder: RunFolder, personal: dict[str, Any] | None, client: Client) -> State:
    if client is None:
        if personal and not personal["has_global"]:
            raise InputError(
                f"{folder.path} has no global model, as its clients keep personal.weights. Choose "
                "one's with --client."
            )
        return {}
    if not personal:
        raise InputError(f"All clients of {folder.path} have the same model. Leave --client out.")
    return folder.load_own(personal["round"], _find_client(folder, client))


def _find_client(folder: RunFolder, client: int | str) -> int:
    """An owner's name goes before a number, as owners may be named by numbers."""
    owners = folder.summary().get("owners", [])
    if isinstance(client, str) and client in owners:
        return owners.index(client)
    if not (held := folder.list_own()):
        raise InputError("Each device has kept its own model, which is its models/latest.")
    if str(client) not in map(str, held) or (owners and isinstance(client, str)):
        known = abridge(owners) if isinstance(client, str) and owners else f"0 to {max(held)}"
        raise InputError(f"{folder.path} has no client {client!r}. Its clients are {known}.")
    return int(client)


def _as_trained(task: Task, classes: list[str]) -> FlatConfig:
    """Other data gets the size and the labels that the model was trained on."""
    settings: FlatConfig = {}
    if task.side >= MIN_SIDE:  # arrays of frames may be smaller, and are never resized
        settings["data.image_size"] = task.side
    if task.frames:
        settings["data.time_bins"] = task.frames
    are_distinct = len(set(map(fold_case, classes))) == len(classes)
    if are_distinct and task.targets != "any":  # an array's labels may differ in case alone
        settings["data.classes"] = classes
    return settings


def evaluate(
    run: Run, overrides: Overrides | None = None, *, whole: bool = False, client: Client = None
) -> dict[str, Any]:
    """A finished run's metrics on other data, noise or SNR. With `whole`, on all of that data.

    A client's own model is scored on its own test samples, unless other data is named.
    """
    layer = evaluation_layer(overrides)
    classifier, experiment, dataset = open_with_data(run, layer, whole, client)
    model = classifier.model.to(pick_device(experiment.train.device))
    owners = RunFolder(expand_home(run)).summary().get("owners", ())
    with thread_pool(experiment.worker_count(), experiment.train.threads) as pool:
        view = View(model, dataset, experiment.eval, experiment.task, pool)
        for observe in list_scorers(owners, classifier.threshold):
            observe(view)
    return view.metrics


def evaluation_layer(overrides: Overrides | None) -> FlatConfig:
    layer = read_overrides(overrides or ())
    if unread := [key for key in layer if key not in EVALUATION_KEYS]:
        raise InputError(
            f"Evaluation does not read {unread[0]}, only {', '.join(EVALUATION_KEYS)}."
        )
    return layer


def open_with_data(
    run: Run, layer: FlatConfig, whole: bool = False, client: Client = None
) -> tuple[Classifier, Experiment, Dataset]:
    """The run's model, and data to score it on: its own, or what `layer` names."""
    # How the run was scored as it went, or was tuned, is not inherited.
    afresh: FlatConfig = {"train.device": "auto", "eval.split": "test", "eval.max_samples": None}
    if layer.get("eval.split") != "validation":
        afresh["data.validation"] = 0
    if "data.name" in layer:
        afresh["data.path"] = None
    classifier, experiment = open_run(run, afresh | layer, client)
    if whole:  # the training images are to be scored too, under the same noise
        everything = {"data.train_noise": experiment.data.test_noise, "data.validation": 0}
        experiment = override(experiment, everything | {"eval.split": "test"})
    with show_progress():
        dataset = load_data(experiment, "test" if whole else "split", describe=False)
    if dataset.columns != classifier.columns and dataset.columns:
        raise InputError("The model was not trained on a table, so it knows no columns.")
    if derive_task(dataset) != classifier.task or dataset.classes != classifier.classes:
        raise InputError(
            f"{experiment.data.name} has other classes or colour channels than the model was "
            "trained on. Check data.name and data.path."
        )
    folder = RunFolder(expand_home(run))
    recorded = recorded_config(folder)
    _refuse_misread(experiment, dataset, layer, recorded)
    if client is not None and not whole and not _is_other_data(layer, recorded):
        dataset = _keep_own_samples(experiment, dataset, recorded, _find_client(folder, client))
    if whole:
        dataset = dataset._replace(test=Images.joined([dataset.train, dataset.test]))
    return classifier, experiment, dataset


def _keep_own_samples(
    experiment: Experiment, dataset: Dataset, recorded: FlatConfig, client: int
) -> Dataset:
    """They were dealt by the shares that the run trained on, which its validation data lacked."""
    dealing = {k: v for k, v in recorded.items() if k.startswith(("partition.", "data.validation"))}
    as_run = override(experiment, dealing)
    trained = dataset if as_run.data == experiment.data else as_run.load_data()
    own = experiment.eval.images(trained)[as_run.deal_held_out(trained)[client]]
    if not own:
        raise InputError(f"Client {client} has no samples of its own. Give some with data.path.")
    return dataset._replace(test=own, validation=own)


def _is_other_data(layer: FlatConfig, recorded: FlatConfig) -> bool:
    sources = ("data.name", "data.path", "data.test_path", "data.repository")
    return any(key in layer and layer[key] != recorded.get(key) for key in sources)


def _refuse_misread(
    experiment: Experiment, dataset: Dataset, layer: FlatConfig, recorded: FlatConfig
) -> None:
    """Only the run's own data may be read with the doubts and the choice of classes that it had."""
    is_other = _is_other_data(layer, recorded)
    remarks = dataset.remarks
    if remarks.left_out and (is_other or not recorded.get("data.classes")):
        raise InputError(
            f"The data has classes that the model lacks: {abridge(sorted(remarks.left_out))}. "
            "Rename them, or leave them out with data.ignore."
        )
    if remarks.warnings and is_other and READER not in layer:
        raise InputError(
            f"{remarks.warnings[0]} To read it as the run read its own data all the same, set "
            f"{READER}={recorded[READER]}."
        )
    idle = experiment.data.without_effect(dataset)
    refuse_without_effect([name for name in idle if f"data.{name}" in layer])


def save_panels(explained: Explained, folder: Path) -> Path:
    """Write the panels into `folder`, or beside it if it is taken. Returns where they are."""
    folder = fresh_folder(folder)
    for name, panel in explained.panels():
        panel.save(folder / f"{name}.png")
    explained.sheet().save(folder.with_name(f"{folder.name}.explained.png"))
    return folder
