"""Differential privacy for a sample: each client trains by DP-SGD, and trusts nobody.

It is from Abadi et al., arXiv 1607.00133. All that a client sends or keeps follows from two kinds
of release: its number of samples with noise, and the noisy sum of each step.
"""

import math
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from fedsys.errors import InputError
from fedsys.parts.randomness import SECRET
from fedsys.privacy.account import ACCOUNT, Account, Release, find_noise
from fedsys.privacy.gradients import sum_clipped
from fedsys.privacy.settings import SamplePrivacy
from fedsys.round.server import Method, Round
from fedsys.system.terminal import log
from fedsys.training.batches import augment
from fedsys.training.descent import make_optimizer
from fedsys.training.hooks import Chain, Hooks
from fedsys.training.local_round import LocalRound
from fedsys.updates.replies import EXAMPLES, LARGEST, MAX_EXAMPLES

OWNER = "privacy"
"""What a job has this hook under, as its last."""
COUNTING = 0.03
"""The share of ε that pays for a client's number of samples."""
VALUES_AT_ONCE = 50_000
"""Of the samples of one pass. A step's other samples follow in further passes."""


def refuse_side_weights(local: LocalRound) -> None:
    """The server names the tensors' roles, and any but shared weights would escape the clip."""
    if local.layout.statistics or local.more_parameters:
        raise InputError("A private run can have no statistics and no personal weights.")


class PrivateDescent(Hooks):
    """g = (Σ_i g_i·min(1, C/‖g_i‖) + N(0, σ²·C²))/B, where a step has each i with the chance B/ñ.

    B is `train.batch_size`, and ñ is the client's number of samples with noise.
    """

    name: Literal["private-descent"] = "private-descent"
    promise: SamplePrivacy
    turns: PositiveInt
    """The rounds for which the budget is to last. After them, the client sends no change."""

    def begin(self, local: LocalRound) -> None:
        refuse_side_weights(local)
        promise, training = self.promise, local.trainer.training
        path = local.trainer.memory.folder / ACCOUNT
        is_new = "begun" not in self.state and not path.exists()
        account = self._open_account(local, path) if is_new else Account.read(path)
        self.state["begun"] = torch.tensor(True)

        if not account.noise:
            rate, _, steps = self._plan(local, account.size)
            steps *= min(self.turns, local.trainer.rounds)
            noise = find_noise(promise.epsilon - account.counting, promise.delta, rate, steps)
            account = account.model_copy(update={"noise": noise})

        release = self._plan(local, account.size, account.noise)
        if account.add(release).measure(promise.delta) > promise.epsilon:
            release = release._replace(count=0)
        else:
            account = account.add(release)
            local.trainer.permit(account)
            account.save(path)
        local.descend = partial(self._descend, local, release)
        local.disclosed = {
            EXAMPLES: account.size,
            "samples": release.count * training.batch_size,
            "epsilon": account.measure(promise.delta),
        }

    def _open_account(self, local: LocalRound, path: Path) -> Account:
        """ñ = n + Laplace(1/ε'), rounded to 8 values an octave, so that clients share their σ."""
        promise, batch_size = self.promise, local.trainer.training.batch_size
        counting = COUNTING * promise.epsilon
        local.trainer.permit(Account(level=promise.level, counting=counting))
        first, second = SECRET.uniform(2).log().tolist()
        noisy = max(len(local.data) + (first - second) / counting, batch_size)
        size = round(batch_size * 2 ** (round(8 * math.log2(noisy / batch_size)) / 8))
        account = Account(level=promise.level, size=size, counting=counting)
        account.save(path)  # at once, as even a refusal would tell of it
        return account

    @staticmethod
    def _plan(local: LocalRound, size: int, noise: float = 0.0) -> Release:
        """The steps of one round."""
        training = local.trainer.training
        steps = training.batches or round(training.epochs * size / training.batch_size)
        return Release(training.batch_size / size, noise, steps)

    def _descend(self, local: LocalRound, release: Release, hooks: Chain) -> float:
        optimizer = make_optimizer(local)
        for _ in range(release.count):
            weights = local.weights
            drawn = np.flatnonzero(SECRET.uniform(len(local.data)) < release.rate)
            total = release.noise * self.promise.clip * SECRET.normal(local.layout.size)
            total = total.to(local.device) + self._add_gradients(local, hooks, drawn)
            local.weights = weights  # a pass may have written to them, as an embedding's can
            gradient = hooks.gradient((total / local.trainer.training.batch_size).to(weights))
            for name, piece in local.layout.unflatten(gradient).items():
                local.parameters[name].grad = piece
            optimizer.step()
            local.steps += 1
        return math.nan  # the loss is not covered, so it is not even kept

    def _add_gradients(self, local: LocalRound, hooks: Chain, drawn: np.ndarray) -> Tensor:
        training, are_masks = local.trainer.training, local.trainer.objective.targets == "masks"
        at_once = max(16, VALUES_AT_ONCE // math.prod(local.data.sample_shape))
        total = torch.zeros_like(local.start, dtype=torch.float64)
        for start in range(0, len(drawn), at_once):
            # With draws that a seed repeats, one more sample would shift those of all the others.
            local.generator = SECRET.generator(local.device)
            batch = local.data[drawn[start : start + at_once]].tensors(local.device)
            if training.augments:
                batch = augment(*batch, training, local.generator, are_masks)
            total += sum_clipped(local, *hooks.batch(*batch), self.promise.clip)
        return total


class SampleLevel(Method):
    """The server only says for how many rounds a budget has to last, and notes what is spent."""

    def __init__(self, promise: SamplePrivacy) -> None:
        self.promise = promise
        self._turns: Counter[int] = Counter()

    def open(self, round: Round) -> None:
        server = round.server
        if not self._turns and server.is_foreseeable:
            for number in range(1, server.rounds + 1):
                self._turns.update(server.draw(number, round.idle))
        round.limits = MAX_EXAMPLES, LARGEST  # the clients' counts have noise
        for client, job in round.jobs.items():
            turns = self._turns[client] or max(self._turns.values(), default=server.rounds)
            job.hooks[OWNER] = PrivateDescent(promise=self.promise, turns=turns)

    def close(self, round: Round) -> None:
        claims = [arrival.metrics for arrival in round.arrivals.values()]
        # No client that keeps to the run spends more, and no other is to set the run's figure.
        spent = [min(own.get("epsilon", 0), self.promise.epsilon) for own in claims]
        epsilon = max([float(round.state.tensors.get("epsilon", 0)), *spent])
        round.state.tensors["epsilon"] = torch.tensor(epsilon, dtype=torch.float64)
        round.metrics["epsilon"] = epsilon
        if idle := sum(bool(own.get("epsilon")) and not own.get("samples") for own in claims):
            log.warning("round %d: %d client(s) have no budget left", round.number, idle)
