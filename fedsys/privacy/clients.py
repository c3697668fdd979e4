"""Differential privacy for a client: updates are clipped, and the server adds noise to their sum.

It is DP-FedAvg, from McMahan et al., arXiv 1710.06963. Who was drawn is as secret as the noise, so
no metric and no file follows from that.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from fedsys.aggregation.aggregators import Aggregate, Aggregator, Inputs
from fedsys.errors import InputError
from fedsys.parts.context import Context, Logbook
from fedsys.parts.randomness import SECRET, numpy_generator, torch_generator
from fedsys.privacy.account import ACCOUNT, Account, Release, find_noise
from fedsys.privacy.samples import OWNER, refuse_side_weights
from fedsys.privacy.settings import ClientPrivacy
from fedsys.round.server import Method, Round, Server
from fedsys.round.timing import Selection, Turnout
from fedsys.system.terminal import log
from fedsys.training.hooks import Hooks
from fedsys.training.local_round import LocalRound
from fedsys.updates.codec import Codec
from fedsys.updates.replies import EXAMPLES, LARGEST, Update, count_bytes
from fedsys.updates.uplink import Uplink

NOISE = "aggregator/noise"


def clip_update(update: Tensor, clip: float) -> Tensor:
    """u·min(1, C/‖u‖), in place. What is not finite becomes zero."""
    length = torch.linalg.vector_norm(update.nan_to_num_(0, 0, 0), dtype=torch.float64)
    return update.mul_((clip / length).clamp(max=1))


class Clipping(Hooks):
    """A client clips its update, says nothing else, and remembers nothing."""

    name: Literal["clipping"] = "clipping"
    promise: ClientPrivacy
    noise: PositiveFloat
    """The σ that the server says it adds."""

    def begin(self, local: LocalRound) -> None:
        refuse_side_weights(local)
        if not local.trainer.simulated:
            self._pay(local)
        steps = local.trainer.training.steps(len(local.data))
        local.memory["place"] = torch.tensor((self.round - 1) * steps)  # in its order of batches
        local.disclosed = {EXAMPLES: 1}

    def finish(self, local: LocalRound) -> None:
        update = clip_update(local.update, self.promise.clip)
        local.update, shrinking = update, 1e-6
        while torch.linalg.vector_norm(local.update, dtype=torch.float64) > self.promise.clip:
            local.update = update * (1 - shrinking)  # rounding to the weights' type made it longer
            shrinking = min(1, 10 * shrinking)
        local.memory.clear()

    def _pay(self, local: LocalRound) -> None:
        """A real device's own account. The server knows that it takes part, so the rate is 1."""
        path = local.trainer.memory.folder / ACCOUNT
        account = Account.read(path) if path.exists() else Account(level=self.promise.level)
        account = account.add(Release(1.0, self.noise, 1))
        if account.measure(self.promise.delta) > self.promise.epsilon:
            raise InputError("By this device's own account, the run's privacy budget is spent.")
        local.trainer.permit(account)
        account.save(path)


class Poisson(Selection):
    """Each client is drawn by a secret coin of its own."""

    name: Literal["poisson"] = "poisson"
    rate: float

    def choose(self, idle: Sequence[int], count: int, rng: np.random.Generator) -> Sequence[int]:
        return np.array(idle)[SECRET.uniform(len(idle)).numpy() < self.rate].tolist()


class NoisyMean(Aggregator):
    """(Σ_k u_k + N(0, σ²·C²))/(q·N). It divides by the clients that were expected."""

    name: Literal["noisy-mean"] = "noisy-mean"
    expected: float

    def combine(self, inputs: Inputs) -> Aggregate:
        total = (inputs.examples @ inputs.updates).double()  # each client claims one example
        noise = float(self.state.pop("noise")) * SECRET.normal(len(total))
        return Aggregate(((total + noise.to(total)) / self.expected).to(inputs.updates))

    @property
    def needs_rows(self) -> bool:
        return False

    def fewest_replies(self) -> int:
        return 0


@dataclass
class ClientLevel(Method):
    promise: ClientPrivacy
    rate: float
    """q, each client's chance to be drawn."""
    codec: Codec | None
    path: Path
    """Of the run's account."""

    def protect(self, server: Server) -> Server:
        """It runs no clock, as that would tell who was drawn, and how much data they hold."""
        expected = self.rate * server.clients
        return replace(
            server,
            methods=(*server.methods, self),
            aggregator=NoisyMean(expected=expected, momentum=server.aggregator.momentum),
            selection=Poisson(rate=self.rate) if self.rate < 1 else server.selection,
            # It steps even if nobody was drawn.
            turnout=Turnout(min_replies=0) if self.rate < 1 else server.turnout,
            devices=(),
        )

    def open_account(self, rounds: int) -> Account:
        noise = find_noise(self.promise.epsilon, self.promise.delta, self.rate, rounds)
        return Account(level=self.promise.level, noise=noise)

    def open(self, round: Round) -> None:
        promise = self.promise
        is_new = round.number == 1 and not self.path.exists()
        account = self.open_account(round.server.rounds) if is_new else Account.read(self.path)
        paid = account.add(Release(self.rate, account.noise, 1))
        if paid.measure(promise.delta) <= promise.epsilon:
            paid.save(self.path)
        else:
            log.warning("round %d: nobody trains, as lost rounds used the budget", round.number)
            round.jobs.clear()
            round.state.empty_rounds = -1  # this one is no fault of the clients'
            paid = account
        round.tallies["epsilon"] = torch.tensor(paid.measure(promise.delta), dtype=torch.float64)
        deviation = account.noise * promise.clip * (paid is not account)
        round.state.tensors[NOISE] = torch.tensor(deviation, dtype=torch.float64)
        round.limits = 1, LARGEST
        for job in round.jobs.values():
            job.hooks[OWNER] = Clipping(promise=promise, noise=account.noise)

    def receive(self, round: Round, update: Update) -> None:
        clip_update(update.delta, self.promise.clip)  # a codec or a hostile client may lengthen it

    def close(self, round: Round) -> None:
        public = ["rejected", "missing"] * (self.rate == 1)
        if self.rate == 1 and (not self.codec or self.codec.is_linear):
            public += ["bytes_up", "bytes_down"]
        known = {name: round.metrics[name] for name in public if name in round.metrics}
        round.metrics = self._expect_traffic(round) | known
        round.metrics["epsilon"] = float(round.tallies["epsilon"])
        round.logbook, round.of_clients = Logbook(), Logbook()

    def _expect_traffic(self, round: Round) -> dict[str, int]:
        """That of the expected number of clients, each with a random update."""
        model, clients = round.model, self.rate * round.server.clients
        update = torch.randn(model.size, generator=torch_generator("traffic")).to(model.flat)
        uplink = Uplink(Context(model, key=("traffic",)), self.codec)
        sent = uplink.pack(model.unflatten(model.flat + update), numpy_generator("traffic"))
        sizes = {"bytes_up": count_bytes(sent), "bytes_down": count_bytes(model.state)}
        return {name: int(clients * size) for name, size in sizes.items()}
