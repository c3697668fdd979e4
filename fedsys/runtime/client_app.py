"""A node's answers to the server's messages."""

import json
from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedsys.errors import InputError
from fedsys.evaluation.view import View
from fedsys.flower.messages import ARRAYS
from fedsys.flower.records import from_record
from fedsys.runtime import messages
from fedsys.runtime.joining import joining_mod
from fedsys.runtime.nodes import frozen
from fedsys.runtime.nodes.approval import check_model
from fedsys.runtime.nodes.device_scores import tally_held_out
from fedsys.runtime.nodes.node import Node, forget_old_runs, load_workspace
from fedsys.runtime.nodes.switching import SWITCH, live_message, open_shelf, switch
from fedsys.runtime.signatures import VERIFIED
from fedsys.system.hardware import thread_pool
from fedsys.tasks.base import derive_task


def client_app(is_simulated: Callable[[], bool]) -> ClientApp:
    """A node finds out for itself whether it is simulated. It never takes the server's word."""
    app = ClientApp(mods=[joining_mod])
    app.query()(lambda message, context: introduce(message, context, is_simulated()))
    app.train()(lambda message, context: train(message, context, is_simulated()))
    app.evaluate()(lambda message, context: evaluate(message, context, is_simulated()))
    app.query(messages.DELIVER)(keep_model)
    app.query(SWITCH)(switch)
    return app


def introduce(message: Message, context: Context, simulated: bool) -> Message:
    """Say who this is. A real node also reads its data, and says how much it holds.

    The server reads the answer as a `Member`.
    """
    own = context.node_config
    member: dict[str, object] = {
        "name": str(own.get("client-name", "")),
        "partition": own.get("partition-id"),
        "partitions": own.get("num-partitions"),
    }
    if not simulated:
        forget_old_runs(context)
        load_workspace.cache_clear()  # it is asked again after its data was refused
        try:
            node = Node.of(message, context, simulated)
        except InputError as error:
            return messages.refusal(str(member["name"]), str(error), to=message)
        dataset = node.workspace.dataset
        member["verifies"] = bool(context.run_config.get(VERIFIED))
        member["examples"] = len(node.workspace.images(node.number))
        member["skipped"] = len(dataset.skipped)
        member["task"] = derive_task(dataset)
    return messages.member_message(json.dumps(member), to=message)


def train(message: Message, context: Context, simulated: bool) -> Message:
    node = Node.of(message, context, simulated)
    if not frozen.adopt(message, node.workspace, None if simulated else node.memory.folder):
        return frozen.lacking(to=message)
    return node.workspace.client(node.number, node.memory, simulated).train(message)


def evaluate(message: Message, context: Context, simulated: bool) -> Message:
    """Score the global model on this device's held-out images. Only the loss and counts leave."""
    workspace, _, memory = Node.of(message, context, simulated)
    if not frozen.adopt(message, workspace, None if simulated else memory.folder):
        return frozen.lacking(to=message)
    experiment = workspace.experiment
    model = workspace.network()
    workspace.sharing.load(model, from_record(message.content.array_records[ARRAYS]))
    with thread_pool(1, experiment.train.threads) as pool:
        view = View(model, workspace.dataset, experiment.eval, experiment.objective, pool)
        return messages.metrics_message(tally_held_out(view), to=message)


def keep_model(message: Message, context: Context) -> Message:
    """It goes live at once only on a device that has none."""
    run, files = messages.read_delivery(message)
    check_model(files["config.yaml"], context)
    shelf = open_shelf(context)
    name = shelf.add(run, files)
    if not shelf.live:
        shelf.promote(name)
    return live_message(shelf, to=message, withdrawn=name in shelf.history.withdrawn)
