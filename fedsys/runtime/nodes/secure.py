"""A secure sum between real devices and their server: both ends of its messages."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

import numpy as np
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_ssh_private_key,
)
from flwr.app import Context, Message, MessageType
from safetensors.numpy import load_file, save_file

from fedsys.errors import InputError, Rejected
from fedsys.experiment.fleet import RunInfo
from fedsys.experiment.private import find_obstacle, refuse_obstacle
from fedsys.experiment.schema import Experiment
from fedsys.flower.messages import CONFIG, read_arrays, read_reply, write_reply
from fedsys.privacy.protocol import MASK, UNMASK, Identity, Member, Peers
from fedsys.privacy.secure_sum import (
    SECURE,
    Summands,
    Terms,
    Values,
    advertise,
    make_identity,
    read_message,
    take_step,
)
from fedsys.runtime.messages import ask_nodes, failure, read_run
from fedsys.runtime.nodes.approval import read_signed_rule
from fedsys.runtime.nodes.node import Node, bind_signature, find_state
from fedsys.runtime.signatures import PEERS, VERIFIED
from fedsys.system.files import expand_home, write_atomically
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply, count_bytes
from fedsys.updates.stages import from_bytes, to_bytes

SUM = "sum"
"""The action of the queries that follow a job, and the folder of what a device holds meanwhile."""
BY_EXAMPLES = "secure-by-examples"
"""A job that has this is for a secure sum."""
MEMBER, VALUES, KEY = "member.json", "values.safetensors", "node.key"


def read_peers(context: Context) -> Peers | None:
    """The devices' keys as the operator has signed them, if this is a provisioned fleet's run."""
    return json.loads(str(context.run_config[PEERS])) if context.run_config.get(PEERS) else None


# On the server.


def explain_single_updates(experiment: Experiment, peers: Peers | None, present: int) -> str | None:
    """Why this run's server sees each device's update, or None if it sees only their sum."""
    wanted = experiment.privacy.secure_sum
    if wanted is False:
        return "privacy.secure_sum=false"
    if peers == {} and not find_obstacle(experiment, experiment.partition.clients):
        raise InputError(
            "The run was signed in a folder with no keys/, so the devices cannot know each other "
            "for a secure sum. Copy the server's keys/ there, or set privacy.secure_sum=false."
        )
    devices = present if peers is None else len(peers)
    refuse_obstacle(experiment, devices)
    if peers is None and wanted == "auto":
        return "the devices have no provisioned keys. Set privacy.secure_sum=true to do without"
    return find_obstacle(experiment, devices)


def exchange(
    ask: Callable[[list[Message]], dict[int, Message]],
    nodes: Mapping[str, int],
    run: RunInfo,
    step: int,
    questions: dict[str, bytes],
) -> dict[str, bytes | Rejected]:
    kind = f"{MessageType.QUERY}.{SUM}"
    messages = []
    for name, question in questions.items():
        messages += ask_nodes([nodes[name]], kind, run, {SECURE: from_bytes(question)}, step=step)
    replies = ask(messages)
    answers: dict[str, bytes | Rejected] = {}
    for name in questions:
        try:
            answers[name] = read_message(read_reply(replies.pop(nodes[name])))
        except Rejected as reason:
            answers[name] = reason
    return answers


# On a device.


def answer_job(node: Node, job: Job, message: Message, context: Context) -> Message:
    """With its update; or with its keys, while it holds that back."""
    config = message.content.config_records[CONFIG]
    experiment = node.workspace.experiment
    if BY_EXAMPLES not in config and _insists(experiment, context):
        raise InputError("The server asks for a single update, and the run has a secure sum.")
    if experiment.is_private:
        bind_signature(context, read_run(message).run)
    reply = node.answer(job)
    if BY_EXAMPLES not in config:
        return write_reply(reply, to=message)

    folder = node.memory.folder / SUM
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    fewest = experiment.deploy.min_replies or 0
    run = read_run(message)
    terms = Terms(run.run, run.experiment, bool(config[BY_EXAMPLES]), fewest, None)
    own = context.node_config
    name = str(own.get("client-name") or f"partition {own['partition-id']}")
    summands = Summands(job, node.workspace.sharing, terms)
    try:
        member, values, first = advertise(summands, name, _load_identity(folder, context), reply)
    except Rejected as reason:
        return failure(str(reason), to=message)
    save_file(values._asdict(), folder / VALUES)
    write_atomically(folder / MEMBER, member.model_dump_json().encode(), durably=False)
    return write_reply(first, to=message)


def answer_step(message: Message, context: Context) -> Message:
    """Its state is saved before it answers, so that no step can be asked for twice."""
    folder = find_state(context, read_run(message).run) / SUM
    step = cast(int, message.content.config_records[CONFIG]["step"])
    if not (folder / MEMBER).exists():
        return failure("This device is in no secure sum.", to=message)
    member = Member.model_validate_json((folder / MEMBER).read_bytes())
    values = Values(**load_file(folder / VALUES)) if step == MASK else Values(*np.zeros((2, 0)))
    identity, peers = _load_identity(folder, context), read_peers(context)
    try:
        question = to_bytes(SECURE, read_arrays(message)[SECURE])
        answer = take_step(member, values, identity, peers, step, question)
    except Rejected as reason:
        shutil.rmtree(folder)
        return failure(f"It has left the secure sum, as {reason}.", to=message)
    write_atomically(folder / MEMBER, member.model_dump_json().encode())
    if step == UNMASK:
        shutil.rmtree(folder)
    arrays = {SECURE: from_bytes(answer)}
    return write_reply(Reply(arrays, {}, count_bytes(arrays)), to=message)


def _insists(experiment: Experiment, context: Context) -> bool:
    """By what was signed alone, so that no server can talk a device out of it."""
    if experiment.privacy.secure_sum != "auto":
        return experiment.privacy.secure_sum is True
    if not context.run_config.get(VERIFIED) or not (signed := read_signed_rule(context)):
        return False
    return not find_obstacle(signed, len(read_peers(context) or ()))


def _load_identity(folder: Path, context: Context) -> Identity:
    """Its provisioned key; or, in a run that knows none, one for this sum alone."""
    path = expand_home(str(context.node_config.get("key-path", KEY)))
    if read_peers(context) is None and not (path := folder / KEY).exists():
        key = make_identity().private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
        path.write_bytes(key)
    try:
        return cast(Identity, load_ssh_private_key(path.read_bytes(), None))
    except (OSError, ValueError):
        raise InputError(
            f"A secure sum needs this device's key, and {path.absolute()} is none. Give its path "
            "as key-path in the node config."
        ) from None
