"""Attacks on a round of real clients."""

import pytest
import torch
from federation import Federation, ask, random_images
from flwr.serverapp.strategy import FedMedian, Strategy
from torch.testing import assert_close

import attacks
from attacks import settings
from clients import Client, Memory, Training
from fedsys.aggregation import Krum
from fedsys.flower.records import from_record
from fedsys.models import CNN, Task
from fedsys.parts.layout import Layout
from fedsys.training import FedProx
from strategies import ACT, Attacked, FedAvgSNN, TopK

NODES, ATTACKERS = list(range(2, 10)), {4, 8}
HONEST = [row for row, node in enumerate(NODES) if node not in ATTACKERS]
HOSTILE = [row for row, node in enumerate(NODES) if node in ATTACKERS]


@pytest.fixture
def start():
    return Layout(dict(CNN(width=0.125).build(Task(3, 8, 3)).state_dict()))


@pytest.fixture
def replies_to(tmp_path):
    def train(message, simulated=True, flipped=False):
        node = message.metadata.dst_node_id
        data, model = random_images(8, seed=node), CNN(width=0.125).build(Task(3, 8, 3))
        data.labels[:] = 2 - data.labels if flipped else data.labels
        training = Training(precision="fp32")  # bf16 gives ties, which two Top-κs break differently
        client = Client(model, data, training, Memory(tmp_path), node, simulated=simulated)
        return client.train(message)

    return lambda messages, **options: [train(message, **options) for message in messages]


@pytest.fixture
def play(start, replies_to):
    """One round's step, new state and metrics."""

    def one_round(strategy, **options):
        replies = replies_to(ask(strategy, NODES, start.state), **options)
        arrays, metrics = strategy.aggregate_train(1, replies)
        return start.flatten(from_record(arrays)) - start.flat, from_record(arrays), metrics

    return one_round


@pytest.fixture
def local_models(start, replies_to):
    def states(**options):
        replies = replies_to(ask(FedAvgSNN(), NODES, start.state), **options)
        return [from_record(reply.content["arrays"]) for reply in replies]

    return states


@pytest.fixture
def honest(start, local_models):
    return torch.stack([start.flatten(state) - start.flat for state in local_models()])


def top(updates):
    kept = updates.abs().topk(round(0.1 * updates.shape[-1])).indices
    return torch.zeros_like(updates).scatter(-1, kept, updates.gather(-1, kept))


@pytest.mark.parametrize(
    ("attack", "function"),
    [
        (settings.ALIE(), lambda benign: attacks.alie(benign, 2)),
        (settings.IPM(epsilon=0.3), lambda benign: attacks.ipm(benign, 0.3)),
        (settings.MinMax(direction="sign"), lambda benign: attacks.minmax(benign, "sign")),
        (settings.MinSum(), attacks.minsum),
    ],
)
def test_forged_updates_take_the_attackers_places(play, honest, local_models, attack, function):
    step, state, metrics = play(Attacked(FedAvgSNN(), attack, ATTACKERS))
    assert_close(step, (honest[HONEST].sum(0) + 2 * function(honest[HONEST])) / 8)
    name, models = "layers.0.neurons.running_var", local_models()
    assert_close(state[name], torch.stack([models[row][name] for row in HONEST]).mean(0))
    assert (metrics["attackers"], metrics["samples"], metrics["rejected"]) == (2, 6 * 8, 0)


@pytest.mark.parametrize(
    ("sees", "simulated", "dense"),
    [("dense", True, True), ("sent", True, False), ("dense", False, False)],
)
def test_under_top_k_a_forgery_is_compressed_too(play, honest, sees, simulated, dense):
    strategy = Attacked(TopK(), settings.MinMax(sees=sees), ATTACKERS)
    step, _, metrics = play(strategy, simulated=simulated)
    forged = attacks.minmax(honest[HONEST] if dense else top(honest[HONEST]))
    assert_close(step, (top(honest[HONEST]).sum(0) + 2 * top(forged)) / 8)
    assert metrics["rejected"] == 0


def test_the_adaptive_attack_learns_kappa_from_the_strategy(play, honest):
    step, _, _ = play(Attacked(TopK(), settings.AdaptiveMinMax(), ATTACKERS))
    forged = attacks.adaptive_minmax(honest[HONEST], 0.1)
    assert_close(step, (top(honest[HONEST]).sum(0) + 2 * forged) / 8)


