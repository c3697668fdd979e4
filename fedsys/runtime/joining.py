"""Sends a message in as few parts as can be, between the server and real nodes.

Flower makes a request for each record, and two for each array, on every hop. A network has dozens
of arrays, and the SuperLink spends longer on a request than on a small model's bytes.
"""

import json
from itertools import accumulate
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from pydantic import NonNegativeInt, TypeAdapter

from fedsys.runtime.patches import CHUNK_BYTES, shrink_chunks

JOINED = "fedsys.joined"
INDEX = TypeAdapter(list[tuple[str, str, tuple[int, ...], str, NonNegativeInt]])
"""Each array's name, dtype, shape, serialisation and length. It is the first line of the data."""
Known = dict[tuple[tuple[str, int], ...], bytes]


def join(content: RecordDict, known: Known | None = None) -> RecordDict:
    """Contents that share a dict of `known` arrays, and the same model, hold it only once."""
    shrink_chunks()
    known = {} if known is None else known
    entries: dict[str, Any] = {}
    entries |= {f"config/{key}": r.deflate() for key, r in content.config_records.items()}
    entries |= {f"metrics/{key}": r.deflate() for key, r in content.metric_records.items()}
    large = {}
    for key, record in content.array_records.items():
        identity = tuple((name, id(array.data)) for name, array in record.items())
        if identity not in known:
            known[identity] = _as_bytes(record)
        data = known[identity]
        if len(data) > CHUNK_BYTES:  # Flower cuts an Array up, and stores it once for all nodes
            large[key] = ArrayRecord({JOINED: Array("uint8", (len(data),), JOINED, data)})
        else:
            entries[f"arrays/{key}"] = data
    return RecordDict({JOINED: ConfigRecord(entries), **large})


def split(content: RecordDict) -> RecordDict:
    """Undo `join`, if it was done. It raises only ValueError, whoever wrote what it reads."""
    if JOINED not in content:
        return content
    readers: dict[str, Any] = {
        "config": ConfigRecord.inflate,
        "metrics": MetricRecord.inflate,
        "arrays": _as_record,
    }
    try:
        records = {key: _as_record(r[JOINED].data) for key, r in content.array_records.items()}
        for entry, data in content.config_records[JOINED].items():
            kind, _, key = entry.partition("/")
            records[key] = readers[kind](data)
    except Exception as error:  # Flower, protobuf and pydantic each fail in their own way
        raise ValueError("it is cut short or garbled") from error
    return RecordDict({**records})


def joining_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A node answers in the form in which it was asked."""
    if JOINED not in message.content:
        return call_next(message, context)
    message.content = split(message.content)
    reply = call_next(message, context)
    if reply.has_content():
        reply.content = join(reply.content)
    return reply


def _as_bytes(record: ArrayRecord) -> bytes:
    index = [(name, a.dtype, a.shape, a.stype, len(a.data)) for name, a in record.items()]
    return b"".join([json.dumps(index).encode(), b"\n", *(a.data for a in record.values())])


def _as_record(data: bytes) -> ArrayRecord:
    start = data.index(b"\n") + 1
    index = INDEX.validate_json(data[:start])
    edges = list(accumulate((length for *_, length in index), initial=start))
    if edges[-1] != len(data):
        raise ValueError("the arrays do not fill the data")
    return ArrayRecord(
        {
            name: Array(dtype, shape, stype, data[begin : begin + length])
            for (name, dtype, shape, stype, length), begin in zip(index, edges, strict=False)
        }
    )
