"""`fedsys audit --privacy`: one run with canaries in it, and what its model gives away."""

import json
from collections.abc import Iterator
from concurrent.futures import Executor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedsys.data import Dataset, Images
from fedsys.errors import InputError
from fedsys.evaluation.view import compute_outputs
from fedsys.experiment.inprocess import LocalFleet
from fedsys.experiment.loading import fit_to_data, load_data
from fedsys.experiment.resolution import override
from fedsys.experiment.schema import Experiment
from fedsys.experiment.serving import serve
from fedsys.experiment.start import start_run
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout, Sharing
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.privacy.canaries import CONFIDENCE, bound_epsilon, make_canaries, score_canaries
from fedsys.privacy.settings import ClientPrivacy
from fedsys.runs.folder import RunFolder, cannot_write
from fedsys.studies.leakage import describe_leakage, examine_updates
from fedsys.system.files import write_atomically
from fedsys.system.hardware import pick_device, thread_pool
from fedsys.system.terminal import log
from fedsys.tasks import alarms
from fedsys.tasks.base import derive_task
from fedsys.training.hooks import Job
from fedsys.updates.replies import EXAMPLES, Reply, count_bytes
from fedsys.updates.uplink import Uplink

FINDINGS = "privacy.json"
MOST_CANARIES = MOST_OUTSIDERS = 1000
CANARY_CLIENTS = 400
FEWEST_SAMPLES = 100
LOUDNESS = 100
"""A canary client's update is so many times as long as the clip, which puts that to the test."""


class CanaryFleet(LocalFleet):
    """It has more clients, each of which always sends one random direction of its own.

    They are from Andrew et al., arXiv 2302.03098.
    """

    def __init__(
        self, experiment: Experiment, dataset: Dataset, pool: Executor, planted: list[int]
    ) -> None:
        super().__init__(experiment, dataset, pool)
        self.clip = getattr(experiment.privacy, "clip", 0.0)
        self.canaries = dict(enumerate(planted, len(self.volumes)))
        self.volumes |= dict.fromkeys(self.canaries, 1)

    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        yield from super().deliver_jobs([c for c in cohorts if c[0].client not in self.canaries])
        for job in (c[0] for c in cohorts if c[0].client in self.canaries):
            model = Layout(job.download, self.sharing.roles)
            update = LOUDNESS * self.clip * _draw_direction(self.canaries[job.client], model)
            uplink = Uplink(Context(model, key=(job.codec_key,)), job.codec)
            sent = uplink.pack(model.unflatten(model.flat + update), numpy_generator("canary"))
            yield job.client, Reply(sent, {EXAMPLES: 1}, count_bytes(sent))


