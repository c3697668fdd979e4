"""Whether a robust rule can do its work in a run."""

import torch

from fedsys.aggregation import Aggregator, Krum
from fedsys.errors import InputError
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.state import State, under
from fedsys.updates import GlobalModel
from fedsys.updates.codecs import Codec
from fedsys.updates.coding import Coder
from fedsys.updates.packing import pack, unpack

DENSE = 0.5
"""The median of a coordinate is zero unless at least this share of the updates have it."""
ROUNDS_TO_FILL = 20


def check_defence(
    rule: Aggregator, clients: int, codec: Codec | None, model: GlobalModel, trained: float = 1.0
) -> None:
    """Raises InputError for a round of so many `clients`, who train that share of the weights."""
    title = rule.name if rule.before == "none" else f"{rule.name} after {rule.before}"
    if clients < rule.fewest_replies():
        raise InputError(
            f"{title} needs {rule.fewest_replies()} clients in a round to outvote an attacker, and "
            f"has {clients}. Raise partition.clients or strategy.fraction."
        )
    needs_share = "assumed" not in rule.idle() and (rule.before != "none" or type(rule) is not Krum)
    if needs_share and not rule.assumed and not getattr(rule, "keep", None):
        raise InputError(f"With aggregator.assumed=0, {title} would stop nobody. Raise it.")

    if rule.by_coordinate and "nnm" not in rule.before:  # mixing fills the updates
        sent = _density(codec, model) if codec else 1.0
        if min(sent, trained) < DENSE:
            cause, remedy = "ACT", "Set act.enabled=false"
            if codec and sent < DENSE:
                cause, remedy = codec.name, "Set strategy.name=ef21 with a kappa of 0.05 or more"
            raise InputError(
                f"{rule.name} works coordinate by coordinate, and under {cause} most of each "
                f"update is zero, so most of its result would be. {remedy}, or choose an "
                "aggregator.name that takes whole updates, such as caf or screening."
            )


def _density(codec: Codec, model: GlobalModel) -> float:
    """The share of a random update that reaches the rule. A decoder with a memory gets time."""
    sender: State = {}
    receiver: State = {}
    for number in range(1, ROUNDS_TO_FILL + 1):
        update = torch.randn(model.size, generator=torch_generator("density", number))
        local = model.state | model.unflatten(model.flat + update.to(model.flat))
        ends = [
            Coder(model, codec.model_copy(deep=True), s, number, number) for s in (sender, receiver)
        ]
        received, _ = unpack(pack(local, ends[0], numpy_generator("density", number)), ends[1])
        density = int(received.count_nonzero()) / model.size
        if density >= DENSE or not under("decoder/", receiver):
            break
    return density
