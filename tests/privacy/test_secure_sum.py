"""The protocol against a plain sum, with members who drop out and a server that cheats."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import TINY, read_metrics, words
from safetensors.torch import load_file
from sympy import isprime

import fedsys
from fedsys.errors import InputError, Rejected
from fedsys.privacy import protocol, sharing
from fedsys.privacy.protocol import (
    CONFIRM,
    MASK,
    SHARE,
    UNMASK,
    Adverts,
    Coordinator,
    Member,
    Names,
    Parcels,
)
from fedsys.privacy.secure_sum import make_identity

NAMES = "abcde"
KEYS = {name: make_identity() for name in NAMES}
LENGTH = 50


class Round:
    """Five members. `leaves` says before which step each goes, and `cheat` changes a question."""

    def __init__(self, leaves=(), cheat=lambda step, name, question: question, sessions=()):
        self.leaves, self.cheat, self.answers, self.refusals = dict(leaves), cheat, {}, {}
        rng = np.random.default_rng(0)
        self.words = {n: rng.integers(2**32, size=LENGTH, dtype=np.uint32) for n in NAMES}
        sessions = dict.fromkeys(NAMES, b"session") | dict(sessions)
        self.members = {n: Member.begin(n, KEYS[n], sessions[n], 1, 0) for n in NAMES}
        self.peers = {name: own.advert.identity for name, own in self.members.items()}
        self.server = Coordinator(b"session", self.peers, 0, self.exchange)
        for name, member in self.members.items():
            self.server.admit(name, member.advert.model_dump_json().encode())

    def ask(self, name, step, question):
        # Between its steps a device keeps its state as text.
        member = Member.model_validate_json(self.members[name].model_dump_json())
        self.members[name] = member
        more = {SHARE: [self.peers], MASK: [self.words[name]], CONFIRM: [KEYS[name]], UNMASK: []}
        steps = {SHARE: member.share, MASK: member.mask, CONFIRM: member.confirm}
        return steps.get(step, member.unmask)(question, *more[step])

    def exchange(self, step, questions):
        answers = self.answers[step] = {}
        for name, question in questions.items():
            try:
                if step >= self.leaves.get(name, 9):
                    raise Rejected("it has left")
                answers[name] = self.ask(name, step, self.cheat(step, name, question))
            except Rejected as reason:
                answers[name] = reason
                self.refusals[name] = str(reason)
        return answers


@given(st.dictionaries(st.sampled_from(NAMES), st.integers(SHARE, UNMASK), max_size=3))
def test_the_sum_is_that_of_all_who_masked_if_a_majority_stays(leaves):
    round = Round(leaves)
    if len(leaves) == 3:
        with pytest.raises(Rejected, match="needs 3"):
            round.server.add_up(LENGTH)
        return
    survivors, total = round.server.add_up(LENGTH)
    assert survivors == [name for name in NAMES if leaves.get(name, 9) > MASK]
    plain = [sum(int(round.words[name][i]) for name in survivors) % 2**32 for i in range(LENGTH)]
    assert total.tolist() == plain
    for name in survivors:
        assert (np.frombuffer(round.answers[MASK][name], np.uint32) != round.words[name]).all()


def test_a_member_who_is_called_dead_after_it_has_masked_stays_hidden():
    """The server then gets the key of its pairs' masks, but never its own mask's seed."""
    round = Round()
    exchange = round.server.exchange
    round.server.exchange = lambda step, own: {
        n: a for n, a in exchange(step, own).items() if (step, n) != (MASK, "a")
    }
    assert round.server.add_up(LENGTH)[0] == list("bcde")
    shares = {
        NAMES.index(n) + 1: Parcels.validate_json(a)["a"] for n, a in round.answers[UNMASK].items()
    }
    assert sharing.combine(shares) == round.members["a"].mask_key != round.members["a"].seed
    for step in (CONFIRM, UNMASK):
        with pytest.raises(Rejected, match="came twice"):
            round.ask("b", step, Names.dump_json(list(NAMES)))


def replace_advert(step, name, question):
    if step != SHARE or name == "e":
        return question
    impostor = Member.begin("e", make_identity(), b"session", 1, 0)
    return Adverts.dump_json(Adverts.validate_json(question) | {"e": impostor.advert})


def raise_weight(step, name, question):
    return question.replace(b'"weight":1,', b'"weight":1000,', 1) if step == SHARE else question


def leave_alone(step, name, question):
    if step == SHARE:
        return Adverts.dump_json({name: Adverts.validate_json(question)[name]})
    return question


def withhold_boxes(step, name, question):
    return b"{}" if step == MASK else question


def tell_two_stories(step, name, question):
    """To get both secrets of c, it tells a and b that c is dead, and d and e that it lives."""
    return Names.dump_json(list("abde")) if step == CONFIRM and name in "ab" else question


def show_two_lists(step, name, question):
    if step == SHARE and name in "ab":
        return Adverts.dump_json(
            {n: a for n, a in Adverts.validate_json(question).items() if n != "e"}
        )
    return question


@pytest.mark.parametrize(
    ("cheat", "reason"),
    [
        (replace_advert, "not one that the run was signed with"),
        (raise_weight, "signature of 'a' is false"),
        (leave_alone, "would have 1 members"),
        (withhold_boxes, "would have 1 members"),
    ],
)
def test_members_leave_a_server_that_cheats(cheat, reason):
    round = Round(cheat=cheat)
    with pytest.raises(Rejected):
        round.server.add_up(LENGTH)
    assert reason in round.refusals["b"]
    assert UNMASK not in round.answers


def test_a_minority_that_is_told_another_story_gives_no_shares():
    round = Round(cheat=tell_two_stories)
    round.server.add_up(LENGTH)
    signatures = {name: round.answers[CONFIRM][name] for name in "abd"}
    with pytest.raises(Rejected, match="signature of 'd' is false"):
        round.ask("a", UNMASK, Parcels.dump_json(signatures))
    with pytest.raises(Rejected, match="would have 2 members"):
        round.ask("b", UNMASK, Parcels.dump_json({name: signatures[name] for name in "ab"}))


def test_members_with_different_lists_of_keys_cannot_open_each_others_boxes():
    round = Round()
    question = Adverts.dump_json(round.server.adverts)
    boxes = {n: round.ask(n, SHARE, show_two_lists(SHARE, n, question)) for n in NAMES}
    mail = {name: Parcels.validate_json(boxes[name])["a"] for name in "bcd"}
    with pytest.raises(Rejected, match="from 'c' are not genuine"):
        round.ask("a", MASK, Parcels.dump_json(mail))


def test_a_member_who_was_given_another_model_is_in_no_sum():
    round = Round(sessions={"a": b"another model"})
    assert round.server.add_up(LENGTH)[0] == list("bcde")
    everyone = Adverts.dump_json({name: own.advert for name, own in round.members.items()})
    with pytest.raises(Rejected, match="another round or model"):
        round.ask("a", SHARE, everyone)


@given(st.integers(SHARE, UNMASK), st.binary(max_size=40))
def test_a_garbled_answer_costs_only_its_sender(step, garbage):
    round = Round()
    exchange = round.server.exchange
    round.server.exchange = lambda at, own: (
        exchange(at, own) | ({"a": garbage} if at == step else {})
    )
    survivors, total = round.server.add_up(LENGTH)
    assert list(round.server.dropped) == ["a"]
    assert (total == np.sum([round.words[name] for name in survivors], 0, np.uint32)).all()


def test_the_masks_are_chacha20_of_the_whole_seed():
    """RFC 8439, appendix A.1, vectors 1 and 2."""
    stream = protocol._expand(bytes(32), 32).tobytes().hex()
    assert stream.startswith("76b8e0ada0f13d90405d6ae55386bd28")
    assert stream[128:].startswith("9f07e7be5551387a98ba977c732d080d")
    seeds = (bytes(place) + b"\1" + bytes(31 - place) for place in range(32))
    assert len({protocol._expand(seed, 2).tobytes() for seed in seeds}) == 32


@given(st.binary(min_size=32, max_size=32), st.integers(2, 6), st.randoms())
def test_a_threshold_of_shares_gives_the_secret_and_one_less_does_not(secret, threshold, rng):
    assert isprime(sharing.PRIME)
    shares = rng.sample(list(enumerate(sharing.split(secret, threshold, 7), 1)), threshold)
    assert sharing.combine(dict(shares)) == secret != sharing.combine(dict(shares[1:]))


def run(more, out):
    overrides = [*words(TINY), "rounds=1", *more.split()]
    return fedsys.run("quickstart", overrides, out=out, engine="inprocess")


@pytest.mark.parametrize(
    "more",
    [
        "partition.kind=dirichlet partition.alpha=0.3 partition.max_samples=400",
        "model.name=cnn strategy.name=randk strategy.error_feedback=true aggregator.weights=equal",
        "model.name=semantic data.image_size=16 attack.name=sign-flip aggregator.momentum=0.5",
    ],
)
def test_a_simulated_secure_sum_gives_the_plain_model_and_counts_its_bytes(more):
    plain, secure = run(more, "plain"), run(f"{more} privacy.secure_sum=true", "secure")
    models = [load_file(own.path / "model.safetensors") for own in (plain, secure)]
    torch.testing.assert_close(*models, atol=1e-6, rtol=1e-6)
    (first,), (second,) = read_metrics("plain"), read_metrics("secure")
    assert second["train_loss"] == pytest.approx(first["train_loss"])
    assert second["bytes_down"] > first["bytes_down"] + 4 * 4 * (32 + 32 + 96)
    size = sum(tensor.numel() for tensor in models[0].values()) * (0.1 if "randk" in more else 1)
    assert 4 * 4 * size < second["bytes_up"] < 4 * (4 * size + 6000)


def test_an_update_that_does_not_fit_is_left_out_and_does_not_wrap_around(caplog):
    more = "model.name=cnn attack.name=sign-flip attack.scale=1e6 privacy.secure_sum=true"
    assert run(more, "run").metrics["rejected"] == 1
    assert load_file("run/model.safetensors")["readout.weight"].abs().max() < 2


@pytest.mark.parametrize(
    "more",
    [
        "aggregator.name=median",
        "strategy.name=topk",
        "act.enabled=true",
        "attack.name=alie",
        "deploy.min_replies=1",
    ],
)
def test_a_secure_sum_that_is_asked_for_and_cannot_be_had_is_refused(more):
    with pytest.raises(InputError, match=f"has to see single updates: {more}"):
        run(f"{more} privacy.secure_sum=true", "run")


def test_random_k_sends_the_same_share_of_the_weights_from_all_clients():
    result = run("model.name=mlp strategy.name=randk strategy.kappa=0.25", "run")
    full = run("model.name=mlp", "full")
    ours, theirs = (load_file(own.path / "model.safetensors") for own in (result, full))
    same = torch.cat(
        [torch.isclose(ours[n], theirs[n], 0, 1e-7).flatten() for n in ("readout.weight",)]
    )
    assert 0.2 < same.float().mean() < 0.6
    assert result.metrics["bytes_up"] == 4 * (
        128 + 4 * round(0.25 * sum(map(torch.numel, ours.values())))
    )
