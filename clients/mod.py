"""Lets a ClientApp of your own answer the strategies that compress."""

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fedsys.randomness import numpy_generator
from fedsys.updates import GlobalModel
from fedsys.updates.packing import codec_in, pack
from fedsys.updates.wire import from_record, to_record


def compression_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """A Flower mod that codes the named weights of a train reply as the strategy asks.

    Under error feedback it keeps the residual in `context.state`.
    """
    config = next((c for c in message.content.config_records.values() if "codec" in c), None)
    if config is None:
        return call_next(message, context)
    (arrays,) = message.content.array_records.values()
    model = GlobalModel(from_record(arrays))  # now, as the app may empty the record as it reads
    reply = call_next(message, context)
    if reply.has_error():
        return reply
    ((key, local),) = reply.content.array_records.items()
    remembered = from_record(context.state.array_records.get("fedsys", to_record({})))
    rng = numpy_generator(context.node_id, str(config["server-round"]), "codec")
    reply.content[key] = pack(from_record(local), model, codec_in(config), rng, remembered)
    context.state["fedsys"] = to_record(remembered)
    return reply
