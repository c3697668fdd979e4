"""The global model on its way down, where that is compressed too."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy

import torch
from torch import Tensor

from fedsys.parts.context import Context
from fedsys.parts.layout import Layout, Roles
from fedsys.parts.state import State, select
from fedsys.updates.codec import Codec
from fedsys.updates.stages import from_bytes, to_bytes

STEP = "fedsys-step/"
COPY, COPY_ROUND = "global", "global-round"


def read_steps(state: State) -> dict[int, bytes]:
    """What the server coded at the end of a round, by the round's number."""
    return {int(number): to_bytes(STEP, step) for number, step in select(STEP, state).items()}


def keep_steps(state: State, steps: Mapping[int, bytes]) -> None:
    """Put these steps into the state, in place of those that it has."""
    for number in select(STEP, state):
        del state[STEP + number]
    state |= {f"{STEP}{number}": from_bytes(payload) for number, payload in steps.items()}


def broadcast(steps: Mapping[int, bytes], model: Layout) -> State:
    """What goes down in place of the named weights."""
    download = model.statistics_of(model.state)
    keep_steps(download, steps)
    return download


def lend_codec(
    codec: Codec, model: Layout, number: int, memory: State | None = None
) -> AbstractContextManager[Codec]:
    """For the step of that round. Only the server's end remembers, as clients may miss steps."""
    context = Context(model, {} if memory is None else memory, number, ("downlink", number))
    return context.lend(deepcopy(codec), "downlink")


def decode_step(codec: Codec, payload: bytes, model: Layout, number: int) -> Tensor:
    with lend_codec(codec, model, number) as decoder:
        return decoder.decode(payload, model)


def receive(
    download: State,
    codec: Codec | None,
    server_round: int,
    state: State,
    shapes: State,
    roles: Roles | None = None,
) -> Layout:
    """The global model, from named weights or from a broadcast. `shapes` is any model like it.

    Where the server sends steps, the client keeps in its `state` the copy that they add to.
    """
    if codec and (steps := read_steps(download)):
        layout = Layout(shapes, roles)
        coded = {n: decode_step(codec, payload, layout, n) for n, payload in steps.items()}
        flat = coded[max(coded)] if codec.sends_weights else _caught_up(state, coded, layout)
        download = shapes | layout.unflatten(flat) | layout.statistics_of(download)
    model = Layout(download, roles)
    if codec and not codec.sends_weights:
        state |= {COPY: model.flat, COPY_ROUND: torch.tensor(server_round)}
    return model


def _caught_up(state: State, steps: dict[int, Tensor], layout: Layout) -> Tensor:
    """The copy may be newer than the server thinks, if a reply was lost, but never older."""
    if COPY not in state or state[COPY_ROUND] < min(steps):
        raise RuntimeError("This client lost its copy of the global model. It will be sent anew.")
    flat = state[COPY]
    for number in sorted(steps):
        if number >= state[COPY_ROUND]:
            # Rounded to the weights' own types after each step, as on the server.
            flat = layout.flatten(layout.unflatten(flat + steps[number]))
    return flat
