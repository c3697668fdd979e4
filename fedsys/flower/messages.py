"""Jobs and replies as Flower's messages, and back."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from fedsys.errors import Rejected
from fedsys.flower.records import from_record, to_record
from fedsys.parts.settings import parse
from fedsys.parts.state import State
from fedsys.training import Algorithm
from fedsys.training.hooks import Hooks, Job
from fedsys.updates.codec import Codec
from fedsys.updates.replies import Reply

ARRAYS, CONFIG, METRICS, UNCOMPRESSED = "arrays", "config", "metrics", "uncompressed"
ROUND = "server-round"  # as Flower's own strategies have it
OURS = "fedsys-"
Record = TypeVar("Record", ArrayRecord, ConfigRecord, MetricRecord)


class Parts(NamedTuple):
    """A job's parts, still as text: reading them may import code."""

    codecs: tuple[str | None, str | None]
    """Of the way up, and of the way down."""
    hooks: list[tuple[str, str]]
    """Each after its owner."""


# From the server to a client.


def write_orders(job: Job) -> dict[str, Any]:
    """All of a job but its download, as entries of a config that meet none of an app's own."""
    config: dict[str, Any] = {"client": str(job.client)}
    if job.codec:
        config |= {"codec": job.codec.model_dump_json(), "codec-key": job.codec_key}
    if job.downlink:
        config["downlink"] = job.downlink.model_dump_json()
    if job.hooks:
        config["owners"] = list(job.hooks)
        config["hooks"] = [hook.model_dump_json() for hook in job.hooks.values()]
    if job.uncompressed:
        config["uncompressed"] = True
    return {ROUND: job.round} | {OURS + key: value for key, value in config.items()}


def read_parts(message: Message) -> Parts:
    return _split_parts(_read_config(message))


def read_job(message: Message, codecs: Iterable[type[Codec]], hooks: Iterable[type[Hooks]]) -> Job:
    """Its parts are plug-ins, or of these kinds. An app may have added records of its own."""
    config = {f"{OURS}client": message.metadata.dst_node_id} | _read_config(message)
    records = message.content.array_records
    download = from_record(records[ARRAYS]) if ARRAYS in records else read_arrays(message)
    return read_orders(config, download, codecs, hooks)


def read_orders(
    config: Mapping[str, Any],
    download: State,
    codecs: Iterable[type[Codec]],
    hooks: Iterable[type[Hooks]],
) -> Job:
    both_ways, ordered = _split_parts(config)
    up, down = (parse(codecs, json.loads(text), Codec) if text else None for text in both_ways)
    return Job(
        int(config[f"{OURS}client"]),
        config.get(ROUND, 1),
        download,
        {owner: parse(hooks, json.loads(text), Algorithm) for owner, text in ordered},
        up,
        config.get(f"{OURS}codec-key", 0),
        f"{OURS}uncompressed" in config,
        down,
    )


def _split_parts(config: Mapping[str, Any]) -> Parts:
    hooks = zip(config.get(f"{OURS}owners", ()), config.get(f"{OURS}hooks", ()), strict=True)
    return Parts((config.get(f"{OURS}codec"), config.get(f"{OURS}downlink")), list(hooks))


def read_arrays(message: Message) -> State:
    return from_record(_take_only(message.content.array_records, "arrays"))


def replace_arrays(message: Message, arrays: State) -> Message:
    """Under whatever key the message has them."""
    (key,) = message.content.array_records
    message.content = RecordDict({**message.content, key: to_record(arrays)})
    return message


# From a client to the server.


def write_reply(reply: Reply, to: Message) -> Message:
    metrics = MetricRecord(cast(dict[str, Any], dict(reply.metrics)))
    content = RecordDict({ARRAYS: to_record(reply.arrays), METRICS: metrics})
    if reply.uncompressed is not None:
        content[UNCOMPRESSED] = to_record(reply.uncompressed)
    return Message(content, reply_to=to)


def read_reply(message: Message, uncompressed: bool = False) -> Reply:
    """It raises nothing. If the client was asked for an `uncompressed` copy, that is taken out."""
    if message.has_error():
        return Reply({}, {}, 0, problem=f"the client failed with {read_reason(message)}")
    content = message.content
    copy = content.pop(UNCOMPRESSED, None) if uncompressed else None
    metrics: Mapping[str, object] = {}
    try:
        metrics = read_metrics(message)
        shown = from_record(copy) if isinstance(copy, ArrayRecord) else None
        return Reply(read_arrays(message), metrics, count_sent_bytes(message), shown)
    except Rejected as reason:
        return Reply({}, metrics, count_sent_bytes(message), problem=str(reason))


def read_metrics(message: Message) -> MetricRecord:
    """Raises Rejected if the message is an error, or has not just one record of metrics."""
    if message.has_error():
        raise Rejected(read_reason(message))
    return _take_only(message.content.metric_records, "metrics")


def read_reason(message: Message) -> str:
    """The end of an error's text, quoted, as it comes from someone else's machine."""
    return repr((message.error.reason or "")[-400:])


def count_sent_bytes(message: Message) -> int:
    """The bytes of a message's arrays, as encoded."""
    records = () if message.has_error() else message.content.array_records.values()
    return sum(len(array.data) for record in records for array in record.values())


def _read_config(message: Message) -> dict[str, Any]:
    records = message.content.config_records.values()
    return {key: value for record in records for key, value in record.items()}


def _take_only(records: Mapping[str, Record], kind: str) -> Record:
    if len(records) != 1:
        raise Rejected(f"it has {len(records)} records of {kind}, not one")
    return next(iter(records.values()))
