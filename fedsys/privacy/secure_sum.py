"""A round's replies through the protocol: as whole numbers on the way, and as their mean after it.

The round then gets that mean as the update of every client that is in it, and so needs no other
knowledge of secure sums.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import torch
from cryptography.hazmat.primitives.asymmetric import ec

from fedsys.errors import Rejected
from fedsys.parts.layout import Layout, Sharing
from fedsys.parts.state import State, digest
from fedsys.privacy.protocol import (
    CONFIRM,
    MASK,
    SHARE,
    WORD,
    Coordinator,
    Exchange,
    Identity,
    Member,
    Peers,
)
from fedsys.training.hooks import Job
from fedsys.updates.replies import ARRAY_HEADER, EXAMPLES, Reply, count_bytes
from fedsys.updates.stages import PAYLOAD, from_bytes, to_bytes

SECURE = "fedsys-secure"
"""The one array of each message of the protocol."""
LOSS = "train_loss"
STEP = 2.0**-25
"""The unit of a weight's change. A signed word then holds a mean of up to 64."""
COARSE, FINE = 2.0**-7, 2.0**-28
"""A statistic has a word in each of these units, and so reaches 16 million."""


class Terms(NamedTuple):
    """What both sides know of a run's sums."""

    run: int
    settings: str
    by_examples: bool
    fewest: int
    peers: Peers | None


class Values(NamedTuple):
    """What a client adds to the sum."""

    update: np.ndarray
    """The change of its weights, or what the codec has chosen of that."""
    statistics: np.ndarray
    """Their change, and last its loss."""

    def encode(self, share: float, members: int) -> np.ndarray:
        """Times its share in the mean. It rounds towards zero, so that no update grows."""
        wide = self.statistics * np.append(np.full(len(self.statistics) - 1, share), 1 / members)
        coarse = np.trunc(wide / COARSE)
        fine = (wide - coarse * COARSE) / FINE
        # A last word of zero shows whether all masks have cancelled.
        parts = self.update.astype(np.float64) * (share / STEP), coarse, fine, [0]
        return np.concatenate(parts).astype(np.int32).astype(WORD)


@dataclass
class Summands:
    """The form of one round's replies."""

    job: Job
    sharing: Sharing
    terms: Terms

    @cached_property
    def model(self) -> Layout:
        return Layout(self.job.model, self.sharing.roles)

    @cached_property
    def session(self) -> bytes:
        """A server that gave clients different models or settings could silence all but one."""
        job, terms = self.job, self.terms
        about = terms.run, terms.settings, terms.by_examples, job.round, job.codec and job.codec_key
        model = digest(job.model), self.sharing.digest, self.model.roles
        return sha256(json.dumps([about, model]).encode()).digest()

    @cached_property
    def sizes(self) -> tuple[int, int]:
        """Of the two parts of the values."""
        model, codec = self.model, self.job.codec
        statistics = sum(model.state[name].numel() for name in model.statistics)
        return codec.count_values(model.size) if codec else model.size, statistics + 1

    def read(self, reply: Reply) -> Values:
        model, arrays = self.model, reply.arrays
        if self.job.codec:
            update = np.frombuffer(to_bytes(PAYLOAD, arrays[PAYLOAD]), "<f4")
        else:
            update = (model.flatten(arrays) - model.flat).numpy(force=True)
        changes = [arrays[name].double() - model.state[name] for name in model.statistics]
        pieces = [change.flatten().numpy(force=True) for change in changes]
        statistics = np.concatenate([*pieces, [reply.metrics.get(LOSS, 0.0)]])
        for values, unit in ((update, STEP), (statistics, COARSE)):
            if not (np.abs(values) < unit * (2**31 - 2**10)).all():
                raise Rejected(
                    "its update holds NaN, or is too large for a secure sum. Lower train.lr, or "
                    "set privacy.secure_sum=false"
                )
        return Values(update, statistics)

    def decode(self, words: np.ndarray, share: float, present: float) -> tuple[State, float]:
        """The mean reply's arrays and loss. The survivors have that `share` of all members'
        weights, and are that share `present` of their number.
        """
        model, (narrow, wide) = self.model, self.sizes
        update, coarse, fine, check = np.split(
            words.astype(np.int32), np.cumsum([narrow, wide, wide])
        )
        if check.any():
            raise Rejected("the masks of the secure sum did not cancel")
        mean = update * (STEP / share)
        statistics = coarse * COARSE + fine * FINE
        if self.job.codec:
            arrays = {PAYLOAD: from_bytes(mean.astype("<f4").tobytes())}
        else:
            arrays = model.unflatten(model.flat + torch.from_numpy(mean).to(model.flat))
        changes = torch.from_numpy(statistics[:-1] / share)
        olds = model.statistics_of(model.state)
        pieces = changes.split([old.numel() for old in olds.values()]) if olds else ()
        for (name, old), change in zip(olds.items(), pieces, strict=True):
            new = old + change.view(old.shape).to(old.device)
            arrays[name] = (new if old.is_floating_point() else new.round()).to(old.dtype)
        return arrays, statistics[-1] / present


