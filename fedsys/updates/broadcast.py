"""The global model on its way down, for the strategies that compress that too."""

from collections.abc import Mapping

import torch
from flwr.app import ArrayRecord

from fedsys.runtime.records import from_bytes, from_record, to_record
from fedsys.updates.codecs import Codec
from fedsys.updates.layout import GlobalModel, State

STEP = "fedsys-step/"
COPY, COPY_ROUND = "global", "global-round"


def as_steps(payloads: Mapping[int, bytes]) -> State:
    """What the server coded at the end of each of these rounds, as named arrays."""
    return {f"{STEP}{number}": from_bytes(payload) for number, payload in payloads.items()}


def steps_in(state: State) -> dict[int, bytes]:
    steps = {name.removeprefix(STEP): t for name, t in state.items() if name.startswith(STEP)}
    return {int(number): step.numpy(force=True).tobytes() for number, step in steps.items()}


def broadcast(payloads: Mapping[int, bytes], model: GlobalModel) -> ArrayRecord:
    """What goes down in place of the named weights."""
    return to_record(as_steps(payloads) | model.statistics_of(model.state))


def receive(
    arrays: ArrayRecord, codec: Codec | None, server_round: int, remembered: State, shapes: State
) -> GlobalModel:
    """The global model, from named weights or from a broadcast. `shapes` is any model like it.

    Where the server sends steps, the client keeps in `remembered` the copy that they add to.
    """
    state = from_record(arrays)
    if codec and (steps := steps_in(state)):
        layout = GlobalModel(shapes)
        coded = {number: codec.decode(payload, layout) for number, payload in steps.items()}
        flat = coded[max(coded)] if codec.sends_weights else _caught_up(remembered, coded)
        state = shapes | layout.unflatten(flat) | layout.statistics_of(state)
    model = GlobalModel(state)
    if codec and codec.steps_down:
        remembered |= {COPY: model.flat, COPY_ROUND: torch.tensor(server_round)}
    return model


def _caught_up(remembered: State, steps: dict[int, torch.Tensor]) -> torch.Tensor:
    """The copy may be newer than the server thinks, if a reply was lost, but never older."""
    if COPY not in remembered or remembered[COPY_ROUND] < min(steps):
        raise RuntimeError("This client lost its copy of the global model. It will be sent anew.")
    flat = remembered[COPY]
    for number in sorted(steps):
        if number >= remembered[COPY_ROUND]:
            flat = flat + steps[number]
    return flat
