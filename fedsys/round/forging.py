"""The replies of colluding attackers, which are made once the benign ones are in."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import fmean

import torch
from torch import Tensor

from attacks.base import CollusiveAttack, Verdict
from fedsys.aggregation import Aggregator, Mean
from fedsys.errors import RunError
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State, prefixed, under
from fedsys.round.aggregating import apply_rule, combine_statistics
from fedsys.round.decoding import decode, decoder_of
from fedsys.round.types import Round
from fedsys.updates import Reply, Update
from fedsys.updates.codecs import CODECS
from fedsys.updates.coding import Coder
from fedsys.updates.extras import pack_extra
from fedsys.updates.packing import pack
from fedsys.updates.replies import EXAMPLES, size_of


def forge(
    attack: CollusiveAttack, aggregator: Aggregator, round: Round, benign: list[Update]
) -> tuple[dict[int, Reply], Round]:
    """The colluders' replies, and the round with what the attack and its codecs now remember."""
    forger = Forger(attack.name, aggregator, round, benign)
    tensors = dict(round.tensors)
    forged = torch.zeros_like(round.model.flat)
    if benign:
        seen = torch.stack([u.delta if u.uncompressed is None else u.uncompressed for u in benign])
        kappa = getattr(round.orders[round.colluders[0]].codec, "kappa", 1.0)
        lent = {"defence": forger.verdict, "layout": round.model}
        with round.using(attack, "attack", tensors, **lent) as attacker:
            forged = attacker.forge(seen, len(round.colluders), kappa)
    return dict(forger.replies(forged, tensors)), replace(round, tensors=tensors)


@dataclass
class Forger:
    """It makes forged updates into replies that pass for benign ones in all else.

    They claim a typical number of examples, and carry the benign mean of the statistics and extras.
    """

    attack_name: str
    aggregator: Aggregator
    round: Round
    benign: list[Update]

    def replies(self, forged: Tensor, tensors: State) -> Iterator[tuple[int, Reply]]:
        """What the colluders' codecs come to remember goes into `tensors`."""
        model = self.round.model
        colluders = self.round.colluders
        whole = (len(colluders), model.size)
        if forged.shape not in (whole, whole[1:], (1, model.size), ()):
            raise RunError(
                f"{self.attack_name} has forged a tensor of {tuple(forged.shape)}. Return "
                f"{whole[1:]}, or {whole} with a row for each attacker."
            )
        for client, update in zip(colluders, forged.detach().expand(whole), strict=True):
            local = model.state | model.unflatten(model.flat + update) | self._statistics
            arrays = _packed(self.round, client, local, self._extras, tensors)
            yield client, Reply(arrays, _typical_metrics(self.benign), size_of(arrays))

    @torch.no_grad()
    def verdict(self, forged: Tensor) -> Verdict:
        """The round's codec, checks and rule, run on a copy of what they remember."""
        round = self.round
        tensors = dict(self.round.tensors)
        updates = sorted(self.benign + self._decoded(forged, tensors), key=lambda u: u.client)
        step, _, selected = apply_rule(self.aggregator, round, updates, tensors, trial=True)
        if self.aggregator.momentum and "last_step" in round.tensors:
            step = step - self.aggregator.momentum * round.tensors["last_step"]
        damage = float(torch.linalg.vector_norm(step - self._benign_mean, dtype=torch.float64))
        let_in = None if selected is None else len(set(selected) & set(round.colluders))
        return Verdict(step, damage, let_in)

    def _decoded(self, forged: Tensor, tensors: State) -> list[Update]:
        """One vector for all is coded only once where it can be: a search spends most time here."""
        round = self.round
        arrivals = (decode(round, *sent) for sent in self.replies(forged, tensors))
        updates = (arrival for arrival in arrivals if isinstance(arrival, Update))
        if forged.dim() > 1 or not self._codecs_agree:
            return list(updates)
        return [
            replace(first, client=client, delta=round.deltas[round.rows[client]].copy_(first.delta))
            for first in islice(updates, 1)
            for client in round.colluders
        ]

    @cached_property
    def _codecs_agree(self) -> bool:
        """Whether all colluders' codecs remember the same. A plug-in may also draw by client."""
        round = self.round
        codec = round.orders[round.colluders[0]].codec
        first, *others = (
            under(_owner(client), round.tensors) | decoder_of(client, round.tensors)
            for client in round.colluders
        )
        built_in = codec is None or type(codec) in CODECS
        return built_in and all(_equal(first, other) for other in others)

    @cached_property
    def _benign_mean(self) -> Tensor:
        return torch.stack([update.delta for update in self.benign]).mean(0)

    @cached_property
    def _statistics(self) -> State:
        if not self.benign:
            return {}
        return combine_statistics(self.benign, self.round.model, Mean(weights="equal"))

    @cached_property
    def _extras(self) -> State:
        algorithm = self.round.orders[self.round.colluders[0]].algorithm
        shapes = algorithm.extras(self.round.model.size)
        if not self.benign:
            return {name: torch.zeros(shape) for name, shape in shapes.items()}
        return {name: torch.stack([u.extras[name] for u in self.benign]).mean(0) for name in shapes}


def _packed(round: Round, client: int, local: State, extras: State, tensors: State) -> State:
    """Through the same codec as any reply, but with no residual."""
    orders = round.orders[client]
    owner = _owner(client)
    coder = Coder(round.model, orders.codec, under(owner, tensors), round.number, orders.codec_key)
    rng = numpy_generator(round.seed, round.number, "forge")
    arrays = dict(pack(local, coder, rng))
    for name, values in extras.items():
        arrays |= pack_extra(name, values, coder, rng)
    tensors |= prefixed(f"{owner}encoder/", under("encoder/", coder.state))
    return arrays


def _owner(client: int) -> str:
    return f"colluder/{client}/"


def _equal(a: State, b: State) -> bool:
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def _typical_metrics(benign: list[Update]) -> dict[str, float]:
    """The benign replies' keys, as Flower's strategies insist, but with no work claimed."""
    if not benign:
        return {EXAMPLES: 1}
    metrics: dict[str, float] = dict.fromkeys(benign[0].metrics, 0)
    metrics[EXAMPLES] = round(fmean(update.examples for update in benign))
    if losses := [u.metrics["train_loss"] for u in benign if "train_loss" in u.metrics]:
        metrics["train_loss"] = fmean(losses)
    return metrics
