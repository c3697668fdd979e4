"""What single updates of round 1 give away to a server that sees them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from clients import Client, Memory
from fedsys.data import Dataset, Images
from fedsys.experiment.assembly import assemble_server
from fedsys.experiment.private import protect
from fedsys.experiment.resolution import override
from fedsys.experiment.schema import Experiment
from fedsys.experiment.workspace import Workspace
from fedsys.parts.layout import Layout, Sharing
from fedsys.parts.randomness import numpy_generator
from fedsys.privacy.inversion import read_classes, rebuild_pictures
from fedsys.round.arrivals import decode
from fedsys.round.loop import begin_round, give_jobs
from fedsys.round.server import ServerState
from fedsys.tasks.base import derive_task
from fedsys.training.settings import Training
from fedsys.updates.replies import Update

SHEET = "rebuilt.png"
MOST_CLIENTS = 20
PROBES, PROBE_SIZE = 3, 4


class Eavesdropper:
    """It gives real clients their first job, and reads their replies as the server does."""

    def __init__(self, experiment: Experiment, dataset: Dataset, scratch: Path) -> None:
        self.experiment = experiment = override(experiment, {"attack.name": "none"})
        self.scratch = scratch
        self.task = task = derive_task(dataset)
        state, roles = experiment.initial_state(dataset), experiment.roles(task)
        sharing = Sharing.of(roles, state)
        self.model = Layout(sharing.travelling(state), roles)
        self.volumes = experiment.volumes(dataset)
        self.workspace = Workspace(experiment, dataset, True, sharing)
        self.server = assemble_server(experiment, dataset, experiment.network(task), roles)

    def find_client(self, number: int) -> Client:
        return self.workspace.client(number, Memory(Path(mkdtemp(dir=self.scratch))), True)

    def overhear(self, client: Client) -> Tensor:
        server = protect(self.server, self.experiment, client.memory.folder / "server.json")
        round = begin_round(server, ServerState(0, self.model.state), self.volumes)
        round.idle = range(len(self.volumes))
        give_jobs(round, [client.number])
        round.limits = server.max_examples, float("inf")
        update = decode(round, client.number, client.answer(round.jobs[client.number]))
        return update.delta if isinstance(update, Update) else torch.zeros_like(self.model.flat)


def examine_updates(
    experiment: Experiment, dataset: Dataset, scratch: Path, folder: Path
) -> dict[str, Any]:
    """Nothing, for a task with no classes. Rebuilt pictures go to a sheet in the folder."""
    (folder / SHEET).unlink(missing_ok=True)
    if dataset.targets != "classes":
        return {}
    spy = Eavesdropper(experiment, dataset, scratch)
    if read_classes(spy.model.flat, spy.model, spy.task.classes) is None:
        return {}
    return _read_shares(spy) | _probe(spy, dataset.train, folder)


def _read_shares(spy: Eavesdropper) -> dict[str, Any]:
    """How well the last layer tells in which classes a client differs from the others."""
    read, true = [], []
    for client in map(spy.find_client, range(min(MOST_CLIENTS, len(spy.volumes)))):
        read.append(read_classes(spy.overhear(client), spy.model, spy.task.classes))
        true.append(np.bincount(client.data.labels, minlength=spy.task.classes) / len(client.data))
    centred = (torch.from_numpy(own - own.mean(0)) for own in (np.array(read), np.array(true)))
    return {"class_shares_correlation": _correlate(*centred)}


def _probe(spy: Eavesdropper, samples: Images, folder: Path) -> dict[str, Any]:
    """The worst case: a client that takes one plain step on a few samples of different classes."""
    rng = numpy_generator(spy.experiment.seed, "probes")
    usual = spy.experiment.train
    classes = np.unique(samples.labels)
    size = min(PROBE_SIZE, max(1, len(classes) // 2))
    training = Training(batches=1, batch_size=max(2, size), precision="fp32", device=usual.device)
    right, pairs = 0, []
    likeness: list[float | None] = []
    baseline: list[float | None] = []
    for _ in range(PROBES):
        client = spy.find_client(0)
        labels = rng.choice(classes, size, replace=False)
        own, others = np.transpose(
            [rng.choice(np.flatnonzero(samples.labels == c), 2) for c in labels]
        )
        if client.data.sample_shape != samples.sample_shape:  # it trains on stored features
            client = replace(client, model=spy.workspace.network(), sharing=spy.workspace.sharing)
        client = replace(client, data=samples[own], training=training)
        update = spy.overhear(client)
        leads = read_classes(update, spy.model, spy.task.classes)
        assert leads is not None
        right += len(set(leads.topk(size).indices.tolist()) & set(labels.tolist()))
        pictures, targets = client.data.tensors(client.device)
        if not samples.are_pictures:
            continue
        rebuilt = rebuild_pictures(client, spy.model, update, targets, pictures.shape)
        if rebuilt is not None:
            pairs.append(torch.cat([pictures, rebuilt], 2).cpu())
            likeness += map(_correlate, rebuilt, pictures)
            baseline += map(_correlate, rebuilt, samples[others].tensors(client.device)[0])
    found: dict[str, Any] = {"labels_read": right, "labels": PROBES * size}
    found["labels_by_chance"] = PROBES * size * size / spy.task.classes
    if pairs:
        _save_sheet(torch.cat(pairs), folder / SHEET)
        found["rebuilt_correlation"] = float(np.mean([own or 0 for own in likeness]))
        found["rebuilt_correlation_with_others"] = float(np.mean([own or 0 for own in baseline]))
    return found


def _correlate(first: Tensor, second: Tensor) -> float | None:
    correlation = torch.stack([first.flatten(), second.flatten()]).corrcoef()[0, 1]
    return float(correlation) if correlation.isfinite() else None


def _save_sheet(pairs: Tensor, path: Path) -> None:
    """The pictures in a row, each above what was made of it."""
    pixels = (255 * torch.cat(list(pairs), 2)).round().byte()
    sheet = Image.fromarray((pixels.movedim(0, -1) if len(pixels) == 3 else pixels[0]).numpy())
    zoom = max(1, 192 // sheet.height)
    sheet.resize((zoom * sheet.width, zoom * sheet.height), Image.Resampling.NEAREST).save(path)


def describe_leakage(found: dict[str, Any], folder: Path) -> Iterator[str]:
    if "labels" not in found:
        yield "No single update was examined, which needs a layer with a row for each class."
        return
    if (shares := found["class_shares_correlation"]) is not None:
        yield f"Labels: a client's update and its shares of the classes correlate {shares:.2f}."
    yield (
        f"Labels: single steps on a few samples gave away {found['labels_read']} of "
        f"{found['labels']}, where chance gives {found['labels_by_chance']:.1f}."
    )
    if "rebuilt_correlation" in found:
        yield (
            f"Pictures: those rebuilt from them correlate {found['rebuilt_correlation']:.2f} with "
            f"the originals, and {found['rebuilt_correlation_with_others']:.2f} with others of "
            f"their class. See {folder / SHEET}"
        )
    else:
        yield "Pictures: this attack needs pictures that a gradient can reach, so it rebuilt none."