# On a client.


def advertise(
    summands: Summands, name: str, identity: Identity, reply: Reply
) -> tuple[Member, Values, Reply]:
    """What the client has to keep, and what it sends in place of its reply."""
    terms, values = summands.terms, summands.read(reply)
    weight = reply.metrics[EXAMPLES] if terms.by_examples else 1
    assert isinstance(weight, int)
    member = Member.begin(name, identity, summands.session, weight, terms.fewest)
    arrays = {SECURE: from_bytes(member.advert.model_dump_json().encode())}
    metrics = {**reply.metrics, LOSS: 0.0} if LOSS in reply.metrics else reply.metrics
    return member, values, Reply(arrays, metrics, count_bytes(arrays))


def take_step(
    member: Member,
    values: Values,
    identity: Identity,
    peers: Peers | None,
    step: int,
    message: bytes,
) -> bytes:
    if step == SHARE:
        return member.share(message, peers)
    if step == MASK:
        # The weights are signed, so that the server cannot weigh all clients but one with zero.
        total = sum(advert.weight for advert in member.adverts.values()) or 1
        words = values.encode(member.advert.weight / total, len(member.adverts) or 1)
        return member.mask(message, words)
    return member.confirm(message, identity) if step == CONFIRM else member.unmask(message)


def make_identity() -> Identity:
    """For a client that nobody has provisioned."""
    return ec.generate_private_key(ec.SECP384R1())


# On the server.


def read_message(reply: Reply) -> bytes:
    if reply.problem or SECURE not in reply.arrays:
        raise Rejected(reply.problem or "it takes no part in the secure sum")
    return to_bytes(SECURE, reply.arrays[SECURE])


def sum_securely(summands: Summands, first: Mapping[str, Reply], exchange: Exchange) -> list[Reply]:
    """From the replies that advertise, to those for the round, with all of their bytes."""
    up, down = Counter({name: reply.bytes for name, reply in first.items()}), Counter[str]()

    def count(step: int, questions: dict[str, bytes]) -> Mapping[str, bytes | Rejected]:
        answers = exchange(step, questions)
        for counter, sent in ((down, questions), (up, answers)):
            counter.update(
                {n: ARRAY_HEADER + len(m) for n, m in sent.items() if isinstance(m, bytes)}
            )
        return answers

    terms = summands.terms
    server = Coordinator(summands.session, terms.peers, terms.fewest, count)
    for name, reply in first.items():
        try:
            server.admit(name, read_message(reply))
        except Rejected as reason:
            server.dropped[name] = str(reason)
    narrow, wide = summands.sizes
    try:
        survivors, words = server.add_up(narrow + 2 * wide + 1)
        weights = {name: advert.weight for name, advert in server.adverts.items()}
        share = sum(weights[name] for name in survivors) / sum(weights.values())
        arrays, loss = summands.decode(words, share, len(survivors) / len(weights))
        problems = {name: server.dropped[name] for name in first.keys() - survivors}
    except Rejected as reason:
        arrays, loss, problems = {}, 0.0, dict.fromkeys(first, str(reason)) | server.dropped

    def finish(name: str, reply: Reply) -> Reply:
        if name in problems:
            return Reply({}, reply.metrics, up[name], problem=problems[name], more_down=down[name])
        metrics = {**reply.metrics, LOSS: loss} if LOSS in reply.metrics else reply.metrics
        return replace(reply, arrays=arrays, metrics=metrics, bytes=up[name], more_down=down[name])

    return [finish(name, reply) for name, reply in first.items()]


def simulate(
    summands: Summands, replies: Iterator[tuple[int, Reply]]
) -> Iterator[tuple[int, Reply]]:
    """Both sides in this process, with the same messages."""
    first, members = {}, {}
    for client, reply in replies:
        name, identity = str(client), make_identity()
        try:
            member, values, first[name] = advertise(summands, name, identity, reply)
            members[name] = member, values, identity
        except Rejected as reason:
            first[name] = Reply({}, reply.metrics, ARRAY_HEADER, problem=str(reason))

    def exchange(step: int, questions: dict[str, bytes]) -> dict[str, bytes]:
        return {name: take_step(*members[name], None, step, own) for name, own in questions.items()}

    return zip(map(int, first), sum_securely(summands, first, exchange), strict=True)
