"""Sends all the arrays of a record as one, between the server and real nodes.

Flower makes two requests for each array on each hop, and a network has dozens of arrays.
"""

import json
from itertools import accumulate

from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from pydantic import NonNegativeInt, TypeAdapter

JOINED = "fedsys.joined"
INDEX = TypeAdapter(list[tuple[str, str, tuple[int, ...], str, NonNegativeInt]])
"""Each array's name, dtype, shape, serialisation and length. It is the first line of the data."""
Known = dict[tuple[tuple[str, int], ...], Array]


def joined(content: RecordDict, known: Known | None = None) -> RecordDict:
    """Contents that share a dict of `known` arrays, and the same model, hold it only once."""
    known = {} if known is None else known
    records = {}
    for key, record in content.array_records.items():
        identity = tuple((name, id(array.data)) for name, array in record.items())
        if identity not in known:
            known[identity] = _joined(record)
        records[key] = ArrayRecord({JOINED: known[identity]})
    return RecordDict({**content, **records})


def split(content: RecordDict) -> RecordDict:
    """Undo `joined`. It raises ValueError, as what it reads may come from anyone."""
    records = content.array_records.items()
    apart = {key: _split(record[JOINED].data) for key, record in records if JOINED in record}
    return RecordDict({**content, **apart})


def joining_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A node answers in the form in which it was asked."""
    if not any(JOINED in record for record in message.content.array_records.values()):
        return call_next(message, context)
    message.content = split(message.content)
    reply = call_next(message, context)
    if reply.has_content():
        reply.content = joined(reply.content)
    return reply


def _joined(record: ArrayRecord) -> Array:
    index = [(name, a.dtype, a.shape, a.stype, len(a.data)) for name, a in record.items()]
    data = b"".join([json.dumps(index).encode(), b"\n", *(a.data for a in record.values())])
    return Array("uint8", (len(data),), JOINED, data)


def _split(data: bytes) -> ArrayRecord:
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
