"""STC and FTTQ, which compress the way down too."""

import shutil

import pytest
import torch
from federation import Federation, answer, ask
from flwr.app import Context, RecordDict
from torch.testing import assert_close

from clients import compression_mod
from fedsys.flower.messages import count_sent_bytes
from fedsys.flower.records import from_record
from fedsys.models import Task
from fedsys.models.adapter import adapt
from fedsys.parts.layout import Layout
from strategies import FTTQ, STC


def downloads(federation):
    return [count_sent_bytes(message) for message in federation.messages]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_stc_clients_hold_the_servers_model_exactly_even_after_absence(tmp_path, dtype):
    federation = Federation(STC(min_available_nodes=1), tmp_path)
    for client in federation.clients.values():
        adapt(client.model.to(dtype), Task(3, 8, 3))
    federation.state = {name: array.to(dtype) for name, array in federation.state.items()}
    sizes = []
    for nodes, lose_replies in [
        ([2, 3], 0),
        ([2], 0),
        ([2], 0),
        ([2, 3, 4], 0),
        ([2], 1),
        ([2, 3], 0),
    ]:
        federation.play(nodes, lambda replies, lose=lose_replies: [] if lose else replies)
        sizes.append(downloads(federation))
        for node in nodes:
            held = federation.clients[node].memory.recall(federation.round + 1)["global"]
            assert torch.equal(held, federation.start.flat)
    one_step, three_steps, whole = sizes[3]
    assert one_step < three_steps < whole * 2 / dtype.itemsize
    assert whole == sizes[0][0]


def test_an_stc_client_that_lost_its_copy_gets_the_whole_model(tmp_path):
    federation = Federation(STC(), tmp_path)
    federation.play()
    whole = downloads(federation)
    shutil.rmtree(tmp_path / "2")
    with pytest.raises(RuntimeError, match="lost its copy"):
        federation.play()
    assert federation.play()["rejected"] == 0
    assert downloads(federation) == whole


def test_the_stc_server_loses_nothing_of_its_steps(tmp_path):
    strategy = STC()
    federation, meant = Federation(strategy, tmp_path), 0
    first = Layout(federation.state).flat
    for _ in range(3):
        federation.play()
        meant += strategy.state_dict()["last_step"]
    moved = federation.start.flatten(federation.state) - first
    assert (moved != 0).float().mean() < 0.05
    assert_close(moved + strategy.state_dict()["residual"], meant)


def test_the_mod_gives_another_app_stcs_model_as_named_weights():
    strategy, state, seen = STC(sparsity=0.5), {"w": torch.zeros(400)}, []
    contexts = [Context(1, node, {}, RecordDict(), {}) for node in (2, 3)]

    def train(message, context):
        seen.append(from_record(message.content["arrays"]))
        return answer(message, {"w": seen[-1]["w"] + torch.randn(400)})

    for number in (1, 2, 3):
        messages = ask(strategy, [2, 3], state, number)
        assert (count_sent_bytes(messages[0]) < 400) == (number > 1)
        replies = [compression_mod(m, c, train) for m, c in zip(messages, contexts, strict=True)]
        assert torch.equal(seen[-1]["w"], state["w"])
        state = from_record(strategy.aggregate_train(number, replies)[0])


def levels(state):
    """How many magnitudes each layer of synapses has, zero included."""
    return [
        len(w.abs().unique())
        for name, w in state.items()
        if "synapses" in name or "readout" in name
    ]


def test_fttq_is_ternary_in_training_on_the_way_up_and_on_the_way_down(tmp_path):
    strategy = FTTQ()
    federation, in_training = Federation(strategy, tmp_path), []
    client = federation.clients[2]
    layer = client.model.layers[1].synapses
    layer.register_forward_hook(lambda m, x, out: in_training.append(len(m.weight.abs().unique())))
    federation.play()
    whole = downloads(federation)[0]
    assert federation.play()["ternary"] == 1
    assert set(in_training) <= {1, 2}
    for state in (federation.state, client.model.state_dict()):
        first, *inner, last = levels(state)
        assert max(inner) <= 2 < 20 < min(first, last)
    update = federation.update_in(federation.replies[0], strategy.codec)
    assert_close(
        federation.start.flat + update, federation.start.flatten(client.model.state_dict())
    )
    assert max(*federation.uploads, *downloads(federation)) < whole / 2


@pytest.mark.parametrize(("cost", "ternary"), [(0.02, 1), (0.04, 0)])
def test_fttq_falls_back_to_float_when_ternary_costs_over_three_points(tmp_path, cost, ternary):
    strategy = FTTQ(validate=lambda state: 0.9 - cost * (levels(state)[1] <= 2))
    federation = Federation(strategy, tmp_path)
    assert federation.play()["ternary"] == ternary == (levels(federation.state)[1] <= 2)
    whole = downloads(federation)
    federation.play()
    assert (downloads(federation) < whole) == ternary
