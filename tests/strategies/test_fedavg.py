import io
import random

import numpy as np
import pytest
import torch
from federation import Federation, answer, ask, small_state
from flwr.app import Array, Error, Message
from flwr.serverapp.strategy import FedAvg, FedAvgM
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fedsys.aggregation import Mean, Screening
from fedsys.flower.records import from_record, to_record
from fedsys.round import FedAdam
from fedsys.round.aggregation import read_records
from fedsys.training import Scaffold
from strategies import ACT, EF21, FedAvgSNN

NODES = [11, 12, 13, 14]


def replies_to(messages, examples=(10, 20, 30, 45)):
    pairs = zip(messages, examples, strict=True)
    return [answer(message, small_state(abs(count)), count) for message, count in pairs]


@given(examples=st.lists(st.integers(1, 1000), min_size=4, max_size=4))
def test_weights_and_statistics_equal_flowers_average(examples):
    strategy = FedAvgSNN()
    replies = replies_to(ask(strategy, NODES), examples)
    ours = from_record(strategy.aggregate_train(1, replies)[0])
    theirs = FedAvg().aggregate_train(1, replies)[0].to_torch_state_dict()
    counter = ours.pop("1.num_batches_tracked")
    assert counter.dtype == torch.int64
    assert abs(counter - theirs.pop("1.num_batches_tracked")) <= 0.5 + 1e-9
    assert_close(ours, dict(theirs))


def test_server_momentum_equals_flowers_fedavgm():
    models = []
    for strategy in FedAvgSNN(aggregator=Mean(momentum=0.8)), FedAvgM(server_momentum=0.8):
        state, generator = {"w": torch.ones(5)}, torch.Generator().manual_seed(0)
        for server_round in range(1, 5):
            replies = [
                answer(message, {"w": state["w"] + torch.ones(5).uniform_(generator=generator)})
                for message in ask(strategy, NODES, state, server_round)
            ]
            state = strategy.aggregate_train(server_round, replies)[0].to_torch_state_dict()
        models.append(state["w"])
    assert_close(*models)


def test_a_record_stays_with_its_client_whoever_else_takes_part():
    strategy, state = FedAvgSNN(aggregator=Screening()), {"w": torch.zeros(200)}
    for server_round, nodes in enumerate([range(2, 10), range(5, 13), range(7, 15)], 1):
        before = read_records(strategy.state_dict())
        replies = [
            answer(m, {"w": torch.randn(200) + (-1 if m.metadata.dst_node_id == 8 else 1)})
            for m in ask(strategy, nodes, state, server_round)
        ]
        strategy.aggregate_train(server_round, replies)
        records = read_records(strategy.state_dict())
        assert all(records[node] == before[node] for node in before if node not in nodes)
    assert records[8] == 3 * Screening().tolerance


def test_the_order_of_replies_does_not_change_a_bit():
    strategy = FedAvgSNN()
    replies = replies_to(ask(strategy, NODES))
    first = from_record(strategy.aggregate_train(1, replies)[0])
    random.Random(0).shuffle(replies)
    assert_close(from_record(strategy.aggregate_train(1, replies)[0]), first, rtol=0, atol=0)


def test_sampling_follows_the_seed_and_the_clients_not_flowers_node_ids():
    def sampled(seed, server_round, shuffle):
        nodes = random.Random(shuffle).sample(range(2, 10**9), 20)
        clients = {node: number for number, node in enumerate(nodes)}
        strategy = FedAvgSNN(seed=seed, clients=clients, fraction_train=0.5)
        messages = ask(strategy, nodes, server_round=server_round)
        return [clients[message.metadata.dst_node_id] for message in messages]

    assert len(set(sampled(0, 1, shuffle=0))) == 10
    assert sampled(0, 1, shuffle=0) == sampled(0, 1, shuffle=1)
    assert sampled(0, 2, shuffle=0) != sampled(0, 1, shuffle=0) != sampled(1, 1, shuffle=0)


def test_at_least_one_client_is_sampled():
    assert len(ask(FedAvgSNN(fraction_train=0.01), NODES)) == 1


def raw(data):
    return Array("float32", (5, 6), "numpy.ndarray", data)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


