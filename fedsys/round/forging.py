"""The replies of colluding attackers, which are made once the benign ones are in."""

from dataclasses import replace
from statistics import fmean

import torch

from attacks.settings import CollusiveAttack
from fedsys.aggregation import Mean
from fedsys.randomness import numpy_generator
from fedsys.round.aggregating import combine_statistics
from fedsys.round.types import Round
from fedsys.state import State, prefixed, under
from fedsys.updates import Reply, Update
from fedsys.updates.coding import Coder
from fedsys.updates.extras import pack_extra
from fedsys.updates.packing import pack
from fedsys.updates.replies import EXAMPLES, size_of


def forge(
    attack: CollusiveAttack, round: Round, benign: list[Update]
) -> tuple[dict[int, Reply], Round]:
    """The colluders' replies, and the round with what the attack and its codecs now remember.

    A reply has the forged update, and passes for a benign one in all else: it claims a typical
    number of examples, and carries the benign mean of the statistics and of the extras.
    """
    model, tensors = round.model, dict(round.tensors)
    orders = round.orders[round.colluders[0]]
    local = dict(model.state)
    extras = {
        name: torch.zeros(shape) for name, shape in orders.algorithm.extras(model.size).items()
    }
    if benign:
        seen = torch.stack([u.delta if u.uncompressed is None else u.uncompressed for u in benign])
        kappa = getattr(orders.codec, "kappa", 1.0)
        with round.using(attack, "attack", tensors) as attacker:
            forged = attacker.forge(seen, len(round.colluders), kappa).detach()
        local |= model.unflatten(model.flat + forged)
        local |= combine_statistics(benign, model, Mean(weights="equal"))
        extras = {name: torch.stack([u.extras[name] for u in benign]).mean(0) for name in extras}

    replies = {}
    for client in round.colluders:
        arrays = _packed(round, client, local, extras, tensors)
        replies[client] = Reply(arrays, _typical_metrics(benign), size_of(arrays))
    return replies, replace(round, tensors=tensors)


def _packed(round: Round, client: int, local: State, extras: State, tensors: State) -> State:
    """Through the same codec as any reply, but with no residual."""
    orders, owner = round.orders[client], f"colluder/{client}/"
    coder = Coder(round.model, orders.codec, under(owner, tensors), round.number, orders.codec_key)
    rng = numpy_generator(round.seed, round.number, "forge")
    arrays = dict(pack(local, coder, rng))
    for name, values in extras.items():
        arrays |= pack_extra(name, values, coder, rng)
    tensors |= prefixed(f"{owner}encoder/", under("encoder/", coder.state))
    return arrays


def _typical_metrics(benign: list[Update]) -> dict[str, float]:
    """The benign replies' keys, as Flower's strategies insist, but with no work claimed."""
    if not benign:
        return {EXAMPLES: 1}
    metrics: dict[str, float] = dict.fromkeys(benign[0].metrics, 0)
    metrics[EXAMPLES] = round(fmean(update.examples for update in benign))
    if losses := [u.metrics["train_loss"] for u in benign if "train_loss" in u.metrics]:
        metrics["train_loss"] = fmean(losses)
    return metrics
