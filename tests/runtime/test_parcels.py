"""Cohorts on their way to a worker and back, with no Ray."""

from itertools import count
from threading import Thread

import pytest
import torch
from flwr.app import Context, Message, RecordDict
from hypothesis import given
from hypothesis import strategies as st
from runs import TINY_CNN, model_bytes, words
from torch import nn

import fedsys
from fedsys.app import server
from fedsys.models import Model
from fedsys.runtime import parcels
from fedsys.runtime.client_app import client_app
from fedsys.runtime.engines.pool import Backlog
from fedsys.runtime.nodes import grid
from fedsys.runtime.nodes.node import load_workspace
from fedsys.training.hooks import Job

TYPES = [torch.float32, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool]
TENSORS = st.builds(
    lambda shape, dtype: (9 * torch.rand(shape)).to(dtype).permute([*range(len(shape))][::-1]),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from(TYPES),
)


@given(st.lists(st.dictionaries(st.text(max_size=3), TENSORS), max_size=3))
def test_tensors_come_back_as_they_were_and_in_their_order(states):
    about, found = parcels.unpack(parcels.pack({"loss": 0.1 + 0.2}, states))
    assert about == {"loss": 0.1 + 0.2}
    assert [list(state) for state in found] == [list(state) for state in states]
    torch.testing.assert_close(found, states, rtol=0, atol=0)


def test_a_round_may_have_no_job_as_when_only_colluders_are_drawn():
    assert parcels.find_common([]) == {}


def test_a_cohort_carries_only_what_differs_and_still_shares_its_download():
    model = {"weight": torch.rand(10_000), "bias": torch.rand(3)}
    other = {"extra": torch.rand(2)} | model | {"bias": torch.rand(3)}
    cohort = [Job(4, 7, model), Job(5, 7, other), Job(6, 7, model)]
    common = parcels.find_common([cohort])
    parcel = parcels.pack_jobs(cohort, common)
    assert parcel.nbytes < 1000
    jobs = parcels.unpack_jobs(parcel, common)
    assert jobs[0].download is jobs[2].download
    for found, sent in zip(jobs, cohort, strict=True):
        assert (found.client, found.round) == (sent.client, 7)
        assert list(found.download) == list(sent.download)
        torch.testing.assert_close(found.download, sent.download, rtol=0, atol=0)


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=30), st.integers(1, 5))
def test_a_call_takes_cohorts_in_turn_and_leaves_enough_for_the_other_workers(sizes, workers):
    backlog, taken = Backlog(), []
    for client, samples in enumerate(sizes):
        backlog.add(client, samples, None)
    while len(taken) < len(sizes):
        call = list(backlog.take(workers))
        assert len(call) == 1 or sum(sizes[c] for c in call) < sum(sizes[len(taken) :]) / workers
        taken += call
    assert taken == list(range(len(sizes)))


def test_an_idle_worker_wakes_for_the_next_cohort():
    backlog, calls = Backlog(), []
    (worker := Thread(target=lambda: calls.append(backlog.take(2)))).start()
    backlog.add(3, 10, "parcel")
    worker.join()
    assert calls == [{3: "parcel"}]


class Simulation:
    """A grid whose nodes are all served by one worker, in this process."""

    def __init__(self, nodes):
        self.nodes, self.app, self.replies, self.asked = nodes, client_app(simulated=True), {}, []
        self._ids = count()

    def get_node_ids(self):
        return range(100, 100 + self.nodes)

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = id_ = str(next(self._ids))
            node = message.metadata.dst_node_id
            own = {"partition-id": node - 100, "num-partitions": self.nodes}
            self.asked.append(message.metadata.message_type)
            self.replies[id_] = self.app(message, Context(7, node, own, RecordDict(), {}))
            yield id_

    def pull_messages(self, ids):
        return [self.replies.pop(id_) for id_ in ids]


@pytest.fixture
def flwr_run(monkeypatch, tmp_path):
    monkeypatch.setattr(server, "in_flower_simulation", lambda: True)
    load_workspace.cache_clear()

    def run(settings):
        config = {"preset": "quickstart", "overrides": " ".join(words(settings)), "resume": False}
        nodes = Simulation(settings["partition.clients"])
        server.app(nodes, Context(7, 1, {}, RecordDict(), config | {"out": str(tmp_path / "run")}))
        return nodes.asked, model_bytes(tmp_path / "run")

    return run


class Dense(Model):
    def build(self, task, encoder=None):
        first = nn.Linear(64, 16).requires_grad_(False)
        return nn.Sequential(nn.Flatten(), first, nn.Tanh(), nn.Linear(16, task.classes))

    def initialise(self, network):
        """A node cannot build these frozen weights."""
        next(network.parameters()).data.normal_()


@pytest.mark.parametrize(
    ("settings", "messages"),
    [
        ({}, 2 * 2 + 2),  # two cohorts in each round, of which the first lack the frozen weights
        ({"strategy.name": "stc"}, 2 * 2 + 2),
        ({"algorithm.name": "scaffold", "train.momentum": 0}, 2 * 6 + 4),
        ({"personal.weights": "head", "model.name": "cnn", "train.together": 1}, 2 * 6),
    ],
    ids=str,
)
def test_flowers_nodes_train_cohorts_and_only_one_is_asked_first(
    flwr_run, monkeypatch, settings, messages
):
    monkeypatch.setattr(grid, "MOST_SENT", 12)
    base = {"model.name": f"{__name__}:Dense", "data.image_size": 8, "rounds": 2, "workers": 1}
    base |= {"partition.kind": "dirichlet", "partition.clients": 60, "strategy.fraction": 0.1}
    settings = base | {"train.together": 3, "eval.max_samples": 32} | settings
    asked, model = flwr_run(settings)
    assert asked == ["query.census", *["train.cohort"] * messages]
    assert model == model_bytes(fedsys.run("quickstart", settings, engine="inprocess"))


def test_a_server_with_a_gpu_refuses_nodes_that_have_none(flwr_run, monkeypatch):
    monkeypatch.setattr("fedsys.experiment.schema.Experiment.count_gpus", lambda _: 1)
    monkeypatch.setattr(grid, "gpu_count", lambda: 0)
    with pytest.raises(fedsys.InputError, match=r"gives the clients none.*train\.device=cpu"):
        flwr_run(TINY_CNN | {"partition.clients": 2})


@pytest.mark.parametrize("kind", ["query.census", "train.cohort"])
def test_a_real_device_answers_for_no_cohort(kind):
    context = Context(7, 5, {"partition-id": 0, "num-partitions": 2}, RecordDict(), {})
    with pytest.raises(ValueError, match="registered"):
        client_app(simulated=False)(Message(RecordDict(), 5, kind), context)