def test_local_attacks_spoil_only_the_attackers(play, start, honest, local_models):
    step, _, _ = play(Attacked(FedAvgSNN(), settings.SignFlip(scale=3), ATTACKERS))
    assert_close(step, (honest[HONEST].sum(0) - 3 * honest[HOSTILE].sum(0)) / 8)

    step, _, _ = play(Attacked(FedAvgSNN(), settings.LabelFlip(), ATTACKERS))
    flipped = torch.stack([start.flatten(s) - start.flat for s in local_models(flipped=True)])
    assert_close(step, (honest[HONEST].sum(0) + flipped[HOSTILE].sum(0)) / 8)

    step, _, _ = play(Attacked(FedAvgSNN(), settings.Noise(std=1), ATTACKERS))
    assert float((step - honest.mean(0)).std()) == pytest.approx(2**0.5 / 8, rel=0.1)


def test_a_forgery_meets_the_same_checks(play, honest):
    step, _, metrics = play(Attacked(FedAvgSNN(), settings.IPM(epsilon=1e60), ATTACKERS))
    assert metrics["rejected"] == 2
    assert_close(step, honest[HONEST].mean(0))


@pytest.mark.parametrize(("attack", "kept"), [(settings.Noise(), 0), (settings.IPM(epsilon=0), 1)])
def test_the_attackers_among_the_selected_are_counted(play, attack, kept):
    _, _, metrics = play(Attacked(FedAvgSNN(aggregator=Krum()), attack, ATTACKERS))
    assert metrics["selected_attackers"] == kept
    assert (metrics["selected"][0] in ATTACKERS) == kept


def test_flowers_own_strategy_can_be_attacked(play, honest):
    step, _, _ = play(Attacked(FedMedian(), settings.IPM(epsilon=2), ATTACKERS))
    honest[HOSTILE] = -2 * honest[HONEST].mean(0)
    assert_close(step, honest.quantile(0.5, dim=0))


def test_with_every_client_an_attacker_the_model_stays(play, start):
    assert_close(play(Attacked(TopK(), settings.MinMax(), NODES))[1], start.state)


def test_attackers_are_a_seeded_share():
    quarter, more = (settings.ALIE(fraction=f).attackers(20, seed=0) for f in (0.25, 0.35))
    assert (len(quarter), len(more)) == (5, 7)
    assert quarter < more
    assert quarter != settings.ALIE().attackers(20, seed=1)


class Relay(Strategy):
    """Someone else's wrapper, which drops node 4 and notes what it is given."""

    summary = configure_evaluate = aggregate_evaluate = None

    def __init__(self, inner):
        self.inner, self.seen = inner, {}

    def configure_train(self, *arguments):
        return self.inner.configure_train(*arguments)

    def aggregate_train(self, server_round, replies):
        self.seen = {m.metadata.src_node_id: set(m.content["arrays"]) for m in replies}
        kept = [reply for reply in replies if reply.metadata.src_node_id != 4]
        return self.inner.aggregate_train(server_round, kept)


def test_a_wrapper_in_between_sees_the_forgeries_and_keeps_the_inner_codec(play, honest):
    relay = Relay(TopK())
    step, _, metrics = play(Attacked(relay, settings.IPM(epsilon=3), ATTACKERS))
    assert sorted(relay.seen) == NODES
    assert_close(step, (top(honest[HONEST]).sum(0) + top(-3 * honest[HONEST].mean(0))) / 7)
    assert (metrics["attackers"], metrics["rejected"]) == (2, 0)


def test_the_order_of_wrappers_does_not_matter_and_frozen_weights_are_spelt_out(tmp_path):
    attack, relays = settings.SignFlip(), [Relay(FedAvgSNN(algorithm=FedProx())) for _ in "ab"]
    one = Federation(Attacked(ACT(relays[0]), attack, {2}), tmp_path / "a", batch_size=4)
    other = Federation(ACT(Attacked(relays[1], attack, {2})), tmp_path / "b", batch_size=4)
    other.state = one.state
    for _ in range(3):
        sent, _ = one.play()["bytes_up"], other.play()
    assert_close(one.state, other.state, rtol=0, atol=0)
    assert relays[0].seen[2] == set(one.state)
    assert sent == sum(one.uploads[:2])
    assert "fedprox" in one.messages[0].content["config"]["fedsys-hooks"][0]
