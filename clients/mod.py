"""Lets a ClientApp of your own answer the strategies that compress."""

from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fedsys.flower.messages import read_arrays, read_job, read_parts, replace_arrays
from fedsys.flower.records import from_record, to_record
from fedsys.parts.context import Context as PartContext
from fedsys.parts.randomness import numpy_generator
from fedsys.updates.downlink import receive
from fedsys.updates.uplink import Uplink
from strategies import CODECS, HOOKS

STATE = "fedsys"
SHAPES = "fedsys-shapes"


def compression_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A Flower mod that lets a train function take and give Flower's usual named weights.

    It keeps its residual, and what it needs to read a compressed model, in `context.state`.
    """
    if not any(read_parts(message).codecs):
        return call_next(message, context)
    job = read_job(message, CODECS, HOOKS)
    state = from_record(context.state.array_records.get(STATE, ArrayRecord()))
    shapes = from_record(context.state.array_records.get(SHAPES, ArrayRecord()))
    model = receive(job.download, job.downlink, job.round, state, shapes)
    context.state[SHAPES] = to_record(model.state)

    reply = call_next(replace_arrays(message, model.state), context)
    if reply.has_error():
        return reply
    uplink = Uplink(PartContext(model, state, job.round, (job.codec_key,), job.client), job.codec)
    packed = uplink.pack(read_arrays(reply), numpy_generator(context.node_id, job.round, "codec"))
    context.state[STATE] = to_record(state)
    return replace_arrays(reply, packed)