WEIGHT = np.ones((5, 6), np.float32)
BAD_ARRAYS = [
    ("0.weight", Array(WEIGHT * np.nan), "NaN or infinity"),
    ("1.running_mean", Array(np.full(5, -np.inf, np.float32)), "NaN or infinity"),
    ("1.running_var", Array(np.full(5, -1, np.float32)), "negative variance"),
    ("0.weight", Array(WEIGHT.T), "shape"),
    ("0.weight", Array(WEIGHT.astype(np.float64)), "type"),
    ("1.num_batches_tracked", Array(np.array(1.5)), "type"),
    ("0.weight", raw(npy(WEIGHT)[:-4]), "cut short"),
    ("0.weight", raw(b""), "cut short"),
    (
        "0.weight",
        raw(npy(WEIGHT).replace(b"(5, 6), }" + b" " * 12, b"(5000000000000, 6), }")),
        "cut",
    ),
    ("0.weight", raw(npy(WEIGHT.astype(object))), "not a NumPy array of numbers"),
    ("extra", Array(WEIGHT), "unexpected"),
    ("0.bias", None, "missing"),
]
BAD_METRICS = [
    ("num-examples", count, "claims") for count in (0, -3, 2.5, 10**12, float("nan"), [1], None)
] + [
    ("train_loss", float("nan"), "train_loss"),
    ("samples", [1, 2], "samples"),
    ("passes", -2, "passes"),
    ("log/accuracy", 1.0, "built-in metric"),
    ("log/=1+1", 1.0, "not a name"),
    ("log/many", [1.0], "no number"),
]


@pytest.mark.parametrize(
    ("record", "name", "value", "reason"),
    [("arrays", *case) for case in BAD_ARRAYS] + [("metrics", *case) for case in BAD_METRICS],
)
def test_a_bad_reply_is_dropped_counted_and_logged(record, name, value, reason, caplog):
    strategy = FedAvgSNN(clients={node: node - 11 for node in NODES})
    replies = replies_to(ask(strategy, NODES))
    expected = from_record(strategy.aggregate_train(1, replies[:3])[0])
    if value is None:
        del replies[3].content[record][name]
    else:
        replies[3].content[record][name] = value
    arrays, metrics = strategy.aggregate_train(1, replies)
    assert_close(from_record(arrays), expected, rtol=0, atol=0)
    assert metrics["rejected"] == 1
    assert "client 3" in caplog.text
    assert reason in caplog.text


def test_a_second_answer_does_not_count_twice():
    strategy = FedAvgSNN()
    replies = replies_to(ask(strategy, NODES))
    once = from_record(strategy.aggregate_train(1, replies)[0])
    arrays, metrics = strategy.aggregate_train(1, [*replies, replies[0]])
    assert_close(from_record(arrays), once, rtol=0, atol=0)
    assert metrics["rejected"] == 1


def test_flowers_metric_hooks_see_only_the_sound_replies():
    strategy = FedAvgSNN(train_metrics_aggr_fn=lambda contents, key: {"seen": len(contents)})
    replies = replies_to(ask(strategy, NODES), (10, 20, 30, -60))
    for reply in replies:
        reply.content["metrics"]["train_loss"] = -1.0
    assert strategy.aggregate_train(1, replies)[1]["seen"] == 3
    assert strategy.aggregate_evaluate(1, replies)["train_loss"] == pytest.approx(-1)


def test_with_only_errors_the_model_stays(caplog):
    strategy = FedAvgSNN()
    errors = [Message(Error(2, "out of memory"), reply_to=m) for m in ask(strategy, NODES)]
    arrays, metrics = strategy.aggregate_train(1, errors)
    assert arrays is None
    assert metrics["rejected"] == 4
    assert "out of memory" in caplog.text


def test_a_subclasss_own_flower_methods_run_also_under_a_wrapper():
    class Halved(FedAvgSNN):
        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            return to_record({"w": from_record(arrays)["w"] / 2}), metrics

    inner, start = Halved(), {"w": torch.zeros(3)}
    for strategy in (ACT(inner), inner):
        messages = ask(strategy, NODES, start)
        assert ("fedsys-hooks" in messages[0].content["config"]) == (strategy is not inner)
        arrays, _ = strategy.aggregate_train(1, [answer(m, {"w": torch.ones(3)}) for m in messages])
        assert from_record(arrays)["w"].tolist() == [0.5] * 3


def test_a_strategy_goes_on_from_its_state_dict(tmp_path):
    def build():
        return EF21(algorithm=Scaffold(), server_optimizer=FedAdam())

    whole, halves = (Federation(build(), tmp_path / name) for name in "ab")
    halves.state = whole.state
    for _ in range(3):
        whole.play()
        halves.play()
        saved, halves.strategy = halves.strategy.state_dict(), build()
        halves.strategy.load_state_dict(saved)
    assert_close(halves.state, whole.state, rtol=0, atol=0)
