"""Our types as Flower's messages, and back. No other module knows the keys of the records."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar, cast

from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Error,
    Message,
    MessageType,
    MetricRecord,
    RecordDict,
)

from attacks.settings import LOCAL_ATTACKS, LocalAttack
from fedsys.flower.records import from_record, to_record
from fedsys.parts.settings import parse
from fedsys.parts.state import State
from fedsys.round.types import Round
from fedsys.runtime.patches import CLIENT_FAILED
from fedsys.training import ALGORITHMS, Algorithm
from fedsys.training.orders import Orders
from fedsys.updates import Rejected, Reply
from fedsys.updates.codecs import CODECS, Codec
from strategies.budgets import Budget

ARRAYS, CONFIG, METRICS, MEMBER = "arrays", "config", "metrics", "member"
UNCOMPRESSED = "uncompressed"
DELIVER = "deliver"
"""The action of the query that brings a device the final model."""
COMPARE = "compare"
"""That of the query which has it score that model beside its live one."""
ROUND = "server-round"  # as Flower's own strategies have it
OURS = "fedsys-"
Record = TypeVar("Record", ArrayRecord, ConfigRecord, MetricRecord)


class RunInfo(NamedTuple):
    """What goes with every message of a run."""

    experiment: str
    """Its config, as JSON."""
    project: str
    """The folder of the user's modules. Only simulated clients read it, and `memory`."""
    memory: str = ""
    """The folder in which clients keep their state."""
    run: int = 0
    checkpoint: int = 0
    """The round to which the server would go back."""

    @classmethod
    def of(cls, message: Message) -> Self:
        config = message.content.config_records[CONFIG]
        return cls(*(cast(Any, config[name]) for name in cls._fields))


# From the server to a client.


def train_messages(round: Round, nodes: Mapping[int, int], run: RunInfo) -> Iterator[Message]:
    """A train message for each client that `nodes` has, in its order."""
    known: dict[int, Array] = {}
    for client, node in nodes.items():
        config = ConfigRecord(run._asdict() | written(round.orders[client]))
        arrays = to_record(round.downloads[client], known)
        yield Message(RecordDict({CONFIG: config, ARRAYS: arrays}), node, MessageType.TRAIN)


def query_message(node: int, run: RunInfo) -> Message:
    return Message(RecordDict({CONFIG: ConfigRecord(run._asdict())}), node, MessageType.QUERY)


def evaluate_messages(model: State, nodes: list[int], run: RunInfo) -> list[Message]:
    content = RecordDict({ARRAYS: to_record(model), CONFIG: ConfigRecord(run._asdict())})
    return [Message(content, node, MessageType.EVALUATE) for node in nodes]


def delivery_messages(name: str, files: Mapping[str, bytes], nodes: list[int]) -> list[Message]:
    arrays = {file: Array("uint8", (len(data),), "file", data) for file, data in files.items()}
    content = RecordDict({ARRAYS: ArrayRecord(arrays), CONFIG: ConfigRecord({"name": name})})
    return [Message(content, node, f"{MessageType.QUERY}.{DELIVER}") for node in nodes]


def delivery_in(message: Message) -> tuple[str, dict[str, bytes]]:
    """The run's name, and its files."""
    files = {file: array.data for file, array in message.content.array_records[ARRAYS].items()}
    return model_in(message), files


def compare_messages(model: str, nodes: list[int], run: RunInfo) -> list[Message]:
    content = RecordDict({CONFIG: ConfigRecord(run._asdict() | {"name": model})})
    return [Message(content, node, f"{MessageType.QUERY}.{COMPARE}") for node in nodes]


def model_in(message: Message) -> str:
    return str(message.content.config_records[CONFIG]["name"])


def written(orders: Orders) -> dict[str, Any]:
    """The orders as entries of a config record, named so as not to meet an app's own."""
    config: dict[str, Any] = {}
    if orders.codec:
        config |= {"codec": orders.codec.model_dump_json(), "codec-key": orders.codec_key}
    if orders.algorithm.name != "plain":
        config["algorithm"] = orders.algorithm.model_dump_json()
    if orders.budget != Budget():
        config["budget"] = orders.budget.model_dump_json()
    if orders.attack:
        config["attack"] = orders.attack.model_dump_json()
    if orders.uncompressed:
        config["uncompressed"] = True
    return {ROUND: orders.round} | {OURS + key: value for key, value in config.items()}


def orders_in(message: Message) -> Orders:
    entries = _entries(message)
    config = {key.removeprefix(OURS): entries[key] for key in entries if key.startswith(OURS)}
    return Orders(
        entries.get(ROUND, 1),
        parse(CODECS, config["codec"], Codec) if "codec" in config else None,
        config.get("codec-key", 0),
        parse(ALGORITHMS, config.get("algorithm", '{"name": "plain"}'), Algorithm),
        Budget.model_validate_json(config.get("budget", "{}")),
        parse(LOCAL_ATTACKS, config["attack"], LocalAttack) if "attack" in config else None,
        "uncompressed" in config,
    )


