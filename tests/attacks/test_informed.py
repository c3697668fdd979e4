"""Attacks that know the defence, in fedsys's own round."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from federation import Loop
from peers import byzfl
from torch.testing import assert_close

import attacks
from attacks import CollusiveAttack, settings
from attacks.informed import Decoy, OptimalALIE, OptimalIPM, strongest
from fedsys.aggregation import (
    Aggregate,
    Aggregator,
    CenteredClipping,
    GeometricMedian,
    Krum,
    Screening,
    TrimmedMean,
)
from fedsys.errors import RunError
from fedsys.updates import TensorCodec
from strategies import EF21, Attacked, EF21Codec, FedAvgSNN, TopK

ATTACKERS = {4, 8}
HONEST, HOSTILE = [0, 1, 3, 4, 5, 7], [2, 6]
heard = []


def federation(folder, strategy, attack):
    attacked = Attacked(strategy, attack, ATTACKERS) if attack else strategy
    return Loop(attacked, folder, volumes=[8] * 8)


def step_of(loop):
    loop.metrics = loop.play()
    return loop.open.model.flatten(loop.server_state.model) - loop.open.model.flat


class Rows(CollusiveAttack):
    name: str = "rows"
    probes: int = 0

    def forge(self, benign, malicious, kappa):
        for probe in range(self.probes):
            self.defence(probe * benign[0])
        forged = torch.stack([-benign[0], benign[1] + 0.1 * benign[2]])
        heard.append(self.defence(forged) if self.probes else None)
        return forged


class Vandal(Aggregator):
    """It changes all that it is given, and counts its calls."""

    name: str = "vandal"

    def combine(self, inputs):
        self.state["calls"] = self.state.get("calls", torch.tensor(0)) + 1
        if inputs.previous is not None:
            inputs.updates.add_(inputs.previous.mul_(0.5))
        return Aggregate(inputs.updates.mul_(0.5).mean(0) / self.state["calls"])


def test_each_attacker_sends_its_own_row(tmp_path):
    loop = federation(tmp_path, FedAvgSNN(), Rows())
    loop.play()
    deltas = loop.open.deltas
    assert_close(deltas[HOSTILE], torch.stack([-deltas[0], deltas[1] + 0.1 * deltas[3]]))


def test_a_forgery_of_another_shape_is_named(tmp_path):
    class Three(Rows):
        def forge(self, benign, malicious, kappa):
            return benign[:3]

    with pytest.raises(RunError, match=r"rows has forged a tensor of \(3, "):
        federation(tmp_path, FedAvgSNN(), Three()).play()


@pytest.mark.parametrize(
    "strategy",
    [
        TopK(aggregator=Screening()),
        EF21(aggregator=CenteredClipping(reuse=2)),
        FedAvgSNN(aggregator=Vandal()),
    ],
    ids=lambda strategy: strategy.aggregator.name,
)
def test_the_defence_answers_as_the_round_then_does_and_remembers_no_question(tmp_path, strategy):
    loops = []
    for probes in (0, 3):
        torch.manual_seed(0)
        loops.append(loop := federation(tmp_path / str(probes), strategy, Rows(probes=probes)))
        step = [step_of(loop) for _ in range(3)][-1]
    assert_close(heard[-1].step, step)
    assert heard[-1].let_in == loop.metrics.get("selected_attackers")
    assert_close(loops[0].server_state.model, loops[1].server_state.model, rtol=0, atol=0)


class Dropping(TensorCodec):
    """Each client loses other values."""

    name: str = "dropping"

    def compress(self, update, layout):
        return {"values": update * (torch.rand(len(update), generator=self.generator) < 0.5)}

    def decompress(self, sent, layout):
        return sent["values"]


@pytest.mark.parametrize(
    ("codec", "absent"), [(EF21Codec(), None), (EF21Codec(), 4), (Dropping(), None)]
)
@pytest.mark.parametrize("reuse", [0, 2])
def test_one_vector_for_all_gets_the_verdict_of_a_row_for_each(tmp_path, codec, absent, reuse):
    class Both(Rows):
        def forge(self, benign, malicious, kappa):
            forged = self.round * benign[0].flip(0)
            by_row = self.defence(forged.repeat(malicious, 1))
            self.defence(torch.zeros(malicious, len(forged)))  # nothing of the last may linger
            heard.append((self.defence(forged).step, by_row.step))
            return forged

    heard.clear()
    loop = federation(tmp_path, FedAvgSNN(codec=codec, aggregator=TrimmedMean(reuse=reuse)), Both())
    loop.play([client for client in loop.clients if client != absent])
    loop.play()
    loop.play()
    assert len(heard) == 3
    for at_once, by_row in heard:
        assert_close(at_once, by_row, rtol=0, atol=0)


def test_the_servers_momentum_is_no_part_of_the_damage(tmp_path):
    loop = federation(tmp_path, FedAvgSNN(aggregator=Krum(momentum=0.9)), Rows(probes=1))
    before, step = step_of(loop), step_of(loop)
    off = step - 0.9 * before - loop.open.deltas[HONEST].mean(0)
    assert heard[-1].damage == pytest.approx(float(off.norm()), rel=1e-4)


@pytest.mark.parametrize(
    ("attack", "theirs"),
    [
        (OptimalALIE, "Optimal_ALittleIsEnough"),
        (OptimalIPM, "Optimal_InnerProductManipulation"),
    ],
)
def test_a_searched_attack_finds_what_byzfls_finds(tmp_path, attack, theirs):
    loop = federation(tmp_path, FedAvgSNN(aggregator=Krum()), attack(trials=30))
    loop.play()
    krum = byzfl("aggregators").Krum(f=3)  # its scores take one neighbour more than ours
    search = getattr(byzfl("attacks"), theirs)(krum, [], f=2, evals=30)
    expected = torch.from_numpy(search(loop.open.deltas[HONEST].double().numpy())).float()
    assert_close(loop.open.deltas[HOSTILE], expected.expand(2, -1))


def test_the_search_doubles_its_stride_and_then_closes_in():
    assert strongest(lambda x: x, 5) == 10 + 20 + 40 + 80
    assert 2.5 < strongest(lambda x: x * (x < 3), 20) < 3


def test_between_whole_searches_two_trials_follow_a_bound_that_moves():
    attack, tried = OptimalALIE(every=10), []
    context = SimpleNamespace(state={}, round=0)

    def defence(forged):
        tried.append(context.round)
        return SimpleNamespace(damage=forged * (forged < 3 * 1.03**context.round))

    context.defence, attack._context = defence, context
    for context.round in range(1, 13):
        assert 0.8 < attack.find_strength(float) / (3 * 1.03**context.round) < 1
    assert list(Counter(tried).values()) == [20, *[2] * 8, 20, 2, 2]


@pytest.mark.parametrize("rule", [TrimmedMean(), GeometricMedian()])
def test_searching_does_more_damage_than_alies_own_z(tmp_path, rule):
    damages = []
    for attack in (settings.ALIE(), OptimalALIE(sign=-1)):
        torch.manual_seed(0)
        loop = federation(tmp_path / attack.name, FedAvgSNN(aggregator=rule), attack)
        damages.append((step_of(loop) - loop.open.deltas[HONEST].mean(0)).norm())
    assert damages[1] > 1.2 * damages[0]


def test_absent_attackers_leave_the_mean_of_the_rest(tmp_path):
    loop = federation(tmp_path, FedAvgSNN(aggregator=TrimmedMean(assumed=0)), settings.Absent())
    assert_close(step_of(loop), loop.open.deltas[HONEST].mean(0))
    assert [update.client for update in loop.open.updates] == [loop.open.due[i] for i in HONEST]


def test_decoy_sends_the_longest_push_that_a_mean_takes(tmp_path):
    loop = federation(tmp_path, TopK(), Decoy())
    loop.play()
    copy, push = loop.open.deltas[HOSTILE]
    assert_close(copy, loop.open.deltas[0])
    assert push.max() <= 0
    assert_close(push.norm(), 64 * loop.open.deltas[HONEST].norm(dim=1).median())


@pytest.mark.parametrize("attack", [settings.SignFlip, settings.MinMax])
def test_attackers_who_wait_are_honest_until_then(tmp_path, attack):
    steps = []
    for own in (None, attack(from_round=3)):
        torch.manual_seed(0)
        loop = federation(tmp_path / str(bool(own)), TopK(), own)
        steps.append([(step_of(loop), loop.metrics.get("attackers")) for _ in range(3)])
    alike = [torch.equal(a, b) for (a, _), (b, _) in zip(*steps, strict=True)]
    assert alike == [True, True, False]
    assert [count for _, count in steps[1]] == [0, 0, 2]


def test_mimic_is_byzfls():
    benign = torch.randn(5, 7)
    assert_close(settings.Mimic(victim=2).forge(benign, 2, 1), byzfl("attacks").Mimic(2)(benign))


def test_sparse_keeps_its_large_shift_on_the_same_weights(tmp_path):
    loop = federation(tmp_path, FedAvgSNN(), settings.Sparse(z=4))
    large = []
    for _ in range(2):
        loop.play()
        benign = loop.open.deltas[HONEST]
        z = (benign.mean(0) - loop.open.deltas[2]) / benign.std(0)
        z = z.where(benign.std(0) > 1e-4, 0)  # where rounding swamps it
        large.append((z > 3.9).nonzero())
        assert z[z < 3.9].max() < 0.1  # ALIE's z for 2 of 8 is 0
    assert torch.equal(*large)
    assert len(large[0]) == round(0.01 * len(z))


@pytest.mark.parametrize("kappa", [0.1, 1])
def test_split_shares_out_the_push_at_a_benign_length(kappa):
    benign = torch.randn(7, 1000) * torch.rand(1000)
    rows = attacks.split(benign, 4, kappa)
    length = benign.abs().topk(round(1000 * kappa)).values.norm(dim=1).median()
    assert_close(rows.norm(dim=1), length.expand(4))
    assert (rows != 0).sum(0).max() == 1
    assert (rows != 0).sum(1).tolist() == [min(round(1000 * kappa), 250)] * 4
    ratios = (rows[0] / benign.std(0))[rows[0] != 0]
    assert_close(ratios, -ratios[:1].abs().expand_as(ratios))


def test_drift_keeps_the_length():
    assert_close(attacks.drift(torch.tensor([3.0, -4]), 1), torch.tensor([0.0, -5]))
