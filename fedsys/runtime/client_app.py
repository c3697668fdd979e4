"""A node's answers to the server's messages."""

import json
from functools import partial
from pathlib import Path
from typing import Any, cast

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedsys.errors import InputError
from fedsys.evaluation.view import View
from fedsys.flower.messages import ARRAYS, CONFIG, ROUND, read_job
from fedsys.flower.records import from_record
from fedsys.parts.layout import PERSONAL
from fedsys.parts.state import select
from fedsys.runs.folder import RunFolder, load_tensors
from fedsys.runs.memory import Memory
from fedsys.runtime import messages
from fedsys.runtime.joining import joining_mod
from fedsys.runtime.nodes import frozen, grid, secure
from fedsys.runtime.nodes.approval import check_model
from fedsys.runtime.nodes.device_scores import OWN, refuse_scoring, tally_held_out
from fedsys.runtime.nodes.node import Node, find_state, forget_old_runs, load_workspace
from fedsys.runtime.nodes.shared_sums import describe_samples
from fedsys.runtime.nodes.switching import SWITCH, live_message, open_shelf, switch
from fedsys.runtime.signatures import VERIFIED
from fedsys.system.hardware import thread_pool
from fedsys.tasks.alarms import NOISELESS_THRESHOLD, THRESHOLD
from fedsys.tasks.base import write_tally
from strategies import CODECS, HOOKS


def client_app(simulated: bool) -> ClientApp:
    """A node finds out for itself whether it is simulated. It never takes the server's word."""
    app = ClientApp(mods=[joining_mod])
    if simulated:  # so a real device never answers for another client, nor opens a path it is told
        app.query(grid.CENSUS)(grid.answer_census)
        app.train(grid.COHORT)(grid.answer_cohort)
        return app
    app.query()(introduce)
    app.train()(train)
    app.evaluate()(evaluate)
    app.query(messages.DELIVER)(keep_model)
    app.query(secure.SUM)(secure.answer_step)
    app.query(SWITCH)(switch)
    return app


def introduce(message: Message, context: Context) -> Message:
    """Say who this is, and how much data it holds. The server reads the answer as a `Member`."""
    own = context.node_config
    member: dict[str, object] = {
        "name": str(own.get("client-name", "")),
        "partition": own.get("partition-id"),
        "partitions": own.get("num-partitions"),
    }
    forget_old_runs(context)
    load_workspace.cache_clear()  # it is asked again after its data was refused
    try:
        node = Node.of(message, context)
    except InputError as error:
        return messages.refusal(str(member["name"]), str(error), to=message)
    member["verifies"] = bool(context.run_config.get(VERIFIED))
    member |= describe_samples(node.workspace, node.number)
    return messages.member_message(json.dumps(member), to=message)


def train(message: Message, context: Context) -> Message:
    node = Node.of(message, context)
    if not frozen.adopt(message, node.workspace, node.memory.folder):
        return frozen.lacking(to=message)
    return secure.answer_job(node, read_job(message, CODECS, HOOKS), message, context)


def evaluate(message: Message, context: Context) -> Message:
    """Score the global model, or this device's own, on its held-out samples. Only sums leave."""
    workspace, number, memory, _ = Node.of(message, context)
    refuse_scoring(workspace.experiment)
    if not frozen.adopt(message, workspace, memory.folder):
        return frozen.lacking(to=message)
    experiment = workspace.experiment
    orders = message.content.config_records[CONFIG]
    model = from_record(message.content.array_records[ARRAYS])
    sums: dict[str, Any] = {}
    if orders["global"]:
        workspace.sharing.load(network := workspace.network(), model)
        with thread_pool(1, experiment.train.threads) as pool:
            view = View(network, workspace.dataset, experiment.eval, experiment.task, pool)
            sums |= tally_held_out(view)
    if experiment.scores_clients:
        round = cast(int, orders[ROUND])
        tally, own = workspace.score_own(number, memory, model, round)
        sums |= write_tally(OWN, tally or {})
        if round == experiment.rounds:
            RunFolder(memory.folder).save_own(round, 0, own)
    return messages.metrics_message(sums, to=message)


def keep_model(message: Message, context: Context) -> Message:
    """It goes live at once only on a device that has none, and if it is not suspect."""
    run, files = messages.read_delivery(message)
    check_model(files["config.yaml"], context)
    shelf = open_shelf(context)
    folder = find_state(context, cast(int, message.content.config_records[CONFIG]["run"]))
    try:
        name = shelf.add(run, files, partial(_personalise, folder))
    except InputError as error:
        return messages.failure(str(error), to=message)
    if not (shelf.live or message.content.config_records[CONFIG].get(messages.SUSPECT)):
        shelf.promote(name)
    return live_message(shelf, to=message, withdrawn=name in shelf.history.withdrawn)


def _personalise(state: Path, delivered: Path) -> None:
    """Put this device's own tensors into a delivered model, if the run gave it any."""
    folder = RunFolder(delivered)
    model, about = load_tensors(folder.model, "task")
    if not (personal := about.pop("personal", None)):
        return
    try:
        own = RunFolder(state).load_own(personal["round"], 0)
    except InputError:  # it was away in the last round
        own = select(PERSONAL, Memory(state).recall(personal["round"] + 1))
    if not (own or personal["has_global"]):
        raise InputError("It has not trained in this run, so it has no model of its own.")
    if own:
        thresholds = THRESHOLD, NOISELESS_THRESHOLD  # which were chosen for the global model
        about = {key: value for key, value in about.items() if key not in thresholds}
    folder.save_model(model | own, about)
    folder.save_summary(folder.summary())
