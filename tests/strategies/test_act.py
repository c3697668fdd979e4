import pytest
import torch
from federation import Federation
from flwr.app import Array
from flwr.serverapp.strategy import FedAvg
from torch.testing import assert_close

from fedsys.updates.stages import TRAINED
from strategies import ACT, FTTQ, STC, FedAvgSNN, FedPAQ, TopK
from strategies.budgets import Budget

TRAINING = {"momentum": 0.9, "weight_decay": 0.1}


def shares(federation):
    return [reply.content["metrics"]["trained_share"] for reply in federation.replies]


def test_the_first_round_trains_everything_and_later_ones_a_share(tmp_path):
    federation = Federation(ACT(FedAvgSNN()), tmp_path)
    federation.play()
    assert shares(federation) == [1, 1, 1]
    whole = federation.uploads[0]
    federation.play()
    assert shares(federation) == pytest.approx([0.25, 0.5, 1], abs=0.001)
    assert federation.uploads[0] < 0.5 * whole
    assert federation.uploads[0] < federation.uploads[1] < federation.uploads[2] == whole


def frozen_by_definition(client, start, server_round, share):
    known = client.memory.recall(server_round)
    importance = known["fisher"] * (start.flat - known["local"]) ** 2
    return importance < importance.topk(int(share * start.size)).values[-1]


def test_frozen_weights_stay_bit_identical_under_momentum_and_weight_decay(tmp_path):
    federation = Federation(ACT(FedAvgSNN()), tmp_path, **TRAINING)
    for _ in range(3):
        federation.play()
    client, start = federation.clients[3], federation.start
    frozen, local = (
        frozen_by_definition(client, start, 3, 0.5),
        start.flatten(client.model.state_dict()),
    )
    assert float(frozen.float().mean()) == pytest.approx(0.5, abs=0.01)
    assert torch.equal(local[frozen].view(torch.int32), start.flat[frozen].view(torch.int32))
    assert (local != start.flat)[~frozen].float().mean() > 0.99


@pytest.mark.parametrize(
    "inner", [TopK(kappa=0.9, error_feedback=True), STC(sparsity=0.9), FedPAQ(), FTTQ()], ids=type
)
def test_no_codec_sends_a_frozen_weight(tmp_path, inner):
    federation = Federation(ACT(inner), tmp_path, **TRAINING)
    federation.play()
    whole = federation.uploads[0]
    assert federation.play()["rejected"] == 0
    frozen = frozen_by_definition(federation.clients[2], federation.start, 2, 0.25)
    update = federation.update_in(federation.replies[0], inner.codec)
    assert not update[frozen].any()
    assert update[~frozen].any()
    assert federation.uploads[0] < whole


def test_it_wraps_flowers_own_strategy(tmp_path):
    states = []
    for inner in (FedAvg(), FedAvgSNN()):
        torch.manual_seed(0)
        federation = Federation(ACT(inner), tmp_path / type(inner).__name__, volumes=(8, 32))
        federation.play()
        federation.play()
        states.append(federation.state)
    assert_close(*states, atol=1e-3, rtol=1e-3)


def test_a_damaged_mask_costs_only_its_own_reply(tmp_path, caplog):
    def cut(replies):
        arrays = replies[0].content["arrays"]
        arrays[TRAINED] = Array(arrays[TRAINED].numpy()[:-5])
        return replies

    federation = Federation(ACT(FedAvgSNN()), tmp_path)
    federation.play()
    assert federation.play(tamper=cut)["rejected"] == 1
    assert "client 2's reply" in caplog.text
    assert "cut short" in caplog.text


def test_a_budget_caps_the_samples(tmp_path):
    budget = Budget(share=0.3, fisher_samples=2, samples=21, first_samples=9)
    federation = Federation(ACT(FedAvgSNN(), budgets={2: budget, 3: Budget()}), tmp_path, (32, 32))
    assert federation.play()["samples"] == 8 + 32  # a ninth image would be alone in its batch
    assert federation.play()["samples"] == 21 + 32
