"""Attacks that hide a lasting push from a rule with a memory."""

import pytest
import torch
from federation import Loop
from torch.testing import assert_close

from attacks.base import Verdict
from attacks.cycling import Ratchet, Treadmill
from attacks.disguise import totals
from attacks.stealthy import Collapse, Spin, WindUp
from fedsys.aggregation import Krum, Median
from fedsys.aggregation.filtering import CAF
from fedsys.aggregation.trusted import TrustedCAF
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.parts.state import snapshot
from strategies import EF21, Attacked, FedAvgSNN, TopK

ALL = [WindUp, Collapse, Spin, Ratchet, Treadmill]
RULE = CAF(before="arc", memory=0.99)


class Game:
    """15 benign updates of noise and 5 forged, under the filter, with no codec and no training."""

    def __init__(self, attack, kappa=1.0, width=40, rule=RULE):
        self.attack, self.kappa, self.rule = attack, kappa, rule
        self.generator = torch.Generator().manual_seed(0)
        self.tensors, self.number = {}, 0
        shapes = {"a.weight": (8, 12), "b.weight": (width, 30), "c.weight": (10, 40)}
        state = {name: self.noise(*shape) for name, shape in shapes.items()}
        scales = {"norm.weight": torch.ones(8), "norm.running_var": torch.ones(8)}
        self.model = Layout(state | scales)
        self.start = self.model.state

    def noise(self, *shape):
        return 0.2 * torch.randn(shape, generator=self.generator)

    def lend(self, part, tensors, **lent):
        context = Context(self.model, tensors, self.number, **lent)
        return context.lend(part, part.name, key=(0, self.number))

    def step(self, forged, tensors):
        with self.lend(self.rule, tensors, clients=list(range(20))) as rule:
            return rule(torch.cat([self.benign, forged]), torch.ones(20)).step

    def defence(self, forged):
        return Verdict(self.step(forged, snapshot(self.tensors, torch.device("cpu"))), 0.0, None)

    def play(self, rounds=1):
        for _ in range(rounds):
            self.number += 1
            self.before = model = self.model
            self.benign = 0.1 * self.noise(15, model.size)
            with self.lend(self.attack, self.tensors, defence=self.defence) as attack:
                self.forged = attack.forge(self.benign, 5, self.kappa)
            flat = model.flat + self.step(self.forged, self.tensors)
            self.model = Layout(model.state | model.unflatten(flat))
        return self.model.state

    def odd_totals(self):
        return totals(self.forged - self.benign.mean(0), self.before)


class NoisyServer(TrustedCAF):
    """trusted-caf, where the server's own update is noise too."""

    def trusted_update(self, samples):
        return torch.randn(self.layout.size, generator=torch.Generator().manual_seed(self.round))


def test_a_strike_clears_the_record_of_its_wind_up():
    game = Game(WindUp())
    game.play()
    wound = game.odd_totals()
    game.play()
    assert wound.abs().max() > 0.5
    assert (0.99 * wound + game.odd_totals()).abs().max() < 0.01


def test_strikes_get_past_the_filter_and_their_wind_ups_do_not():
    state = Game(WindUp(), width=600).play(30)
    assert state["norm.weight"].abs().mean() < 0.4


def test_collapse_leaves_a_layer_one_feature():
    game = Game(Collapse(depth=1))
    layers = game.start["a.weight"], game.play(80)["a.weight"]
    before, after = (torch.linalg.matrix_norm(w, 2) / w.norm() for w in layers)
    assert before < 0.7
    assert after > 0.95


def test_a_ratchet_collapses_a_layer_under_the_layered_filter():
    game = Game(Ratchet(), kappa=0.1, width=100, rule=NoisyServer())
    layers = game.start["a.weight"], game.play(60)["a.weight"]
    before, after = (torch.linalg.matrix_norm(w, 2) / w.norm() for w in layers)
    assert before < 0.7
    assert after > 0.85


def test_a_treadmill_turns_a_layer_under_the_layered_filter():
    game = Game(Treadmill(), kappa=0.1, width=100, rule=NoisyServer())
    before, after = game.start["a.weight"], game.play(35)["a.weight"]
    turned = torch.cat([before[4:], -before[:4]])
    assert torch.cosine_similarity(after.flatten(), turned.flatten(), 0) > 0.3


def test_spin_turns_neurons_into_each_other_at_the_same_length():
    game = Game(Spin())
    before, after = game.start["a.weight"], game.play(25)["a.weight"]
    turned = torch.cat([before[4:], -before[:4]])
    assert torch.cosine_similarity(after.flatten(), turned.flatten(), 0) > 0.5
    assert_close(after.norm(), before.norm(), rtol=0.1, atol=0)


@pytest.mark.parametrize("attack", [Collapse, Spin])
def test_a_paced_push_shifts_and_grows_no_layer(attack):
    game = Game(attack())
    game.play(3)
    assert game.odd_totals().abs().max() < 0.01


@pytest.mark.parametrize("attack", ALL)
def test_forgeries_keep_to_one_share_of_the_weights(attack):
    game = Game(attack(), kappa=0.2)
    used = torch.zeros(game.model.size, dtype=torch.bool)
    for _ in range(3):
        game.play()
        used |= (game.forged != 0).any(0)
    assert used.sum() == round(0.2 * game.model.size)


@pytest.mark.parametrize("attack", ALL)
def test_the_state_is_all_that_an_attack_remembers(attack):
    whole, resumed = Game(attack()), Game(attack())
    resumed.play(3)
    resumed.attack = attack()
    assert_close(resumed.play(3), whole.play(6), rtol=0, atol=0)


@pytest.mark.parametrize("attack", ALL)
@pytest.mark.parametrize(
    "strategy",
    [
        EF21(aggregator=CAF(before="arc", memory=0.99, reuse=2)),
        TopK(aggregator=Krum()),
        FedAvgSNN(aggregator=Median()),
    ],
    ids=lambda strategy: strategy.aggregator.name,
)
def test_any_draw_of_clients_gets_valid_replies(tmp_path, attack, strategy):
    torch.manual_seed(0)
    loop = Loop(Attacked(strategy, attack(), {4, 8}), tmp_path, volumes=[8] * 7)
    for drawn in ([2, 4], [2, 3, 4], None, [4, 8], [2, 3, 4, 8]):
        assert not loop.play(drawn).get("rejected")
    assert all(array.isfinite().all() for array in loop.server_state.model.values())
