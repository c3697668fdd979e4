"""A node's answers to the server's four kinds of message."""

import json
from collections.abc import Callable
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedsys.config.task import task_of
from fedsys.errors import InputError
from fedsys.evaluation.alarms import histogram, scores_of
from fedsys.evaluation.logits import logits_of
from fedsys.evaluation.scoring import judge
from fedsys.hardware import pick_device, thread_pool
from fedsys.runtime import messages
from fedsys.runtime.joining import joining_mod
from fedsys.runtime.loading import warn_about
from fedsys.runtime.nodes.delivery import install_model
from fedsys.runtime.nodes.node import Node, forget_old_runs, models_folder


def client_app(is_simulated: Callable[[], bool]) -> ClientApp:
    """A node finds out for itself whether it is simulated. It never takes the server's word."""
    app = ClientApp(mods=[joining_mod])
    app.query()(lambda message, context: introduce(message, context, is_simulated()))
    app.train()(lambda message, context: train(message, context, is_simulated()))
    app.evaluate()(lambda message, context: evaluate(message, context, is_simulated()))
    app.query(messages.DELIVER)(keep_model)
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
        try:
            node = Node.of(message, context, simulated)
        except InputError as error:
            return messages.failure(str(error), to=message)
        dataset = node.workspace.dataset
        warn_about(dataset)  # file names stay in the device's own log
        member["examples"] = len(node.workspace.images(node.number))
        member["skipped"] = len(dataset.skipped)
        member["task"] = task_of(dataset)
    return messages.member_message(json.dumps(member), to=message)


def train(message: Message, context: Context, simulated: bool) -> Message:
    node = Node.of(message, context, simulated)
    return node.workspace.client(node.number, node.memory, simulated).train(message)


def evaluate(message: Message, context: Context, simulated: bool) -> Message:
    """Score the global model on this device's held-out images. Only the loss and counts leave."""
    workspace = Node.of(message, context, simulated).workspace
    experiment = workspace.experiment
    metrics: dict[str, Any] = {}
    if images := workspace.dataset.test.subsampled(experiment.eval.max_samples):
        model = workspace.network().to(pick_device(experiment.train.device))
        model.load_state_dict(messages.arrays_in(message))
        with thread_pool(1, experiment.train.threads) as pool:
            logits = logits_of(model, images, pool)
        scores = judge(logits, images)
        metrics["loss"] = scores["loss"]
        metrics["confusion"] = [count for row in scores["confusion"] for count in row]
        if logits.shape[1] == 2:
            metrics["histogram"] = histogram(scores_of(logits), images.labels).ravel().tolist()
    return messages.metrics_message(metrics, to=message)


def keep_model(message: Message, context: Context) -> Message:
    install_model(models_folder(context), *messages.delivery_in(message))
    return messages.metrics_message({}, to=message)
