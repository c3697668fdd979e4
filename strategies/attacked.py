"""Turns some of a strategy's clients into attackers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any, Literal

import torch
from flwr.app import Message
from flwr.serverapp.strategy import Strategy
from pydantic import SerializeAsAny, field_validator
from torch import Tensor

from attacks.base import Attack, CollusiveAttack, LocalAttack, Verdict
from attacks.settings import LOCAL_ATTACKS
from fedsys.aggregation import Mean
from fedsys.errors import RunError
from fedsys.flower.messages import write_reply
from fedsys.flower.strategy import Wrapper
from fedsys.models.isolation import isolate
from fedsys.parts.context import Context
from fedsys.parts.randomness import numpy_generator, torch_generator
from fedsys.parts.settings import parse
from fedsys.parts.state import State, add_prefix, checksum, select, snapshot
from fedsys.round.aggregation import combine_statistics, try_rule
from fedsys.round.arrivals import decode
from fedsys.round.server import Round
from fedsys.system.plugins import is_own
from fedsys.training.hooks import Hooks
from fedsys.training.local_round import LocalRound
from fedsys.updates.replies import Reply, Update, count_bytes
from fedsys.updates.uplink import Uplink

COLLUDER = "colluder/"
"""What the tensors of a colluder's codec begin with, among those that the server keeps for it."""


