"""Lets a ClientApp of your own answer the strategies that compress."""

from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fedsys.flower.records import from_record, to_record
from fedsys.parts.randomness import numpy_generator
from fedsys.runtime.messages import arrays_in, asks_for_codec, orders_in, with_arrays
from fedsys.updates.broadcast import receive
from fedsys.updates.coding import Coder
from fedsys.updates.packing import pack

STATE = "fedsys"
SHAPES = "fedsys-shapes"


def compression_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A Flower mod that lets a train function take and give Flower's usual named weights.

    It keeps its residual, and what it needs to read a compressed model, in `context.state`.
    """
    if not asks_for_codec(message):
        return call_next(message, context)
    orders = orders_in(message)
    state = from_record(context.state.array_records.get(STATE, ArrayRecord()))
    shapes = from_record(context.state.array_records.get(SHAPES, ArrayRecord()))
    model = receive(arrays_in(message), orders.codec, orders.round, state, shapes)
    context.state[SHAPES] = to_record(model.state)

    reply = call_next(with_arrays(message, model.state), context)
    if reply.has_error():
        return reply
    coder = Coder(model, orders.codec, state, orders.round, orders.codec_key)
    packed = pack(arrays_in(reply), coder, numpy_generator(context.node_id, orders.round, "codec"))
    context.state[STATE] = to_record(state)
    return with_arrays(reply, packed)
