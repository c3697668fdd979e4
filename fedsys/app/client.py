"""The ClientApp."""

import json
import logging

from flwr.app import ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedsys.config.task import task_of
from fedsys.errors import InputError
from fedsys.evaluation.scoring import score
from fedsys.hardware import pick_device, thread_pool
from fedsys.runtime.nodes.node import Node, forget_old_runs, is_simulated
from fedsys.runtime.patches import in_flower_simulation, keep_ray_private, quicken_simulation
from fedsys.runtime.records import CLIENT_FAILED, from_record

# Flower's simulation imports this module just before it starts Ray.
if in_flower_simulation():
    keep_ray_private()
    quicken_simulation()

log = logging.getLogger("fedsys")
app = ClientApp()


@app.query()
def introduce(message: Message, context: Context) -> Message:
    """Say who this is. A real node also reads its data, and says how much it holds.

    The server reads the answer as a `Member`.
    """
    own = context.node_config
    member: dict[str, object] = {
        "name": str(own.get("client-name", "")),
        "partition": own.get("partition-id"),
        "partitions": own.get("num-partitions"),
    }
    if not is_simulated(context):
        forget_old_runs(context)
        try:
            node = Node.of(message.content.config_records["config"], context)
        except InputError as error:
            return Message(Error(CLIENT_FAILED, str(error)), reply_to=message)
        dataset = node.held.dataset
        for reason in dataset.skipped:  # file names stay in the device's own log
            log.warning("Skipped: %s", reason)
        member.update(
            examples=len(node.images), skipped=len(dataset.skipped), task=task_of(dataset)
        )
    answer = ConfigRecord({"json": json.dumps(member)})
    return Message(RecordDict({"member": answer}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    return Node.of(message.content.config_records["config"], context).client().train(message)


@app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    """Score the global model on this device's held-out images. Only the loss and counts leave."""
    held = Node.of(message.content.config_records["config"], context).held
    experiment, metrics = held.experiment, MetricRecord()
    if images := held.dataset.test.subsampled(experiment.eval.max_samples):
        model = held.network().to(pick_device(experiment.train.device))
        model.load_state_dict(from_record(message.content.array_records["arrays"]))
        with thread_pool(1, experiment.train.threads) as pool:
            scores = score(model, images, pool)
        counts = [count for row in scores["confusion"] for count in row]
        metrics.update(loss=scores["loss"], confusion=counts)
    return Message(RecordDict({"metrics": metrics}), reply_to=message)
