"""What comes before round 1: every check, then the run folder."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from attacks import Backdoor, CollusiveAttack
from attacks.base import Attack
from fedsys.data import Dataset
from fedsys.errors import InputError
from fedsys.experiment.assembly import assemble_server
from fedsys.experiment.capacity import check_memory
from fedsys.experiment.config import parse_yaml, to_layer
from fedsys.experiment.loading import fit_to_data
from fedsys.experiment.private import refuse_obstacle, refuse_telling_model, refuse_uncovered
from fedsys.experiment.resolution import assemble
from fedsys.experiment.resume import load_checkpoint, plan_resume
from fedsys.experiment.schema import Experiment
from fedsys.models.convolutional import Twin
from fedsys.parts.layout import Layout, Sharing
from fedsys.parts.state import snapshot
from fedsys.round.server import Server
from fedsys.runs.folder import RunFolder, cannot_write, config_text, fresh_folder, lock_folder
from fedsys.system.files import expand_home
from fedsys.system.hardware import CPU, pick_device
from fedsys.system.terminal import log
from fedsys.tasks.base import derive_task
from fedsys.training import FedProx
from fedsys.training.algorithm import list_extras
from fedsys.updates.codec import Codec
from strategies.fttq import FTTQFields


def out_folder(config: Path, out: str | Path | None, resume: bool) -> RunFolder | None:
    """The folder that the user has chosen, if any."""
    if resume and not out:
        if config != RunFolder(config.parent).config:
            raise InputError("To resume, give the run's folder as --out.")
        out = config.parent
    folder = RunFolder(expand_home(out).absolute()) if out else None
    if folder and not resume:
        _refuse_taken(folder)
    return folder


def check(
    experiment: Experiment,
    dataset: Dataset,
    volumes: dict[int, int],
    folder: RunFolder | None,
    engine: str,
    simulated: bool = True,
) -> int:
    """Raises InputError if the parts do not fit together. Returns the number of weights."""
    _refuse_unreadable(experiment)
    refuse_uncovered(experiment, on_devices=not simulated)
    refuse_obstacle(experiment, experiment.partition.clients)
    check_memory(experiment, dataset, max(volumes.values()), engine)
    task = derive_task(dataset)
    for algorithm in experiment.algorithms:
        algorithm.check(experiment.train)
    # A run that has begun may go on, whatever is asked of a new one.
    saved = folder and load_checkpoint(experiment, folder)
    fresh = not (saved or (folder and folder.finished))
    roles = saved.roles if saved else experiment.roles(task) if fresh else {}
    network = experiment.network(task)
    model = Layout(snapshot(Sharing(roles).travelling(network.state_dict()), CPU), roles)
    server = assemble_server(experiment, dataset, network, roles)
    if not simulated:
        _refuse_simulated_only(experiment, server)
    if fresh:
        if experiment.is_private:
            refuse_telling_model(experiment, model)
        experiment.initial_state(dataset)
        refuse_ineffective(experiment, dataset)
        if experiment.scores_clients and dataset.train:
            experiment.deal_held_out(dataset)
        list_extras(experiment.algorithms, model.size)
        experiment.aggregator.check(experiment.updates_per_step())
        for method in server.methods:
            method.check(server, model, volumes)
    return model.size


def _refuse_simulated_only(experiment: Experiment, server: Server) -> None:
    if server.has_outages or any(device.dropout for device in server.devices):
        raise InputError("Real devices drop out by themselves. Remove delay's dropout and hours.")
    if isinstance(experiment.attack, CollusiveAttack) and not experiment.timing.waits_for_all:
        raise InputError(
            f"attack.name={experiment.attack.name} forges once all others have answered, and this "
            "timing does not wait for that. Simulate the run, or choose an attack that trains."
        )


@contextmanager
def start_run(
    experiment: Experiment,
    dataset: Dataset,
    volumes: dict[int, int],
    name: str,
    folder: RunFolder | None,
    resume: bool,
    engine: str,
    simulated: bool = True,
) -> Iterator[tuple[Experiment, RunFolder]]:
    """The experiment as it will run, and its folder, locked. A mistake leaves no new folder."""
    device = pick_device(experiment.train.device)
    experiment = fit_to_data(experiment, dataset)
    weights = check(experiment, dataset, volumes, folder, engine, simulated)
    folder = folder or RunFolder(
        fresh_folder(Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")).absolute()
    )
    with lock_folder(folder.path):
        done = 0
        if resume and folder.config.exists():
            experiment, done = plan_resume(experiment, dataset, folder, simulated)
            log.info("Resuming after round %d of %d.", done, experiment.rounds)
            if done < experiment.rounds:
                folder.reopen()
        else:
            _refuse_taken(folder)
            if resume:
                log.info("There is nothing to resume in %s, so it starts at round 1.", folder.path)
        if not folder.finished:
            try:
                folder.save_config(experiment.as_config())
                if not done and (own := experiment.plugin_digests()):
                    folder.save_parts(own)
            except OSError as error:
                raise cannot_write(folder.path, error) from None

        unit = "rows" if derive_task(dataset).has_rows else "images"
        held = f" with {sum(volumes.values()):,} {unit}" * (not experiment.is_private)
        log.info(
            f"{experiment.model.name} ({weights:,} parameters) on {experiment.data.name}: "
            f"{len(volumes)} client(s){held}, {device.type}"
        )
        if attackers := experiment.list_attackers():
            log.info("Attackers (%s): clients %s", experiment.attack.name, attackers)
        if folder.finished:
            log.info("The run in %s has finished. To go further, raise rounds.", folder.path)
        else:
            log.info("Curves: tensorboard --logdir %s", shlex.quote(str(folder.path)))
        try:
            yield experiment, folder
        except KeyboardInterrupt:
            saved = load_checkpoint(experiment, folder)
            log.info(
                "Stopped, with %s. To go on: fedsys run %s --resume",
                f"a checkpoint of round {saved.round}" if saved else "no checkpoint yet",
                shlex.quote(str(folder.path)),
            )
            raise


def _refuse_unreadable(experiment: Experiment) -> None:
    """A run whose config.yaml cannot be read back could be neither resumed nor loaded."""
    path = Path("config.yaml")
    try:
        assemble(to_layer(parse_yaml(config_text(experiment.as_config()), path), path))
    except InputError as error:
        raise InputError(
            f"The run's settings would not read back: {error} docs/extending.md says which "
            "fields a part can have."
        ) from None


def _refuse_taken(folder: RunFolder) -> None:
    if taken := folder.contents():
        raise InputError(
            f"{folder.path} already holds a run ({taken[0]}). Choose another --out"
            + (", or go on with it by --resume." if folder.config.exists() else ".")
        )


def refuse_ineffective(experiment: Experiment, dataset: Dataset) -> None:
    """A value that is null or the default passes, as a saved config names every key."""
    for key, cause, remedy in _ineffective(experiment, dataset):
        section, name = key.split(".")
        settings = getattr(experiment, section)
        value = getattr(settings, name)
        if name == "name" or value not in (None, type(settings).model_fields[name].default):
            shown = str(value).lower() if isinstance(value, bool) else value
            raise InputError(f"{key}={shown} has no effect, as {cause}. Remove it, or {remedy}.")


def _ineffective(experiment: Experiment, dataset: Dataset) -> Iterator[tuple[str, str, str]]:
    """Each key, why it could do nothing, and what would let it."""
    attack, train = experiment.attack, experiment.train
    if isinstance(attack, Attack) and attack.from_round > experiment.rounds:
        yield "attack.from_round", f"the run has {experiment.rounds} round(s)", "raise rounds"
    if isinstance(attack, CollusiveAttack) and not isinstance(experiment.strategy, Codec):
        yield "attack.sees", "no update is compressed", "choose another strategy.name"
    if isinstance(attack, Backdoor) and attack.pieces == 1:
        yield "attack.across", "the trigger is in one piece", "raise attack.pieces"
    if isinstance(attack, Backdoor) and len(dataset.train.sample_shape) <= 2:
        yield "attack.y", "a row or a time series has no height", "set attack.x"

    if (
        any(isinstance(algorithm, FedProx) for algorithm in experiment.algorithms)
        and train.batches == 1
    ):
        yield (
            "algorithm.name",
            "a client's one step is from the global model",
            "raise train.batches",
        )
    if not dataset.validation and isinstance(experiment.strategy, FTTQFields):
        yield "strategy.tolerance", "the server has no validation data", "set data.validation"
    if not dataset.validation and not experiment.data.validation:  # which devices may hold
        yield "eval.false_alarms", "there is no validation data", "set data.validation"
    if len(dataset.classes) != 2 or dataset.targets != "classes":
        yield "eval.false_alarms", "alarms are for two classes", "choose two with data.classes"
    if isinstance(experiment.model, Twin) and not dataset.train.are_pictures:
        yield "model.stretch", "frames go in as they are", "train on pictures"
    if experiment.is_private:
        yield "train.together", "private clients train one by one", "set privacy.level=none"
    if train.device == "cpu":
        yield "train.cuda_graphs", "train.device is cpu", "set train.device=auto"
