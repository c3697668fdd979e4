"""CAF, adaptive clipping and LASA, and a rule that weighs absent clients too."""

import numpy as np
import pytest
import torch
from federation import Loop
from hypothesis import given
from hypothesis import strategies as st
from peers import byzfl
from torch.testing import assert_close

from fedsys.aggregation import CAF, LASA, Mean, TrimmedMean, TrustedCAF
from fedsys.aggregation.geometry import gram
from fedsys.aggregation.rules import caf_weights, lasa, mean
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from strategies import FedAvgSNN


@st.composite
def matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(5, 21))
    return rng.normal(size=(count, 40)) * rng.uniform(0.2, 3, size=(count, 1))


def caf(updates, malicious):
    return mean(updates, caf_weights(gram(updates), malicious))


def caf_by_covariance(x, f):
    weights, found = np.ones(len(x)), []
    while weights.sum() > len(x) - 2 * f:
        centre = np.average(x, 0, weights)
        values, vectors = np.linalg.eigh(np.cov(x.T, aweights=weights, bias=True))
        found.append((values[-1], centre))
        tau = ((x - centre) @ vectors[:, -1]) ** 2
        weights = weights * (1 - tau / tau[weights > 0].max())
    return min(found, key=lambda pair: pair[0])[1]


@given(updates=matrices())
def test_caf_equals_the_filter_on_the_whole_covariance(updates):
    f = len(updates) // 4
    np.testing.assert_allclose(caf(torch.tensor(updates), f), caf_by_covariance(updates, f))


@pytest.mark.parametrize("distance", [30, 1e30])
def test_caf_drops_far_colluders_as_byzfls_does(distance):
    updates = torch.randn(20, 500)
    updates[:5] = distance
    assert (CAF()(updates, torch.ones(20)).step - updates[5:].mean(0)).norm() < 4
    if distance < 1e9:
        np.random.seed(0)
        theirs = byzfl("aggregators").CAF(5)(updates.double().numpy())
        assert (caf(updates, 5) - torch.tensor(theirs)).norm() < 4  # it estimates the eigenvector


def test_caf_of_equal_updates_or_with_no_attackers_is_the_mean():
    assert_close(caf(torch.ones(8, 3), 2), torch.ones(3))
    assert_close(caf(torch.eye(3), 0), torch.ones(3) / 3)


@given(updates=matrices())
def test_arc_alone_and_before_mixing_is_byzfls(updates):
    f, theirs = len(updates) // 4, byzfl("aggregators")
    clipped = theirs.ARC(f)(updates.copy())
    ours = torch.tensor(updates), torch.ones(len(updates))
    np.testing.assert_allclose(Mean(before="arc")(*ours).step, clipped.mean(0))
    expected = theirs.TrMean(f)(theirs.NNM(f)(clipped))
    np.testing.assert_allclose(TrimmedMean(before="arc+nnm")(*ours).step, expected)


def lasa_by_loops(x, sizes):
    x = np.array([np.where(abs(u) >= np.sort(abs(u))[int(0.3 * len(u))], u, 0) for u in x])
    step = []
    for layer in np.split(x, np.cumsum(sizes)[:-1], 1):
        lengths = [np.linalg.norm(u) for u in layer]
        purities = [(1 + np.sign(u).sum() / max(1, abs(np.sign(u)).sum())) / 2 for u in layer]
        usual = [abs(v - np.median(v)) <= np.std(v) for v in map(np.array, (lengths, purities))]
        kept = usual[0] & usual[1]
        step += list(layer[kept if kept.any() else slice(None)].mean(0))
    return step


@given(updates=matrices())
def test_lasa_equals_its_definition(updates):
    np.testing.assert_allclose(
        lasa(torch.tensor(updates), [25, 15]), lasa_by_loops(updates, [25, 15])
    )


def test_in_a_round_lasa_goes_by_the_models_layers(tmp_path):
    loop = Loop(FedAvgSNN(aggregator=LASA()), tmp_path, volumes=[8] * 6)
    loop.play()
    model, deltas = loop.open.model, loop.open.deltas
    step = model.flatten(loop.server_state.model) - model.flat
    assert_close(step, lasa(deltas, model.sizes))
    assert not torch.allclose(step, lasa(deltas, [model.size]))


