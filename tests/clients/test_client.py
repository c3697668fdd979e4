import copy
from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from federation import ask, random_images
from flwr.app import ArrayRecord
from hypothesis import given
from hypothesis import strategies as st
from spikingjelly.activation_based import neuron
from torch import nn
from torch.testing import assert_close

from clients import Client, Memory, SpikingClient, Training
from fedsys.flower.records import from_record
from fedsys.models import CNN, SpikingCNN, Task
from fedsys.spiking.encoders import Rate
from fedsys.training.batches import batch_stream, rebalance
from fedsys.training.settings import batches_per_epoch
from strategies import FedAvgSNN

TASK = Task(3, 8, 3)


def train_round(client, state, server_round):
    message = ask(FedAvgSNN(min_available_nodes=1), [5], state, server_round)[0]
    message.content["of the app"] = ArrayRecord()
    reply = client.train(message).content
    return from_record(reply["arrays"]), reply["metrics"]


@given(examples=st.integers(1, 70), batch_size=st.integers(2, 16))
def test_an_epoch_has_every_image_once_and_no_lone_batch(examples, batch_size):
    steps = batches_per_epoch(examples, batch_size)
    batches = list(islice(batch_stream(examples, batch_size, 0, 7), steps))
    assert sorted(np.concatenate(batches)) == list(range(examples))
    assert min(map(len, batches)) >= min(examples, 2)
    assert max(map(len, batches)) <= batch_size + 1


@given(start=st.integers(0, 20))
def test_the_stream_can_be_taken_up_anywhere(start):
    unbroken = islice(batch_stream(22, 4, 0, 7), start, start + 8)
    resumed = islice(batch_stream(22, 4, start, 7), 8)
    assert [list(batch) for batch in resumed] == [list(batch) for batch in unbroken]


@pytest.mark.parametrize(("balance", "rare"), [(1, 1 / 2), (0.5, 1 / 4), (1e-9, 1 / 10)])
def test_balance_evens_out_the_classes(balance, rare):
    labels = np.repeat([5, 2], [9, 81])
    batches = list(islice(batch_stream(90, 16, 0, 7), 600))
    drawn = list(rebalance(iter(batches), labels, balance, 7))
    assert list(map(len, drawn)) == list(map(len, batches))
    assert (labels[np.concatenate(drawn)] == 5).mean() == pytest.approx(rare, abs=0.02)


@pytest.mark.parametrize("settings", [SpikingCNN(width=0.25, steps=3), CNN(width=0.25)])
@pytest.mark.parametrize("examples", [1, 2, 9])
def test_a_tiny_client_trains_on_all_that_it_has(tmp_path, settings, examples):
    model = settings.build(TASK, Rate())
    client = Client(model, random_images(examples), Training(epochs=2), Memory(tmp_path))
    before = copy.deepcopy(model.state_dict())
    after, metrics = train_round(client, before, 1)
    assert metrics["samples"] == 2 * examples
    assert all(array.isfinite().all() for array in after.values())
    assert not torch.equal(after["layers.0.synapses.weight"], before["layers.0.synapses.weight"])


def test_three_rounds_of_new_clients_equal_one_unbroken_torch_sgd(tmp_path):
    data, model = random_images(6), CNN(width=0.25).build(TASK)
    training = Training(
        lr=0.05, momentum=0.9, weight_decay=0.01, precision="fp32", schedule="cosine"
    )
    state = copy.deepcopy(model.state_dict())
    for server_round in (1, 2, 3):
        client = Client(CNN(width=0.25).build(TASK), data, training, Memory(tmp_path), rounds=3)
        state, _ = train_round(client, state, server_round)

    optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 3)
    images, labels = data.tensors()
    for _ in range(3):
        optimiser.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimiser.step()
        schedule.step()
    assert_close(state, dict(model.state_dict()), rtol=1e-3, atol=1e-5)


def test_with_one_batch_a_round_a_client_keeps_its_place_across_missed_rounds(tmp_path):
    data, model, seen = random_images(12), CNN(width=0.25).build(TASK), []
    model.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].sum((1, 2, 3))))
    for server_round in (1, 4, 10):
        client = Client(model, data, Training(batch_size=4, batches=1), Memory(tmp_path))
        assert train_round(client, model.state_dict(), server_round)[1]["samples"] == 4
    assert_close(torch.stack(sorted(seen)), data.tensors()[0].sum((1, 2, 3)).sort().values)


def test_memory_repeats_a_round_from_the_same_state_and_does_not_grow(tmp_path):
    memory = Memory(tmp_path)
    for server_round in (1, 4, 9, 10):
        memory.keep(server_round, {"seen": torch.tensor(server_round)})
    assert memory.recall(10)["seen"] == 9
    assert memory.recall(11)["seen"] == 10
    assert len(list(tmp_path.iterdir())) == 2
    memory.keep(11, {"seen": torch.tensor(float("nan"))})
    assert memory.recall(12)["seen"] == 10


def test_a_spiking_client_leaves_no_potential_in_spikingjellys_neurons(tmp_path):
    class Theirs(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.lif = nn.Linear(192, 3), neuron.LIFNode()

        def forward(self, images, generator):
            return sum(self.lif(self.dense(images.flatten(1))) for _ in range(3))

    model = Theirs()
    client = SpikingClient(model, random_images(16), Training(), Memory(tmp_path))
    train_round(client, model.state_dict(), 1)
    assert model.lif.v == 0.0