class Attacked(Wrapper):
    """Local attackers are told what to do. Colluding ones get no message: their replies are
    forged here, and meet the same codec and checks as any other.

    `attackers` holds client numbers, and `clients` gives each node's. Without it, a node's
    number is its id. It wraps any strategy, Flower's own too.

    For example:

        >>> from attacks import Backdoor
        >>> from strategies import FedAvgSNN
        >>> strategy = Attacked(FedAvgSNN(), Backdoor(target=3), attackers={0, 1})
    """

    needs_rows = True

    def __init__(
        self,
        strategy: Strategy,
        attack: Attack,
        attackers: Collection[int],
        *,
        seed: int = 0,
        clients: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(strategy)
        self.attack = attack
        self.attackers = attackers
        self.seed = seed
        self.clients = clients or {}

    def open(self, round: Round) -> None:
        attack = self.attack
        hostile = self._rank_hostile(round, round.jobs)
        if isinstance(attack, LocalAttack):
            for client, rank in hostile.items():
                round.jobs[client].hooks["attack"] = Attacking(attack=attack.for_attacker(rank))
        elif isinstance(attack, CollusiveAttack) and (hostile or round.server.timing.keeps_late):
            round.withheld.update(hostile)
            for job in round.jobs.values():
                job.uncompressed = attack.sees == "dense" and bool(job.codec)

    def complete(self, round: Round) -> dict[int, Reply]:
        colluders = list(self._rank_hostile(round, sorted(round.withheld)))
        if not (colluders and isinstance(self.attack, CollusiveAttack)):
            return {}
        flights = round.state.flights
        known = round.arrivals | {c: flights[c].arrival for c in flights.keys() - self.attackers}
        benign = [a for _, a in sorted(known.items()) if isinstance(a, Update)]
        forger = Forger(self.attack.name, self.seed, round, colluders, benign)
        forged = torch.zeros_like(round.model.flat)
        if benign:
            seen = [u.delta if u.uncompressed is None else u.uncompressed for u in benign]
            kappa = getattr(round.jobs[colluders[0]].codec, "kappa", 1.0)
            key = (self.seed, round.number, "attack")
            with round.context.lend(self.attack, "attack", key=key, defence=forger.try_out):
                forged = self.attack.forge(torch.stack(seen), len(colluders), kappa)
        return dict(forger.write_replies(round, forged))

    def prepare(self, replies: list[Message]) -> list[Message]:
        """In Flower's loop the forgeries are messages, which meet any defence that wraps them."""
        adapter = self.adapter
        if not adapter.round.withheld:
            return replies
        adapter.read(replies)
        forged = self.complete(adapter.round)
        adapter.round.withheld -= forged.keys()
        return replies + [write_reply(forged[c], to=adapter.asked[c]) for c in forged]

    def close(self, round: Round) -> None:
        honest = {f.client for f in round.ended if f.round < self.attack.from_round}
        hostile = self._rank_hostile(round, set(round.due) - honest)
        round.metrics["attackers"] = len(hostile)
        if "selected" in round.metrics:
            round.metrics["selected_attackers"] = len(hostile.keys() & round.metrics["selected"])

    def _rank_hostile(self, round: Round, clients: Iterable[int]) -> dict[int, int]:
        """Those that attack in this round, each with its place among all attackers."""
        if round.number < self.attack.from_round:
            return {}
        ranks = {number: rank for rank, number in enumerate(sorted(self.attackers))}
        numbers = {c: self.clients.get(n, n) for c, n in self.find_nodes(clients).items()}
        return {client: ranks[number] for client, number in numbers.items() if number in ranks}


class Attacking(Hooks):
    """A local attacker spoils each batch, and the finished update."""

    name: Literal["attack"] = "attack"
    attack: SerializeAsAny[LocalAttack]
    _classes: int = 0

    @field_validator("attack", mode="before")
    @classmethod
    def _parse(cls, attack: Any) -> Any:
        return parse(LOCAL_ATTACKS, attack, LocalAttack) if isinstance(attack, dict) else attack

    def runs_plugin(self) -> bool:
        return is_own(self.attack.name)

    def begin(self, local: LocalRound) -> None:
        local.lend(self.attack, "attack")
        if type(self.attack).labels is not LocalAttack.labels:
            # A client may lack some classes, so only the network knows how many there are.
            image, _ = local.data[:1].tensors(local.device)
            generator = torch_generator("classes", device=local.device)
            with isolate(local.network.eval(), 1, "classes"):
                self._classes = local.trainer.logits(image, generator, {}).shape[1]

    def batch(self, local: LocalRound, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return self.attack.poison_batch(images, self.attack.labels(labels, self._classes))

    def finish(self, local: LocalRound) -> None:
        generator = torch_generator(*local.key, "attack", device=local.device)
        update = local.update
        with torch.enable_grad():  # an attack may optimise what it sends
            spoilt = self.attack.update(update, generator)
        local.update = spoilt


@dataclass
class Forger:
    """It makes forged updates into replies that pass for benign ones in all else.

    They claim a typical number of examples, and carry the benign mean of the statistics and extras.
    """

    attack_name: str
    seed: int
    round: Round
    colluders: list[int]
    benign: list[Update]

    def write_replies(self, round: Round, forged: Tensor) -> Iterator[tuple[int, Reply]]:
        """The colluders' codecs remember in `round`, which is ours or a fork of it."""
        model = round.model
        whole = (len(self.colluders), model.size)
        if forged.shape == (0, model.size):
            return
        if forged.shape not in (whole, whole[1:], (1, model.size), ()):
            raise RunError(
                f"{self.attack_name} has forged a tensor of {tuple(forged.shape)}. Return "
                f"{whole[1:]}, or {whole} with a row for each attacker."
            )
        alike = self._is_alike(forged)
        arrays: State = {}
        for client, update in zip(self.colluders, forged.detach().expand(whole), strict=True):
            if not (arrays and alike):
                local = model.state | model.unflatten(model.flat + update) | self._statistics
                arrays, remembered = self._pack(round, client, local)
            round.state.by_client[client] |= snapshot(remembered, model.flat.device)
            yield client, Reply(arrays, self._claims, count_bytes(arrays))

    @torch.no_grad()
    def try_out(self, forged: Tensor) -> Verdict:
        """The round's codec, checks and rule, run on a copy of what they remember."""
        updates = sorted(self.benign + self._decode(forged), key=lambda update: update.client)
        step, selected = try_rule(self.round, updates)
        momentum, tensors = self.round.server.aggregator.momentum, self.round.state.tensors
        if momentum and "last_step" in tensors:
            step = step - momentum * tensors["last_step"]
        damage = float(torch.linalg.vector_norm(step - self._benign_mean, dtype=torch.float64))
        let_in = None if selected is None else len(set(selected) & set(self.colluders))
        return Verdict(step, damage, let_in)

    def _pack(self, round: Round, client: int, local: State) -> tuple[State, State]:
        """Through the same codec as any reply, but with no residual. With what that remembers."""
        job = round.jobs[client]
        own = select(COLLUDER, round.state.by_client[client])
        uplink = Uplink(
            Context(round.model, own, round.number, (job.codec_key,), client), job.codec
        )
        rng = numpy_generator(self.seed, round.number, "forge")
        arrays = dict(uplink.pack(local, rng))
        for name, values in self._extras.items():
            arrays |= uplink.pack_extra(name, values, rng)
        return arrays, add_prefix(f"{COLLUDER}encoder/", select("encoder/", own))

    def _decode(self, forged: Tensor) -> list[Update]:
        """Replies that are alike are read only once: a search spends most time here."""
        trial = self.round.fork()
        arrivals = (decode(trial, *sent) for sent in self.write_replies(trial, forged))
        updates = (arrival for arrival in arrivals if isinstance(arrival, Update))
        if not self._is_alike(forged):
            return list(updates)
        return [
            replace(first, client=client, delta=trial.deltas[trial.rows[client]].copy_(first.delta))
            for first in islice(updates, 1)
            for client in self.colluders
        ]

    def _is_alike(self, forged: Tensor) -> bool:
        """Whether all colluders would send the same bytes."""
        return forged.dim() <= 1 and self._codecs_agree

    @cached_property
    def _codecs_agree(self) -> bool:
        """Whether all that is known of each colluder is the same. A plug-in may draw by client."""
        codec = self.round.jobs[self.colluders[0]].codec
        states = (self.round.state.by_client[client] for client in self.colluders)
        built_in = codec is None or type(codec).__module__.startswith("strategies.")
        return built_in and len(set(map(checksum, states))) == 1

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
        shapes = self.round.extras
        if not self.benign:
            return {name: torch.zeros(shape) for name, shape in shapes.items()}
        return {name: torch.stack([u.extras[name] for u in self.benign]).mean(0) for name in shapes}

    @cached_property
    def _claims(self) -> dict[str, float]:
        """The benign replies' keys, but with no work claimed."""
        benign, key = self.benign, self.round.server.examples_key
        if not benign:
            return {key: 1}
        claims: dict[str, float] = dict.fromkeys(benign[0].metrics, 0)
        claims[key] = round(fmean(update.examples for update in benign))
        if losses := [u.metrics["train_loss"] for u in benign if "train_loss" in u.metrics]:
            claims["train_loss"] = fmean(losses)
        return claims
