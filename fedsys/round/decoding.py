"""Reads a reply, once, against its own round. Nothing in a reply is trusted."""

from contextlib import suppress

from fedsys.parts.state import State, prefixed, under
from fedsys.round.types import Round
from fedsys.updates import Rejected, Rejection, Reply, Update, checks
from fedsys.updates.coding import Coder
from fedsys.updates.extras import unpack_extras, without_extras
from fedsys.updates.packing import unpack


def decode(round: Round, client: int, reply: Reply) -> Update | Rejection:
    try:
        return _checked(round, client, reply)
    except Rejected as reason:
        claims: dict[str, float] = {}
        with suppress(Rejected):
            claims = checks.checked_metrics(reply.metrics, round.limits.samples)
        return Rejection(client, str(reason), claims, reply.bytes)


def remember_decoders(updates: list[Update], tensors: State) -> None:
    """Keep what the codec has learnt from the updates that count."""
    for update in updates:
        tensors |= prefixed(_owner(update.client), update.decoder)


def decoder_of(client: int, tensors: State) -> State:
    return under(_owner(client), tensors)


def _checked(round: Round, client: int, reply: Reply) -> Update:
    if reply.problem:
        raise Rejected(reply.problem)
    model = round.model
    orders = round.orders[client]
    limits = round.limits
    examples = checks.checked_count(reply.metrics.get(limits.examples_key), limits.examples)

    decoder = decoder_of(client, round.tensors)
    coder = Coder(model, orders.codec, decoder, round.number, orders.codec_key)
    delta, statistics = unpack(without_extras(reply.arrays), coder)
    extras = unpack_extras(reply.arrays, orders.algorithm.extras(model.size), coder)
    metrics = checks.checked_metrics(reply.metrics, limits.samples)

    uncompressed = None
    if reply.uncompressed is not None:
        uncompressed, _ = unpack(reply.uncompressed, Coder(model, None, {}))
    delta = round.deltas[round.rows[client]].copy_(delta)
    return Update(
        client, examples, delta, statistics, metrics, reply.bytes, extras, uncompressed, decoder
    )


def _owner(client: int) -> str:
    return f"codec/{client}/"
