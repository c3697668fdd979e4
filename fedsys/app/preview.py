"""`fedsys data`: what a run would read, and a sheet of samples and of each client's classes."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from fedsys.data import Dataset, Images
from fedsys.data.dataset import tabulate_classes
from fedsys.data.readers.sheet import SUFFIXES, list_features
from fedsys.errors import InputError
from fedsys.evaluation.overlays import lay_over
from fedsys.experiment.config import Overrides, read_overrides
from fedsys.experiment.loading import (
    class_counts,
    keep_recorded_rules,
    load_data,
    refuse_without_effect,
)
from fedsys.experiment.resolution import assemble, override, resolve
from fedsys.experiment.schema import Experiment
from fedsys.models.scaling import add_up, derive_scaling
from fedsys.runs.folder import RunFolder
from fedsys.studies.charts import use_style
from fedsys.system.files import expand_home, list_bundled
from fedsys.system.terminal import printable, show_progress
from fedsys.tasks.base import derive_task

SAMPLES = 8
"""Of each class."""
MAX_CLASSES = 100
MAX_CLIENTS = 1000
MAX_NAME = 28
TILE = 48
GAP = 3


def preview(source: str, overrides: Overrides, out: Path) -> None:
    """Say what a run would read, and draw its sheet. Nothing is trained."""
    experiment = _experiment(source, overrides)
    with show_progress():
        dataset = load_data(experiment, reasons=None)
        if experiment.data.rules.strict:
            refuse_without_effect(experiment.data.without_effect(dataset))
        if dataset.train.labels.ndim > 1:
            dataset = dataset._replace(classes=("all",))
        for line in tabulate_classes(dataset):
            print(printable(line))
        if derive_task(dataset).has_rows:
            for line in _tabulate_features(dataset):
                print(printable(line))
            dataset = _standardise(dataset)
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
    name = "table" if path.suffix.lower() in SUFFIXES and not path.is_dir() else "folder"
    data = read_overrides({"data.name": name, "data.path": path})
    return assemble(data, read_overrides(overrides))


def _tabulate_features(dataset: Dataset) -> Iterator[str]:
    """A line for each feature of the training rows, and the setting that fixes a table's."""
    sums = add_up(dataset.train, of_features=True, of_targets=False)
    features = list_features(dataset.columns)
    names = features or range(sums.shape[1])
    rows = zip(len(dataset.train) - sums[0], *derive_scaling(sums), names, strict=True)
    yield f"{'gaps':>12}{'mean':>12}{'deviation':>12}   feature"
    for gaps, mean, deviation, name in rows:
        yield f"{gaps:12,.0f}{mean:12.4g}{deviation:12.4g}   {name}"
    if any(column.categories for column in dataset.columns):
        listed = json.dumps(features, ensure_ascii=False, separators=(",", ":"))
        yield f"Real devices and private runs need data.features={shlex.quote(listed)}"


def _standardise(dataset: Dataset) -> Dataset:
    """So that the sheet shows more of a row than its largest feature."""
    mean, deviation = derive_scaling(add_up(dataset.train, of_features=True, of_targets=False))
    scores = (dataset.train.pixels - mean) / np.where(deviation, deviation, 1)
    return dataset._replace(train=dataset.train.replace(pixels=np.nan_to_num(scores)))


def save_sheet(dataset: Dataset, class_counts: np.ndarray, path: Path) -> None:
    """`class_counts` is clients x classes. The suffix of `path` gives the format."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with use_style():
            _draw(dataset, class_counts).savefig(path, dpi=130, format=path.suffix[1:] or "png")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {path}: {error}. Choose another --out.") from None


def _draw(dataset: Dataset, class_counts: np.ndarray) -> Figure:
    """A row for each class: its samples, and beside them how many of it each client holds."""
    classes = dataset.classes[:MAX_CLASSES]
    figure = Figure((10, 0.7 + 0.4 * len(classes)), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(0.4 * SAMPLES, 5))
    images = dataset.train or dataset.test
    rows = [_draw_row(images[images.strata == label]) for label in range(len(classes))]
    left.imshow(np.vstack(rows), aspect="auto", extent=(0, SAMPLES, len(classes) - 0.5, -0.5))
    left.set_yticks(range(len(classes)), [printable(name)[:MAX_NAME] for name in classes])
    left.set_xticks([])
    left.spines[:].set_visible(False)
    left.set_title("Samples" + _note_limit(len(classes), len(dataset.classes), "classes"))
    _draw_mix(right, class_counts[:MAX_CLIENTS, : len(classes)])
    right.set_title("Samples by client" + _note_limit(MAX_CLIENTS, len(class_counts), "clients"))
    figure.colorbar(right.images[0], aspect=max(5, 3 * len(classes)), shrink=1)
    return figure


def _draw_mix(axes: Axes, counts: np.ndarray) -> None:
    top = max(counts.max(initial=0), 1)
    axes.imshow(counts.T, "Blues", vmin=0, vmax=top, aspect="auto", interpolation="none")
    axes.set(xlabel="Client", yticks=[])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if len(counts) <= 12:
        for (client, label), count in np.ndenumerate(counts):
            ink = "white" if count > 0.6 * top else "black"
            axes.text(client, label, str(count), ha="center", va="center", color=ink, size=8)


def _draw_row(images: Images) -> np.ndarray:
    row = np.full((TILE + GAP, SAMPLES * (TILE + GAP), 3), 255, np.uint8)
    images = images.subsampled(SAMPLES)
    has_masks = images.are_pictures and images.labels.ndim == 3 and images.labels.dtype == np.uint8
    samples = lay_over(images.pixels, images.labels) if has_masks else images.pixels
    for place, sample in enumerate(samples):
        tile = Image.fromarray(_as_picture(sample)).resize((TILE, TILE), Image.Resampling.BOX)
        left = place * (TILE + GAP)
        row[:TILE, left : left + TILE] = np.asarray(tile)
    return row


def _as_picture(sample: np.ndarray) -> np.ndarray:
    """Frames are summed over time, and a time series has its time from left to right."""
    if sample.ndim == 1:
        return colormaps["RdBu_r"](0.5 + sample[None] / 6, bytes=True)[..., :3]
    if sample.ndim == 3:
        return np.broadcast_to(sample, (*sample.shape[:2], 3)).copy()
    values = sample.astype(float)
    values = values.sum((0, 1)) if sample.ndim == 4 else values.T
    return colormaps["magma"]((values - values.min()) / (np.ptp(values) or 1), bytes=True)[..., :3]


def _note_limit(shown: int, count: int, what: str) -> str:
    return f", for the first {shown:,} of {count:,} {what}" if count > shown else ""