def test_an_absent_clients_update_is_reused_for_so_many_rounds(tmp_path):
    loop = Loop(FedAvgSNN(aggregator=Mean(reuse=1)), tmp_path, volumes=(8, 16, 32))
    loop.play([2, 3])
    old = loop.open.deltas[0].clone()
    for weight in (8, 0):
        loop.play([3, 4])
        model, (second, third) = loop.open.model, loop.open.deltas
        expected = (weight * old + 16 * second + 32 * third) / (weight + 48)
        assert_close(model.flatten(loop.server_state.model) - model.flat, expected)
    assert not any(name.startswith("latest/2/") for name in loop.server_state.tensors)


def share_that_passes(memory, push, noise):
    """Of a push that five of twenty clients keep up, beside so much noise of their own."""
    model = Layout({"a": torch.randn(10, 100), "b": torch.randn(10, 100)})
    lent, state, shares = {"clients": range(20), "layout": model}, {}, []
    push = push(model.flat)
    for number in range(1, 41):
        updates = torch.randn(20, 2000)
        centre = updates[5:].mean(0)
        updates[:5] = noise * updates[:5] + (1 - noise) * centre + push
        with Context(tensors=state, round=number, **lent).lend(CAF(memory=memory), "rule") as rule:
            step = rule(updates, torch.ones(20)).step
        shares.append(float((step - centre) @ push / (push @ push)))
    return np.mean(shares[20:])


@pytest.mark.parametrize(
    ("push", "noise"),
    [
        pytest.param(lambda w: 0.3 * torch.randn_like(w), 0.95, id="at the honest length"),
        pytest.param(lambda w: 0.03 * torch.randn_like(w), 0, id="copies just off the mean"),
        pytest.param(lambda w: 0.06 * torch.ones_like(w), 1, id="a faint shift"),
        pytest.param(lambda w: 0.06 * w, 1, id="a faint growth"),
    ],
)
def test_cafs_memory_finds_a_push_that_no_one_round_shows(push, noise):
    assert share_that_passes(0, push, noise) > 0.1
    assert abs(share_that_passes(0.95, push, noise)) < 0.05


def test_cafs_memory_keeps_most_of_an_honest_federation():
    """A mean of k independent updates has 1/k of their variance. One layer is frozen."""
    model = Layout({"a": torch.randn(10, 200), "frozen": torch.randn(5)})
    lent, state = {"clients": range(20), "layout": model}, {}
    for number in range(1, 21):
        updates = torch.cat([torch.randn(20, 2000), torch.zeros(20, 5)], 1)
        with Context(tensors=state, round=number, **lent).lend(CAF(memory=0.95), "rule") as rule:
            step = rule(updates, torch.ones(20)).step
    assert 1 / float(step[:2000].var()) > 12


def share_in_a_small_layer(rule, push, gradient=0):
    """As above, for a push on 40 of 2,040 weights. The server has a client's noise."""
    model = Layout({"small": torch.randn(4, 10), "large": torch.randn(10, 200)})
    lent, state, shares = {"clients": range(20), "layout": model, "held_out": [0]}, {}, []
    for number in range(1, 41):
        now = torch.cat([push(number), torch.zeros(2000)])
        own, *rows = torch.randn(21, 2040) + gradient * now
        updates = torch.stack(rows)
        centre = updates[5:].mean(0)
        updates[:5] += now
        context = Context(tensors=state, round=number, train_trusted=lambda _, u=own: u, **lent)
        with context.lend(rule, "rule") as lent_rule:
            step = lent_rule(updates, torch.ones(20)).step
        shares.append(float((step - centre) @ now / (now @ now)))
    return np.mean(shares[20:])


def test_trusted_caf_finds_a_push_that_hides_in_one_small_layer():
    push = torch.randn(2, 20).flatten() * 0.5
    assert share_in_a_small_layer(CAF(memory=0.95), lambda _: push) > 0.1
    assert abs(share_in_a_small_layer(TrustedCAF(memory=0.95), lambda _: push)) < 0.05


def test_the_servers_opinion_finds_a_push_that_turns_but_always_opposes_the_gradient():
    blind, guided = (
        share_in_a_small_layer(TrustedCAF(opinion=weight), lambda _: 0.5 * torch.randn(40), -1)
        for weight in (0, 0.05)
    )
    assert blind > 0.15
    assert guided < blind / 3
