"""A local model as the arrays of a reply, and the update that the server reads from them."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from torch import Tensor

from fedsys.parts.state import State
from fedsys.updates import checks
from fedsys.updates.bits import Rejected
from fedsys.updates.coding import PAYLOAD, TRAINED, Coder

STREAM = "update"


def pack(
    local: State, coder: Coder, rng: np.random.Generator, trained: Tensor | None = None
) -> State:
    """Named weights, or the coded update with the statistics beside it.

    Under error feedback, the coder's state carries the residual from one round to the next.
    `trained` is a flat mask: no weight outside it is sent.
    """
    model, codec = coder.model, coder.codec
    if codec is None and trained is None:
        return local
    values = model.flatten(local)
    if not (codec and codec.sends_weights):
        values -= model.flat
    if "residual" in coder.state:
        values += coder.state.pop("residual")

    coded = coder.encode(STREAM, values, rng, trained)
    if codec and codec.keeps_residual():
        with suppress(Rejected):  # NaN: the server will say so, and it must not linger here
            coder.state["residual"] = values - coder.decode(STREAM, coded, unsent=0.0)
    return coded | model.statistics_of(local)


def unpack(arrays: Mapping[str, Tensor], coder: Coder) -> tuple[Tensor, State]:
    """The flat update and the statistics. Raises Rejected if anything is wrong with them."""
    model, codec = coder.model, coder.codec
    if PAYLOAD in arrays:
        beside = {name: array for name, array in arrays.items() if name not in (PAYLOAD, TRAINED)}
        statistics = checks.checked_arrays(beside, model.statistics_of(model.state))
        update = _decoded(arrays, coder)
    elif codec:
        raise Rejected(f"it is not coded with {codec.name}: the client needs compression_mod")
    else:
        local = checks.checked_arrays(arrays, model.state)
        update = model.flatten(local).sub_(model.flat)
        statistics = model.statistics_of(local)
    checks.check_finite("the update", update)
    return update, statistics


def _decoded(arrays: Mapping[str, Tensor], coder: Coder) -> Tensor:
    start = coder.model.flat
    if coder.codec and coder.codec.sends_weights:
        return coder.decode(STREAM, arrays, unsent=start) - start
    update = coder.decode(STREAM, arrays, unsent=0.0)
    # With no codec, it is rounded as it would be had the whole weights been sent.
    return update if coder.codec else (start + update).sub_(start)
