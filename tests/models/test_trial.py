"""A user's network is called as it was written, or is refused in words before round 1."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fedsys
from fedsys.models import Model, Task
from fedsys.models.adapter import adapt, writes_to_itself
from fedsys.models.trial import try_out

TASK = Task(3, 4, 5)


class Custom(nn.Module):
    """A dense layer, and then `then(self, logits)`."""

    def __init__(self, then=lambda self, y: y, classes=TASK.classes, **buffers):
        super().__init__()
        self.dense, self.then = nn.Linear(48, classes), then
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x):
        return self.then(self, self.dense(x.view(len(x), -1)))


class Optional(Custom):
    def forward(self, x, return_features=None, *, generator=None):
        self.given = return_features, generator
        return (super().forward(x), x) if return_features is not None else super().forward(x)


class Required(Custom):
    def forward(self, x, rng):
        return super().forward(x)


class Forgetful(Custom):
    def reset(self):
        self.dense.reset_parameters()


class Extra(Custom):
    def get_extra_state(self):
        return {"version": 1}


def carrying(self, y):
    self.potential = getattr(self, "potential", 0) + y.detach().mean(0)
    return y + self.potential


def growing(self, y):
    self.potential = y.detach()
    return y


def listed():
    hidden = nn.Linear(5, 5)
    return Custom(lambda self, y: hidden(y))


def test_only_an_argument_named_generator_gets_one():
    network, images, generator = adapt(Optional(), TASK), torch.rand(2, 3, 4, 4), torch.Generator()
    network(images, generator)
    assert network.given == (None, generator)
    assert network(images, return_features=True)[1].shape == images.shape


@pytest.mark.parametrize(
    "then",
    [
        lambda self, y: (y, y / 2) if self.training else y,
        lambda self, y: y if self.training else [y, None],
        lambda self, y: {"loss": None, "logits": y},
        lambda self, y: torch.stack([y / 2] * 2),
        lambda self, y: y.squeeze(),
    ],
)
def test_the_logits_are_found_in_either_mode(then):
    network = adapt(Custom(then), TASK)
    try_out(network, TASK)
    for training, size in [(True, 2), (False, 3), (False, 1)]:
        images = torch.rand(size, 3, 4, 4)
        assert_close(network.train(training)(images), network.dense(images.flatten(1)))


def test_a_convolutions_output_can_be_viewed_flat_also_for_grey_pictures():
    task = TASK._replace(channels=1)
    network = nn.Sequential(nn.Conv2d(1, 3, 3, padding=1), Custom())
    assert set(try_out(adapt(network, task), task).values()) == {"shared"}


def test_a_traced_network_is_taken():
    traced = torch.jit.trace(nn.Sequential(nn.Flatten(), nn.Linear(48, 5)), torch.rand(2, 3, 4, 4))
    assert set(try_out(adapt(traced, TASK), TASK).values()) == {"shared"}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Custom(classes=1), "gives 1 logit.* has 5 classes"),
        (lambda: Custom(classes=1000), "gives 1000 logit"),
        (lambda: Custom(lambda self, y: y if self.training else y[:, :4]), "in evaluation"),
        (lambda: Custom(lambda self, y: torch.stack([y, y], 1)), r"returns \(3, 2, 5\)"),
        (lambda: Custom(lambda self, y: y.softmax(1)), "returns probabilities"),
        (lambda: Custom(lambda self, y: y.detach()), "No gradient"),
        (lambda: Custom().requires_grad_(False), "No gradient"),
        (lambda: Custom(lambda self, y: y.view(2, 5)), "3 x 3 x 4 x 4, in line .*test_trial"),
        (lambda: Custom(growing, potential=torch.zeros(0)), "potential changes its shape"),
        (lambda: Custom(carrying), "from one call to the next"),
        (lambda: Custom(graph=torch.eye(3).to_sparse()), "graph is sparse"),
        (listed, "not in the state dict"),
        (Required, "missing 1 required .* a generator if"),
        (Forgetful, r"reset\(\) changes dense.weight"),
        (Extra, "_extra_state is a dict"),
        (nn.Flatten, "has no weights"),
    ],
)
def test_what_would_go_wrong_is_refused(build, message):
    with pytest.raises(fedsys.InputError, match=message):
        try_out(adapt(build(), TASK), TASK)


def test_a_refusal_leaves_no_folder_and_freezing_belongs_in_build():
    class Late(Model):
        def build(self, task, encoder=None):
            return nn.Sequential(nn.Flatten(), nn.Linear(256, 10), nn.Linear(10, 10))

        def initialise(self, network):
            network[1].requires_grad_(False)

    with pytest.raises(fedsys.InputError, match="Do that in build"):
        fedsys.run("quickstart", {"model.name": Late}, out="run", engine="inprocess")
    assert not Path("run").exists()


def test_threads_do_not_share_a_network_that_keeps_values_during_a_pass():
    class Keeping(Custom):
        kept = None

        def forward(self, x):
            self.kept = x
            logits = super().forward(self.kept)
            del self.kept
            return logits

    assert writes_to_itself(adapt(Keeping(), TASK))
    assert not writes_to_itself(adapt(Custom(), TASK))
