"""The ServerApp that `flwr run` starts, on simulated nodes or on real ones."""

from dataclasses import replace
from statistics import mode

import numpy as np
import torch
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsys.app.comparison import HeldOut
from fedsys.app.rollout import roll_out
from fedsys.data import Dataset, Images
from fedsys.data.readers.sheet import Columns
from fedsys.data.table import Table
from fedsys.errors import InputError
from fedsys.evaluation import Metric
from fedsys.experiment.config import find_config, read_overrides
from fedsys.experiment.fleet import Fleet
from fedsys.experiment.loading import keep_recorded_rules, load_data
from fedsys.experiment.private import refuse_uncovered
from fedsys.experiment.resolution import resolve
from fedsys.experiment.schema import Experiment
from fedsys.experiment.serving import serve
from fedsys.experiment.start import out_folder, start_run
from fedsys.models import Task
from fedsys.provision.registry import open_roster
from fedsys.runs.folder import RunFolder
from fedsys.runs.recorder import write_log
from fedsys.runtime.messages import Member
from fedsys.runtime.nodes.deployed import QUORUM, DeployedFleet
from fedsys.runtime.nodes.discovery import Discovery
from fedsys.runtime.nodes.grid import SimulatedFleet, count_nodes
from fedsys.runtime.nodes.secure import read_peers
from fedsys.runtime.nodes.shared_sums import pool_sums
from fedsys.runtime.patches import in_flower_simulation
from fedsys.system.terminal import log, show_progress
from fedsys.tasks.base import derive_task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    preset, words, out = (str(context.run_config[key]) for key in ("preset", "overrides", "out"))
    resume = str(context.run_config["resume"]).lower() == "true"
    simulated, onnx = in_flower_simulation(), _read_onnx_choice(context)
    with show_progress():
        path = find_config(preset)
        overrides = read_overrides(words)
        folder = out_folder(path, out, resume)
        experiment = resolve(path, overrides)
        experiment = keep_recorded_rules(experiment, folder)
        if simulated:
            first = Member(partitions=count_nodes(grid, experiment))
        else:
            refuse_uncovered(experiment, on_devices=True)
            discovery = Discovery(grid, experiment, open_roster(context))
            start_with = _start_with(context)
            members = discovery.wait_for_all(experiment.partition.clients, start_with)
            first = min(members.values(), key=lambda member: member.title)

        if first.name:
            usual = mode((member.task, member.columns) for member in members.values())
            dataset = _test_data(experiment, *usual)
        else:
            count = _partitions(experiment, first, "partition.clients" in overrides, simulated)
            experiment = keep_recorded_rules(
                resolve(path, overrides | {"partition.clients": count}), folder
            )
            dataset = load_data(experiment)
        fleet: Fleet
        if simulated:
            torch.set_num_threads(experiment.train.threads)  # a sum's last bits follow it
            fleet = SimulatedFleet(grid, experiment.volumes(dataset))
        else:
            task, named = derive_task(dataset), bool(first.name)
            fleet = DeployedFleet(
                discovery, experiment, task, named, start_with, dataset.columns, read_peers(context)
            )
            fleet.gather()
            if named and fleet.scaled:
                admitted = [discovery.members[node] for node in fleet.clients]
                dataset = dataset._replace(sums=pool_sums(experiment, admitted))
        # Flower does not say where its nodes are, so only the server's memory can be checked.
        start = start_run(
            experiment, dataset, fleet.volumes, path.stem, folder, resume, "elsewhere", simulated
        )
        with start as (plan, folder):
            if isinstance(fleet, DeployedFleet):
                _deploy(fleet, plan, dataset, folder, onnx)
            elif not folder.finished:
                serve(fleet, plan, dataset, folder)


def _deploy(
    fleet: DeployedFleet, experiment: Experiment, dataset: Dataset, folder: RunFolder, onnx: str
) -> None:
    fleet.folder = folder
    # The run's log has what was said of the devices before there was a folder, too.
    with (folder.path / "run.log").open("a", encoding="utf-8") as file:
        for (title, _), text in fleet.discovery.warnings.items():
            print(f"Warning: {title} {text}", file=file)
    if not folder.finished:
        with write_log(folder):
            if fleet.why_single:
                log.warning(
                    "With no secure sum, the server sees single updates: %s.", fleet.why_single
                )
            else:
                log.info("The server sees only the sum of the devices' updates.")
        serve(fleet, experiment, dataset, folder, QUORUM)
    can_watch = experiment.has_alarm(dataset.classes) and fleet.task.side and not fleet.task.frames
    held_out = HeldOut(experiment, dataset, "test" if fleet.named else "split")
    with write_log(folder):
        roll_out(fleet, held_out, bool(can_watch) if onnx == "auto" else onnx == "true")


def _read_onnx_choice(context: Context) -> str:
    """Whether the devices get an ONNX file with their model."""
    choice = str(context.run_config.get("onnx", "auto")).lower()
    if choice not in ("auto", "true", "false"):
        raise InputError(f"onnx cannot be {choice!r}. Give auto, true or false.")
    return choice


def _start_with(context: Context) -> int:
    count = context.run_config.get("start-with", 0)
    if not str(count).isdecimal():
        raise InputError(f"start-with cannot be {count!r}. Give a number of devices, or 0 for all.")
    return int(count)


def _partitions(experiment: Experiment, member: Member, insisted: bool, simulated: bool) -> int:
    planned = experiment.partition.clients
    count = member.partitions or 1
    if planned != count:
        flag = f'give flwr run --federation-config "num-supernodes={planned}"'
        remedy = flag if simulated else f"start them with num-partitions={planned}"
        if insisted:
            raise InputError(f"partition.clients is not Flower's number of nodes: {remedy}.")
        log.info(f"Each of Flower's {count} nodes is a client. For {planned}, {remedy}.")
    return count


def _test_data(experiment: Experiment, task: Task | None, columns: Columns) -> Dataset:
    """Devices hold the training data. The server tests on what is at data.path, if anything."""
    if experiment.data.test_owners:
        raise InputError(
            "data.test_owners is for simulations, as the server cannot know what devices hold. "
            "Remove it, and give the unseen source's pictures to the server as data.path."
        )
    if experiment.data.path:
        dataset = load_data(experiment, unsplit="test")
        # What the server's data has settled need not hold for the devices'.
        return dataset._replace(
            train=dataset.train[:0], remarks=replace(dataset.remarks, settled={})
        )
    if task is None:
        raise InputError("The devices did not say what their data is. Check their --node-config.")
    if experiment.eval.split == "validation":
        raise InputError("eval.split=validation needs data on the server. Set data.path.")
    if isinstance(experiment.metric, Metric):
        raise InputError("metric.name needs test data on the server. Set data.path.")
    log.info("The server has no test data, so the devices evaluate on their own held-out images.")
    dtype = np.int64 if task.tokens else np.uint8
    nothing = Images(np.zeros((0, *task.stored_shape), dtype), np.zeros(0, np.int64))
    of_table = isinstance(experiment.data, Table) and experiment.data.target
    names = experiment.data.class_names or of_table or tuple(map(str, range(task.classes)))
    return Dataset(nothing, nothing, nothing, names, targets=task.targets, columns=columns)
