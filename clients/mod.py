"""Lets a ClientApp of your own answer the strategies that compress."""

from typing import cast

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fedsys.randomness import numpy_generator
from fedsys.runtime.records import from_record, to_record
from fedsys.updates.broadcast import receive
from fedsys.updates.packing import codec_in, pack


def compression_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A Flower mod that lets a train function take and give Flower's usual named weights.

    It keeps its residual, and what it needs to read a compressed model, in `context.state`.
    """
    config = next((c for c in message.content.config_records.values() if "codec" in c), None)
    if config is None:
        return call_next(message, context)
    codec, server_round = codec_in(config), cast(int, config["server-round"])
    remembered = from_record(context.state.array_records.get("fedsys", to_record({})))
    shapes = from_record(context.state.array_records.get("fedsys-shapes", to_record({})))
    ((key, arrays),) = message.content.array_records.items()
    model = receive(arrays, codec, server_round, remembered, shapes)
    context.state["fedsys-shapes"] = to_record(model.state)
    message.content[key] = to_record(model.state)

    reply = call_next(message, context)
    if reply.has_error():
        return reply
    ((key, local),) = reply.content.array_records.items()
    rng = numpy_generator(context.node_id, server_round, "codec")
    reply.content[key] = pack(from_record(local), model, codec, rng, remembered)
    context.state["fedsys"] = to_record(remembered)
    return reply
