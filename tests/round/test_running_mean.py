"""A server that keeps no rows, against one that does."""

import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from runs import TINY_CNN, model_bytes, read_metrics

import fedsys
from fedsys.aggregation.rules import RunningMean
from fedsys.round import loop
from fedsys.round.server import Server


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=200))
def test_it_is_the_weighted_mean(weights):
    rows = torch.randn(len(weights), 9, generator=torch.Generator().manual_seed(len(weights)))
    mean = RunningMean()
    for row, weight in zip(rows, weights, strict=True):
        mean.add(row, weight)
    expected = torch.tensor(weights).double() @ rows.double() / sum(weights)
    torch.testing.assert_close(mean.value, expected.float())


@pytest.mark.parametrize(
    "settings",
    [
        {"aggregator.momentum": 0.5},
        {"aggregator.weights": "equal", "strategy.name": "topk"},
        {"delay.cpu_hz": [1e9, 1e3, 1e9, 1e9], "delay.d_max": 100, "strategy.name": "topk"},
    ],
    ids=str,
)
def test_the_model_is_that_of_a_server_with_rows(settings, monkeypatch):
    settings = TINY_CNN | {"partition.kind": "dirichlet", "partition.max_samples": None} | settings
    running = fedsys.run("quickstart", settings | {"train.batches": 2}, engine="inprocess")
    monkeypatch.setattr(Server, "keeps_rows", True)
    rows = fedsys.run("quickstart", settings | {"train.batches": 2}, engine="inprocess")
    assert model_bytes(running) == model_bytes(rows)
    assert read_metrics(running)[0]["late"] == ("delay.d_max" in settings)


def test_few_replies_are_held_however_many_clients_train(monkeypatch):
    replies, held, receive = [], [], loop.receive

    def watch(round, client, reply):
        replies.append(weakref.ref(reply.arrays["readout.weight"]))
        receive(round, client, reply)
        held.append(sum(own() is not None for own in replies) + len(round.deltas))

    monkeypatch.setattr(loop, "receive", watch)
    fedsys.run("quickstart", TINY_CNN | {"partition.clients": 60, "rounds": 1}, engine="inprocess")
    assert len(held) == 60 and max(held) <= 2
