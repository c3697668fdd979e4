"""Each algorithm against its equations, written out on a softmax regression."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from federation import Federation, Loop
from torch import nn
from torch.testing import assert_close

from attacks.settings import IPM
from fedsys.aggregation import Mean, Median
from fedsys.parts.layout import Layout
from fedsys.training import FedProx, Scaffold
from fedsys.updates.replies import count_bytes
from strategies import ACT, FTTQ, STC, Attacked, FedAvgSNN, FedPAQ, TopK

LR, STEPS = 0.05, 3
FULL_BATCHES = {"lr": LR, "epochs": STEPS, "batch_size": 64}


class Regression(nn.Linear):
    def __init__(self):
        super().__init__(192, 3, bias=False)

    def forward(self, images, generator):
        return super().forward(images.flatten(1))


def regression(strategy, folder, **training):
    federation = Loop(strategy, folder, **FULL_BATCHES | training)
    for client in federation.clients.values():
        client.model = Regression()
    federation.state = {"weight": torch.zeros(3, 192)}
    federation.server_state = replace(federation.server_state, model=federation.state)
    return federation


def weight_of(federation):
    return federation.server_state.model["weight"]


def loss(client, weight):
    images, labels = client.data.tensors()
    return F.cross_entropy(images.flatten(1) @ weight.T, labels)


def gradient(function, weight):
    return torch.func.grad(function)(weight)


def test_fedprox_descends_the_loss_with_its_proximal_term(tmp_path):
    strategy = FedAvgSNN(algorithm=FedProx(mu=3), aggregator=Mean(weights="equal"))
    loop, x = regression(strategy, tmp_path), torch.zeros(3, 192)
    for _ in range(2):
        loop.play()
        ends = []
        for client in loop.clients.values():
            y = x
            for _ in range(STEPS):
                y = y - LR * gradient(lambda w: loss(client, w) + 1.5 * (w - x).square().sum(), y)  # noqa: B023
            ends.append(y)
        x = torch.stack(ends).mean(0)
    assert_close(weight_of(loop), x)


@pytest.mark.parametrize("lost", [None, 3])
def test_scaffold_is_option_two_with_some_clients_away_or_a_reply_lost(tmp_path, lost):
    strategy = FedAvgSNN(algorithm=Scaffold(), aggregator=Mean(weights="equal"))
    loop = regression(strategy, tmp_path)
    x, c = torch.zeros(3, 192), torch.zeros(3, 192)
    controls = dict.fromkeys(loop.clients, c)
    for number, sampled in enumerate([[2, 3], [3, 4], [2, 3, 4], [3], [2, 3, 4]]):
        heard = [n for n in sampled if (number, n) != (1, lost)]
        loop.play(sampled, lambda replies, heard=heard: {n: replies[n] for n in heard})
        ends, changes = [], []
        for n in heard:
            y = x
            for _ in range(STEPS):
                y = y - LR * (
                    gradient(lambda w, n=n: loss(loop.clients[n], w), y) - controls[n] + c
                )
            new = controls[n] - c + (x - y) / (STEPS * LR)
            ends.append(y)
            changes.append(new - controls[n])
            controls[n] = new
        x, c = torch.stack(ends).mean(0), c + sum(changes) / 3
    assert_close(weight_of(loop), x)


def controls_of(federation, tensors):
    """The server's c, and each client's c_i with the change that has just counted."""
    known = [client.memory.recall(99) for client in federation.clients.values()]
    own = [state["algorithm/control"] + state["algorithm/change"] for state in known]
    return tensors["algorithm/control"], torch.stack(own)


@pytest.mark.parametrize("act", [False, True])
@pytest.mark.parametrize("kind", [FedAvgSNN, TopK, STC, FedPAQ, FTTQ])
def test_under_any_codec_scaffold_doubles_the_upload_and_c_stays_the_mean(tmp_path, kind, act):
    uploads = []
    for options in ({}, {"algorithm": Scaffold()}):
        torch.manual_seed(0)
        strategy = kind(**options)
        federation = Federation(ACT(strategy) if act else strategy, tmp_path / str(len(options)))
        assert [federation.play()["rejected"] for _ in range(3)] == [0] * 3
        statistics = count_bytes(federation.start.statistics_of(federation.state))
        uploads.append(sum(federation.uploads) - 3 * statistics)
    assert 1.7 < uploads[1] / uploads[0] < 2.3
    c, own = controls_of(federation, strategy.state_dict())
    assert c.any()
    assert_close(c, own.mean(0))


def test_under_a_robust_rule_one_client_cannot_steer_c(tmp_path):
    def steer(replies):
        name = "fedsys-extra/change/fedsys-update"
        huge = torch.full([576], 1e6).view(torch.uint8)
        return replies | {2: replace(replies[2], arrays=replies[2].arrays | {name: huge})}

    largest = []
    for rule in (Mean(), Median()):
        loop = regression(FedAvgSNN(algorithm=Scaffold(), aggregator=rule), tmp_path / rule.name)
        assert loop.play(tamper=steer)["rejected"] == 0
        largest.append(loop.server_state.tensors["algorithm/control"].abs().max())
    assert largest[0] > 1e5 > 1 > largest[1]


@pytest.mark.parametrize(
    ("name", "array", "reason"),
    [
        ("change/fedsys-update", None, "'change' is missing"),
        ("change/fedsys-update", torch.full([576], torch.nan).view(torch.uint8), "NaN"),
        ("change/fedsys-update", torch.zeros(575).view(torch.uint8), "cut short"),
        ("change/fedsys-update", torch.zeros(576), "not a row of bytes"),
        ("other", torch.zeros(2), "unexpected"),
    ],
)
def test_a_bad_extra_costs_its_reply(tmp_path, caplog, name, array, reason):
    def spoil(replies):
        arrays = replies[2].arrays | {f"fedsys-extra/{name}": array}
        kept = {key: value for key, value in arrays.items() if value is not None}
        return replies | {2: replace(replies[2], arrays=kept)}

    loop = regression(FedAvgSNN(algorithm=Scaffold()), tmp_path)
    assert loop.play(tamper=spoil)["rejected"] == 1
    assert reason in caplog.text
    assert [bool(loop.server_state.by_client[client]) for client in (2, 3)] == [False, True]


def test_colluders_replies_pass_with_scaffolds_extras_in_flowers_loop(tmp_path):
    federation = Federation(Attacked(TopK(algorithm=Scaffold()), IPM(), {3}), tmp_path)
    assert [federation.play()["rejected"] for _ in range(2)] == [0, 0]


def test_rounds_of_adamw_equal_one_unbroken_torch_adamw(tmp_path):
    settings = {"optimizer": "adamw", "lr": 0.01, "weight_decay": 0.1, "beta1": 0.8, "beta2": 0.9}
    loop = regression(FedAvgSNN(), tmp_path, volumes=(32,), **settings)
    weight = torch.zeros(3, 192, requires_grad=True)
    theirs = torch.optim.AdamW([weight], 0.01, (0.8, 0.9), weight_decay=0.1)
    for _ in range(3):
        loop.play()
        for _ in range(STEPS):
            theirs.zero_grad()
            loss(loop.clients[2], weight).backward()
            theirs.step()
    assert_close(weight_of(loop), weight.detach(), rtol=1e-3, atol=1e-4)


def test_adamw_moves_no_frozen_weight(tmp_path):
    federation = Federation(ACT(FedAvgSNN()), tmp_path, optimizer="adamw", weight_decay=0.1)
    federation.play()
    seen = []
    model = federation.clients[2].model
    model.register_forward_hook(lambda *_: seen.append(copy.deepcopy(model.state_dict())))
    federation.play()
    moved = Layout(seen[1]).flat != federation.start.flat
    assert float(moved.float().mean()) == pytest.approx(0.25, abs=0.01)
