"""A reply: how a client packs its local model, and how the server reads it."""

from contextlib import suppress

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, RecordDict
from torch import Tensor

from fedsys.runtime.records import from_bytes, to_bytes, to_record
from fedsys.settings import parse
from fedsys.updates import checks
from fedsys.updates.bits import Reader, Rejected, Writer
from fedsys.updates.codecs import CODECS, Codec, ExactCodec
from fedsys.updates.layout import GlobalModel, State, Update

PAYLOAD = "fedsys-update"
TRAINED = "fedsys-trained"
"""The positions of the weights that were not frozen. With it, the payload holds only those."""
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
    trained: Tensor | None = None,
) -> ArrayRecord:
    """Named weights, or the coded update with the statistics beside it.

    Under error feedback, `remembered` carries the residual from one round to the next.
    `trained` is a flat mask: no weight outside it is sent.
    """
    if codec is None and trained is None:
        return to_record(local)
    codec = codec or ExactCodec()
    values = model.flatten(local) - (0 if codec.sends_weights else model.flat)
    if remembered and "residual" in remembered:
        values += remembered.pop("residual")

    if trained is None:
        parts = {PAYLOAD: codec.encode(values, model, rng)}
    elif codec.skips_zeros:
        parts = {PAYLOAD: codec.encode(values * trained, model, rng)}
    else:
        mask = Writer()
        mask.positions(np.flatnonzero(trained.numpy(force=True)))
        payload = codec.encode(values[trained], model.restricted(trained), rng)
        parts = {PAYLOAD: payload, TRAINED: bytes(mask.data)}

    if codec.keeps_residual() and remembered is not None:
        with suppress(Rejected):  # NaN: the server will say so, and it must not linger here
            remembered["residual"] = values - _decode(parts, model, codec)
    coded = {name: from_bytes(part) for name, part in parts.items()}
    return to_record(coded | model.statistics_of(local))


def read_reply(
    content: RecordDict,
    client: int,
    model: GlobalModel,
    codec: Codec | None,
    max_examples: int = MAX_EXAMPLES,
    examples_key: str = "num-examples",
    max_samples: float = checks.LARGEST,
) -> Update:
    """Raises Rejected if anything is wrong with the reply."""
    metrics = checks.only(content.metric_records, "metrics")
    examples = checks.checked_count(metrics.get(examples_key), max_examples)
    delta, statistics = unpack(checks.only(content.array_records, "arrays"), model, codec)
    return Update(client, examples, delta, statistics, checks.checked_metrics(metrics, max_samples))


def unpack(arrays: ArrayRecord, model: GlobalModel, codec: Codec | None) -> tuple[Tensor, State]:
    """The flat update and the statistics, checked."""
    if PAYLOAD in arrays:
        parts = {
            name: to_bytes(name, arrays[name]) for name in (PAYLOAD, TRAINED) if name in arrays
        }
        beside = {name: array for name, array in arrays.items() if name not in parts}
        statistics = checks.checked_arrays(beside, model.statistics_of(model.state))
        update = _decode(parts, model, codec or ExactCodec())
    elif codec:
        raise Rejected(f"it is not coded with {codec.name}: the client needs compression_mod")
    else:
        local = checks.checked_arrays(arrays, model.state)
        update = model.flatten(local).to(model.flat.device).sub_(model.flat)
        statistics = model.statistics_of(local)
    checks.check_finite("the update", update)
    return update, statistics


def _decode(parts: dict[str, bytes], model: GlobalModel, codec: Codec) -> Tensor:
    if TRAINED not in parts:
        values = codec.decode(parts[PAYLOAD], model)
        return values - model.flat if codec.sends_weights else values
    reader, trained = Reader(parts[TRAINED]), torch.zeros_like(model.flat, dtype=torch.bool)
    trained[reader.positions(model.size, at_most=model.size)] = True
    reader.finish()
    if codec.skips_zeros or not trained.any():
        raise Rejected(
            "it has a mask of trained weights that is empty, or that its codec never has"
        )
    update = torch.zeros_like(model.flat)
    update[trained] = _decode({PAYLOAD: parts[PAYLOAD]}, model.restricted(trained), codec)
    return update
