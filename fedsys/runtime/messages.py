"""The messages of a run of our own, beside its jobs and replies."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, cast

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
from pydantic import Field, NonNegativeInt, field_validator

from fedsys.data.readers.sheet import Columns
from fedsys.experiment.fleet import RunInfo
from fedsys.flower.messages import ARRAYS, CONFIG, METRICS, write_orders
from fedsys.flower.records import to_record
from fedsys.models import Task
from fedsys.parts.settings import Settings
from fedsys.parts.state import State
from fedsys.runtime.patches import CLIENT_FAILED
from fedsys.training.hooks import Job
from fedsys.updates.replies import MAX_EXAMPLES

MEMBER = "member"
DELIVER = "deliver"
"""The action of the query that brings a device the final model."""
SUSPECT = "suspect"
"""Says that a scan has found fault with that model."""
COMPARE = "compare"
"""That of the query which has it score that model beside its live one."""
MAX_CHANNELS = 65_536
"""Of a time series."""
Sum = Annotated[float, Field(gt=-1e80, lt=1e80)]


# From the server to a client.


def read_run(message: Message) -> RunInfo:
    config = message.content.config_records[CONFIG]
    return RunInfo(*(cast(Any, config[name]) for name in RunInfo._fields))


def train_messages(jobs: list[Job], nodes: Mapping[int, int], run: RunInfo) -> Iterator[Message]:
    known: dict[int, Array] = {}
    for job in jobs:
        config = ConfigRecord(run._asdict() | write_orders(job))
        content = RecordDict({CONFIG: config, ARRAYS: to_record(job.download, known)})
        yield Message(content, nodes[job.client], MessageType.TRAIN)


def ask_nodes(
    nodes: Iterable[int], kind: str, run: RunInfo, model: State | None = None, **config: Any
) -> list[Message]:
    content = RecordDict({CONFIG: ConfigRecord(run._asdict() | config)})
    if model:
        content[ARRAYS] = to_record(model)
    return [Message(content, node, kind) for node in nodes]


def delivery_messages(
    name: str, run: int, files: Mapping[str, bytes], nodes: list[int], is_suspect: bool = False
) -> list[Message]:
    arrays = {file: Array("uint8", (len(data),), "file", data) for file, data in files.items()}
    content = RecordDict(
        {
            ARRAYS: ArrayRecord(arrays),
            CONFIG: ConfigRecord({"name": name, "run": run, SUSPECT: is_suspect}),
        }
    )
    return [Message(content, node, f"{MessageType.QUERY}.{DELIVER}") for node in nodes]


def read_delivery(message: Message) -> tuple[str, dict[str, bytes]]:
    """The run's name, and its files."""
    files = {file: array.data for file, array in message.content.array_records[ARRAYS].items()}
    return read_model_name(message), files


def read_model_name(message: Message) -> str:
    return str(message.content.config_records[CONFIG]["name"])


# From a client to the server.


def metrics_message(metrics: dict[str, Any], to: Message) -> Message:
    return Message(RecordDict({METRICS: MetricRecord(metrics)}), reply_to=to)


def member_message(introduction: str, to: Message) -> Message:
    return Message(RecordDict({MEMBER: ConfigRecord({"json": introduction})}), reply_to=to)


def failure(reason: str, to: Message) -> Message:
    return Message(Error(CLIENT_FAILED, reason), reply_to=to)


def refusal(name: str, reason: str, to: Message) -> Message:
    """Why a node cannot take part. It has not been introduced, so it gives its name too."""
    return failure(f"{name}\t{reason}", to)


def read_refusal(message: Message) -> tuple[str, str]:
    """The name, if the node got as far as to give one, and the reason."""
    text = message.error.reason or "it gave no reason."
    name, tab, reason = text.partition("\t")
    return (name, reason[:1000] or text) if tab and len(name) <= 200 else ("", text[-1000:])


def read_member(message: Message) -> str:
    return str(message.content.config_records.get(MEMBER, ConfigRecord()).get("json"))


class Member(Settings):
    """A device with a name and data of its own, or a numbered part of the experiment's data."""

    name: str = Field("", pattern=r"^[^\x00-\x1f\x7f]{0,200}$")
    partition: NonNegativeInt | None = None
    partitions: int | None = Field(None, ge=1, le=100_000)
    examples: int = Field(0, ge=0, le=MAX_EXAMPLES)
    skipped: NonNegativeInt = 0
    task: Task | None = None
    verifies: bool = False
    """Whether its SuperNode has checked the run's signature."""
    columns: Columns = ()
    """Those of its table."""
    sums: tuple[tuple[Sum, Sum, Sum], ...] = ()
    """For each feature and target that the model scales: its count, sum and sum of squares."""

    @field_validator("task")
    @classmethod
    def _could_be_built(cls, task: Task | None) -> Task | None:
        if task is None:
            return None
        sizes = task[:4]
        has_a_shape = min(sizes) >= 0 and task.channels
        fits = max(sizes[1:]) <= 1024 and task.channels <= (1024 if task.side else MAX_CHANNELS)
        if not (has_a_shape and task.classes and fits):
            raise ValueError("no network fits it")
        return task

    @property
    def title(self) -> str:
        return self.name or f"partition {self.partition}"
