"""Nothing that one client does to its network reaches the next."""

from types import SimpleNamespace

import pytest
import torch
from runs import model_bytes
from torch import nn
from torch.nn.utils import parametrizations, prune

import fedsys
from fedsys.models import Model
from fedsys.training import Algorithm

SETTINGS = {"data.image_size": 8, "rounds": 2, "partition.clients": 3, "eval.every": 2}
SETTINGS |= {"partition.max_samples": 32, "eval.max_samples": 32, "train.precision": "fp32"}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(64, 16).requires_grad_(False)
        self.middle, self.last = nn.LeakyReLU(0.1), nn.Linear(16, 10)
        self.register_buffer("gain", torch.ones(()), persistent=False)
        self.options = SimpleNamespace(factors=[1.0])

    def forward(self, x):
        hidden = self.middle(self.first(x.flatten(1))) * self.gain * sum(self.options.factors)
        return self.last(hidden)


class Own(Model):
    def build(self, task, encoder=None):
        return Network()


def run(algorithm, workers=1, model=Own):
    settings = SETTINGS | {"model.name": model, "algorithm.name": algorithm, "workers": workers}
    return fedsys.run("quickstart", settings, engine="inprocess")


def behaviour(network):
    """Its answer to one batch, and its gradients."""
    with torch.enable_grad():
        logits = network(torch.linspace(-1, 1, 128).view(2, 1, 8, 8))
        logits.sum().backward()
    gradients = [w.grad if w.grad is None else w.grad.tolist() for w in network.parameters()]
    network.zero_grad()
    return logits.tolist(), gradients, list(network.state_dict())


CHANGES = {
    "attribute": lambda n: setattr(n.middle, "negative_slope", 0.5),
    "layer": lambda n: setattr(n, "middle", nn.Tanh()),
    "hook": lambda n: n.middle.register_forward_hook(lambda *io: 2 * io[2]),
    "gradient hook": lambda n: n.last.bias.register_hook(lambda gradient: 2 * gradient),
    "freezing": lambda n: n.last.bias.requires_grad_(False),
    "frozen weight": lambda n: n.first.weight.data.mul_(2),
    "buffer": lambda n: n.gain.data.mul_(2),
    "object": lambda n: n.options.factors.append(1.0),
    "pruning": lambda n: prune.l1_unstructured(n.last, "weight", 0.5),
    "parametrisation": lambda n: parametrizations.weight_norm(n.last),
}


@pytest.mark.parametrize("change", CHANGES)
def test_each_client_begins_with_the_network_as_it_was_built(change):
    seen = []

    class Meddling(Algorithm):
        def begin(self, local):
            if self.round == 1:
                seen.append(behaviour(local.network))
                if len(seen) == 1 and change not in ("pruning", "parametrisation"):
                    CHANGES[change](local.network)
                    assert behaviour(local.network) != seen[0]

        def finish(self, local):
            if self.round == 1 and len(seen) == 2:
                CHANGES[change](local.network)

    run(Meddling)
    assert seen == [seen[0]] * 3


def test_a_hook_that_draws_gives_the_same_model_on_any_number_of_workers():
    class Noisy(Algorithm):
        def begin(self, local):
            if self.round == 2:  # after the network has been seen to draw nothing
                local.network.middle = nn.Dropout()

        def finish(self, local):
            local.update = local.update + 0.01 * torch.randn_like(local.start)

    assert model_bytes(run(Noisy, workers=1)) == model_bytes(run(Noisy, workers=3))
