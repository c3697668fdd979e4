import pytest
import torch
from federation import answer, ask, small_state
from flwr.serverapp import strategy as flower
from torch.testing import assert_close

from fedsys.flower.records import from_record
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.round import FedAdam, FedYogi, Muon
from fedsys.round.optimizers import ServerSGD
from strategies import FedAvgSNN

DELTAS = (
    torch.randn(6, 40, generator=torch.Generator().manual_seed(0))
    * torch.logspace(0, -2, 6)[:, None]
)


def follow(strategy):
    """The weights after a round for each of the aggregates."""
    state = {"w": torch.ones(40)}
    for number, delta in enumerate(DELTAS, 1):
        replies = [
            answer(m, {"w": state["w"] + delta}) for m in ask(strategy, [2, 3], state, number)
        ]
        state = {"w": from_record(strategy.aggregate_train(number, replies)[0])["w"].float()}
    return state["w"]


def test_yogi_equals_flowers():
    ours = FedAvgSNN(server_optimizer=FedYogi(lr=0.1, beta1=0.8, beta2=0.9, tau=0.01))
    assert_close(follow(ours), follow(flower.FedYogi(eta=0.1, beta_1=0.8, beta_2=0.9, tau=0.01)))


def test_adam_equals_torchs_with_its_bias_correction_undone():
    weight = torch.ones(40, requires_grad=True)
    theirs = torch.optim.Adam([weight], betas=(0.8, 0.9))
    for t, delta in enumerate(DELTAS, 1):
        root = (1 - 0.9**t) ** 0.5
        theirs.param_groups[0].update(lr=0.1 * (1 - 0.8**t) / root, eps=0.01 / root)
        weight.grad = -delta
        theirs.step()
    ours = FedAvgSNN(server_optimizer=FedAdam(lr=0.1, beta1=0.8, beta2=0.9, tau=0.01))
    assert_close(follow(ours), weight.detach())


def test_sgd_scales_the_aggregate():
    assert_close(follow(FedAvgSNN(server_optimizer=ServerSGD(lr=0.5))), 1 + DELTAS.sum(0) / 2)


@pytest.mark.parametrize("optimizer", [FedAdam(), FedYogi(), ServerSGD(lr=3)])
def test_statistics_are_averaged_and_not_stepped(optimizer):
    strategy, local = FedAvgSNN(server_optimizer=optimizer), small_state(1)
    arrays, _ = strategy.aggregate_train(1, [answer(m, local) for m in ask(strategy, [2, 3])])
    assert_close(from_record(arrays)["1.running_var"], local["1.running_var"])


@pytest.mark.parametrize("shape", [(8, 3, 3, 3), (30, 6)])
def test_muon_steps_a_hidden_layer_as_torchs_does_and_the_rest_with_momentum(shape):
    start = {"first": torch.randn(2, 2), "hidden": torch.randn(shape), "last": torch.randn(2, 2)}
    layout, state = Layout(start), {}
    matrix = start["hidden"].flatten(1).clone()
    theirs = torch.optim.Muon([matrix], momentum=0.7, weight_decay=0)
    deltas = torch.randn(2, layout.size)
    for delta in deltas:
        with Context(Layout(start), state, schedule=0.5).lend(Muon(lr=0.1), "muon") as muon:
            step = layout.unflatten(muon.step(delta, layout.flatten(start)))
        before, matrix.grad = matrix.clone(), -layout.unflatten(delta)["hidden"].flatten(1)
        theirs.step()
    direction = (matrix - before) / (matrix - before).norm()
    length = 0.05 * start["hidden"].norm()
    assert_close(step["hidden"].flatten(1) / length, direction, atol=0.01, rtol=0)  # theirs is bf16
    assert_close(step["first"].flatten(), 1.7 * deltas[1, :4] + 0.49 * deltas[0, :4])


def test_muon_leaves_a_layer_alone_once_no_client_trains_it():
    start = {name: torch.randn(4, 4) for name in ("first", "hidden", "last")}
    layout, state = Layout(start), {}
    for delta in (torch.randn(48), torch.zeros(48)):
        with Context(Layout(start), state).lend(Muon(), "muon") as muon:
            step = layout.unflatten(muon.step(delta, layout.flatten(start)))
        assert step["hidden"].any() == delta.any()
