"""A reply: how a client packs its local model, and how the server reads it."""

from contextlib import suppress

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from torch import Tensor

from fedsys.settings import parse
from fedsys.updates import checks
from fedsys.updates.bits import Rejected
from fedsys.updates.codecs import CODECS, Codec
from fedsys.updates.layout import GlobalModel, State, Update
from fedsys.updates.wire import to_record, to_tensor

PAYLOAD = "fedsys-update"
DENSE_COPY = "dense-copy"
"""The uncompressed model, which a simulated client adds when a simulated attacker asks for it."""
MAX_EXAMPLES = 10**9


def codec_in(config: ConfigRecord) -> Codec | None:
    """The codec that a train message asks for."""
    return parse(CODECS, str(config["codec"])) if "codec" in config else None


def pack(
    local: State,
    model: GlobalModel,
    codec: Codec | None,
    rng: np.random.Generator,
    remembered: State | None = None,
) -> ArrayRecord:
    """Named weights, or the coded update with the statistics beside it.

    Under error feedback, `remembered` carries the residual from one round to the next.
    """
    if codec is None:
        return to_record(local)
    update = model.flatten(local) - model.flat
    if remembered and "residual" in remembered:
        update += remembered["residual"]
    payload = codec.encode(update, model, rng)
    if codec.error_feedback and remembered is not None:
        remembered.pop("residual", None)
        with suppress(Rejected):  # NaN: the server will say so, and it must not linger here
            remembered["residual"] = update - codec.decode(payload, model)
    return to_record({PAYLOAD: as_tensor(payload)} | model.statistics_of(local))


def read_reply(
    content: RecordDict,
    client: int,
    model: GlobalModel,
    codec: Codec | None,
    max_examples: int = MAX_EXAMPLES,
    examples_key: str = "num-examples",
) -> Update:
    """Raises Rejected if anything is wrong with the reply."""
    metrics = checks.only(content.metric_records, "metrics")
    examples = checks.checked_count(metrics.get(examples_key), max_examples)
    delta, statistics = unpack(checks.only(content.array_records, "arrays"), model, codec)
    reported = checks.checked_metrics(metrics, ("samples", "train_seconds", "train_loss"))
    return Update(client, examples, delta, statistics, reported)


def unpack(arrays: ArrayRecord, model: GlobalModel, codec: Codec | None) -> tuple[Tensor, State]:
    """The flat update and the statistics, checked."""
    if codec is None:
        local = checks.checked_arrays(arrays, model.state)
        update, statistics = model.flatten(local) - model.flat, model.statistics_of(local)
    else:
        if PAYLOAD not in arrays:
            raise Rejected(f"it is not coded with {codec.name}: the client needs compression_mod")
        beside = {name: array for name, array in arrays.items() if name != PAYLOAD}
        statistics = checks.checked_arrays(beside, model.statistics_of(model.state))
        update = codec.decode(as_bytes(to_tensor(PAYLOAD, arrays[PAYLOAD])), model)
    checks.check_finite("the update", update)
    return update, statistics


def as_tensor(payload: bytes) -> Tensor:
    return torch.frombuffer(bytearray(payload), dtype=torch.uint8)


def as_bytes(payload: Tensor) -> bytes:
    if payload.dtype != torch.uint8 or payload.dim() != 1:
        raise Rejected("the payload is not a row of bytes")
    return payload.numpy().tobytes()
