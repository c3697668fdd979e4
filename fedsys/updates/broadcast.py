"""The global model on its way down, for the strategies that compress that too."""

from collections.abc import Mapping

import torch
from flwr.app import ArrayRecord

from fedsys.updates.codecs import Codec
from fedsys.updates.layout import GlobalModel, State
from fedsys.updates.wire import from_bytes, from_record, to_bytes, to_record, to_tensor

STEP = "fedsys-step/"
COPY, COPY_ROUND = "global", "global-round"


def broadcast(payloads: Mapping[int, bytes], model: GlobalModel) -> ArrayRecord:
    """In place of the named weights: what the server coded at the end of each of these rounds."""
    steps = {f"{STEP}{number}": from_bytes(payload) for number, payload in payloads.items()}
    return to_record(steps | model.statistics_of(model.state))


def receive(
    arrays: ArrayRecord, codec: Codec | None, server_round: int, remembered: State, shapes: State
) -> GlobalModel:
    """The global model, from named weights or from a broadcast. `shapes` is any model like it.

    Where the server sends steps, the client keeps in `remembered` the copy that they add to.
    """
    steps = {int(name.removeprefix(STEP)): name for name in arrays if name.startswith(STEP)}
    if codec is None or not steps:
        model = GlobalModel(from_record(arrays))
    else:
        layout = GlobalModel(shapes)
        coded = {n: codec.decode(to_bytes(name, arrays[name]), layout) for n, name in steps.items()}
        flat = coded[max(coded)] if codec.sends_weights else _caught_up(remembered, coded)
        statistics = {name: to_tensor(name, arrays[name]) for name in layout.statistics}
        model = GlobalModel(shapes | layout.unflatten(flat) | statistics)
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