def parts_ordered(message: Message) -> dict[str, str | None]:
    """The parts that a train message names, still as text. Other messages name none."""
    if message.metadata.message_type != MessageType.TRAIN:
        return {}
    entries = _entries(message)
    return {part: entries.get(OURS + part) for part in ("codec", "algorithm", "budget", "attack")}


def asks_for_codec(message: Message) -> bool:
    return f"{OURS}codec" in _entries(message)


def with_orders(message: Message, orders: Orders) -> Message:
    """Change this message's orders alone: Flower's strategies share one record among theirs."""
    ((key, config),) = message.content.config_records.items()
    changed = ConfigRecord({**config, **written(orders)})
    message.content = RecordDict({**message.content, key: changed})
    return message


def arrays_in(message: Message) -> State:
    return from_record(_only(message.content.array_records, "arrays"))


def download_in(message: Message) -> State:
    """The model in a train message, to which an app may have added records of its own."""
    return from_record(message.content.array_records[ARRAYS])


def has_array(message: Message, name: str) -> bool:
    return message.has_content() and any(name in r for r in message.content.array_records.values())


def with_arrays(message: Message, arrays: State) -> Message:
    """Replace the message's arrays, under whatever key it has them."""
    (key,) = message.content.array_records
    message.content = RecordDict({**message.content, key: to_record(arrays)})
    return message


# From a client to the server.


def reply_message(reply: Reply, to: Message) -> Message:
    metrics = MetricRecord(cast(dict[str, Any], dict(reply.metrics)))
    content = RecordDict({ARRAYS: to_record(reply.arrays), METRICS: metrics})
    if reply.uncompressed is not None:
        content[UNCOMPRESSED] = to_record(reply.uncompressed)
    return Message(content, reply_to=to)


def metrics_message(metrics: dict[str, Any], to: Message) -> Message:
    return Message(RecordDict({METRICS: MetricRecord(metrics)}), reply_to=to)


def member_message(introduction: str, to: Message) -> Message:
    return Message(RecordDict({MEMBER: ConfigRecord({"json": introduction})}), reply_to=to)


def failure(reason: str, to: Message) -> Message:
    return Message(Error(CLIENT_FAILED, reason), reply_to=to)


def refusal(name: str, reason: str, to: Message) -> Message:
    """Why a node cannot take part. It has not been introduced, so it gives its name too."""
    return failure(f"{name}\t{reason}", to)


def refusal_in(message: Message) -> tuple[str, str]:
    """The name, if the node got as far as to give one, and the reason."""
    text = message.error.reason or "it gave no reason."
    name, tab, reason = text.partition("\t")
    return (name, reason[:1000] or text) if tab and len(name) <= 200 else ("", text[-1000:])


def turned_down(reply: Message, reason: str) -> Message:
    """An error in the place of a reply that cannot be used."""
    return Message(error=Error(CLIENT_FAILED, reason), metadata=reply.metadata)  # type: ignore[call-overload]


def reply_in(message: Message, uncompressed: bool = False) -> Reply:
    """It raises nothing. If the client was asked for an `uncompressed` copy, that is taken out."""
    if message.has_error():
        return Reply({}, {}, 0, problem=f"the client failed with {reason_in(message)}")
    content = message.content
    copy = content.pop(UNCOMPRESSED, None) if uncompressed else None
    metrics: Mapping[str, object] = {}
    try:
        metrics = metrics_in(message)
        shown = from_record(copy) if isinstance(copy, ArrayRecord) else None
        return Reply(arrays_in(message), metrics, size_of(message), shown)
    except Rejected as reason:
        return Reply({}, metrics, size_of(message), problem=str(reason))


def metrics_in(message: Message) -> MetricRecord:
    """Raises Rejected if the message is an error, or has not just one record of metrics."""
    if message.has_error():
        raise Rejected(reason_in(message))
    return _only(message.content.metric_records, "metrics")


def member_in(message: Message) -> str:
    return str(message.content.config_records.get(MEMBER, ConfigRecord()).get("json"))


def reason_in(message: Message) -> str:
    """The end of an error's text, quoted, as it comes from someone else's machine."""
    return repr((message.error.reason or "")[-400:])


def size_of(message: Message) -> int:
    """The bytes of a message's arrays, as encoded."""
    records = () if message.has_error() else message.content.array_records.values()
    return sum(len(array.data) for record in records for array in record.values())


def _entries(message: Message) -> dict[str, Any]:
    records = message.content.config_records.values()
    return {key: value for record in records for key, value in record.items()}


def _only(records: Mapping[str, Record], kind: str) -> Record:
    if len(records) != 1:
        raise Rejected(f"it has {len(records)} records of {kind}, not one")
    return next(iter(records.values()))