def audit_privacy(experiment: Experiment, folder: Path) -> None:
    """Write the findings into the folder, and print them."""
    if not experiment.has_global_model:
        raise InputError("A privacy audit needs a global model. Set personal.weights=none.")
    experiment = override(experiment, {"privacy.secure_sum": False})  # the model is the same
    dataset = load_data(experiment)
    experiment = fit_to_data(experiment, dataset)
    if sum(experiment.volumes(dataset).values()) < FEWEST_SAMPLES:
        raise InputError(f"A privacy audit needs {FEWEST_SAMPLES} training samples or more.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise cannot_write(folder, error) from None
    threads_before = torch.get_num_threads()
    torch.set_num_threads(experiment.train.threads)
    try:
        with (
            TemporaryDirectory() as scratch,  # a model with canaries in it is of no other use
            thread_pool(experiment.worker_count(), experiment.train.threads) as pool,
        ):
            findings = _train_and_test(experiment, dataset, RunFolder(Path(scratch, "run")), pool)
            findings |= examine_updates(experiment, dataset, Path(scratch), folder)
    finally:
        torch.set_num_threads(threads_before)
    write_atomically(folder / FINDINGS, json.dumps(findings, indent=2).encode() + b"\n")
    log.info("\n%s", "\n".join([*_describe(findings), *describe_leakage(findings, folder)]))
    log.info("The figures are in %s", folder / FINDINGS)


def _train_and_test(
    experiment: Experiment, dataset: Dataset, run: RunFolder, pool: Executor
) -> dict[str, Any]:
    rng = numpy_generator(experiment.seed, "audit")
    # Those that clients hold. With a limit on their number, a canary might never be dealt.
    order = rng.permutation(np.unique(np.concatenate(experiment.shares(dataset))))
    experiment = override(experiment, {"partition.max_samples": None})
    held = min(MOST_OUTSIDERS, len(order) // 10)
    outsiders, train = dataset.train.view(order[:held]), dataset.train.view(np.sort(order[held:]))
    of_clients = isinstance(experiment.privacy, ClientPrivacy)
    count = CANARY_CLIENTS if of_clients else min(MOST_CANARIES, len(train) // 4)
    coins = rng.random(count) < 0.5
    real = len(train)
    if not of_clients:
        canaries = make_canaries(train, count, rng)
        train = Images.joined([train, canaries[coins]])
    dataset = dataset._replace(train=train)
    experiment = fit_to_data(experiment, dataset)

    volumes = experiment.volumes(dataset)
    with start_run(experiment, dataset, volumes, "", run, False, "inprocess") as (plan, _):
        fleet = CanaryFleet(plan, dataset, pool, np.flatnonzero(coins).tolist() * of_clients)
        serve(fleet, plan, dataset, run)
    first, network = (experiment.network(derive_task(dataset)) for _ in range(2))
    first.load_state_dict(experiment.initial_state(dataset))
    network.load_state_dict(run.load_model()[0])
    nn.ModuleList([first, network]).to(pick_device(experiment.train.device))

    if of_clients:
        scores = _score_directions(first, network, fleet.sharing)
    else:
        before, after = (compute_outputs(own, canaries, pool) for own in (first, network))
        targets = torch.tensor(canaries.labels)
        scores = score_canaries(experiment.task, before, after, targets).numpy()
    delta = getattr(experiment.privacy, "delta", 0.0)
    bound = bound_epsilon(scores, coins, delta)

    trained = np.concatenate(experiment.shares(dataset))
    members = train.view(rng.permutation(trained[trained < real])[:held])
    losses = _measure_losses(experiment, network, Images.joined([members, outsiders]), pool)
    ranking = alarms.ranking(-losses, (np.arange(len(losses)) < len(members)).astype(int))
    last = run.summary()["metrics"]
    return {
        "level": "client" if of_clients else "sample",
        "claimed_epsilon": last.get("epsilon"),
        "delta": delta,
        "epsilon_lower_bound": bound.epsilon,
        "confidence": CONFIDENCE,
        "canaries": bound.canaries,
        "guesses": bound.guesses,
        "right_guesses": bound.right,
        "membership_auc": ranking["roc_auc"],
        "members_found_at_1pct_false_alarms": ranking["recall_at_1pct_false_alarms"],
        experiment.headline: last[experiment.headline],
    }


def _measure_losses(
    experiment: Experiment, network: nn.Module, samples: Images, pool: Executor
) -> np.ndarray:
    outputs, targets = compute_outputs(network, samples, pool), torch.tensor(samples.labels)
    pairs = zip(outputs.split(1), targets.split(1), strict=True)
    return np.array([float(experiment.task.compute_loss(*pair)) for pair in pairs])


def _score_directions(first: nn.Module, last: nn.Module, sharing: Sharing) -> np.ndarray:
    """How far the model has moved along each canary's."""
    start = Layout(sharing.travelling(first.state_dict()), sharing.roles)
    moved = start.flatten(last.state_dict()) - start.flat
    return np.array([float(moved @ _draw_direction(n, start)) for n in range(CANARY_CLIENTS)])


def _draw_direction(canary: int, model: Layout) -> Tensor:
    direction = torch.randn(model.size, generator=torch_generator("canary", canary))
    return (direction / direction.norm()).to(model.flat)


def _describe(found: dict[str, Any]) -> Iterator[str]:
    bound, claimed = found["epsilon_lower_bound"], found["claimed_epsilon"]
    verdict = "The run promises no privacy."
    if claimed is not None:
        holds = "which this does not refute" if bound <= claimed else "WHICH THIS REFUTES"
        verdict = f"The run claims {claimed:.3g}, {holds}."
    yield (
        f"Canaries: {found['right_guesses']} of {found['guesses']} guesses were right, so for a "
        f"{found['level']} ε is at least {bound:.2f}, with {found['confidence']:.0%} confidence. "
        f"{verdict}"
    )
    yield (
        "Membership: a sample's loss tells whether it was trained on with an area under the ROC "
        f"curve of {found['membership_auc']:.3f}, where 0.5 is chance. It finds "
        f"{found['members_found_at_1pct_false_alarms']:.1%} of the members at 1% false alarms."
    )
