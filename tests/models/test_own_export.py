"""A user's network becomes an ONNX file for any size of batch, or is refused in words."""

import pytest
import torch
import torch.nn.functional as F
from runs import ROOT, TINY
from torch import nn
from torch.testing import assert_close

import fedsys
from fedsys.exporting.onnx_files import WHOLE, build_onnx, load_onnx
from fedsys.models import Model, Task
from fedsys.models.adapter import adapt

TASK = Task(1, 4, 3)


def manuals_mlp():
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    names = {"__name__": __name__, "Model": Model, "nn": nn}
    exec(page[page.index("class MLP") :].partition("```")[0], names)
    return names["MLP"](name="mlp").build(TASK)


class Dense(nn.Module):
    def __init__(self, first, task=TASK):
        super().__init__()
        self.first, self.dense = first, nn.Linear(task.side**2, task.classes)

    def forward(self, x):
        return self.dense(self.first(x))


class Hidden(nn.Module):
    """Its neurons hold their potentials, and snnTorch resets them."""

    def __init__(self):
        import snntorch

        super().__init__()
        neurons = snntorch.Leaky(0.9, threshold=0.2, init_hidden=True)
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(16, 16), neurons, nn.Linear(16, 3))

    def forward(self, x):
        from snntorch import utils

        utils.reset(self.layers)
        return torch.stack([self.layers(x) for _ in range(3)])


@pytest.mark.parametrize(
    ("build", "one_graph", "tolerance"),
    [
        (manuals_mlp, True, 1e-5),
        (lambda: Dense(nn.Flatten()).bfloat16(), True, 2e-2),
        (lambda: Dense(lambda x: torch.stack([one.flatten() for one in x])), False, 1e-5),
        (Hidden, False, 1e-5),
    ],
)
@torch.no_grad()
def test_the_file_gives_the_networks_logits(build, one_graph, tolerance):
    network = adapt(build(), TASK).eval()
    batches = [torch.rand(size, 1, 4, 4) for size in (1, 2, 5)]
    expected = [network(images) for images in batches]
    file = build_onnx(network, TASK, {})[WHOLE]
    assert_close(list(map(load_onnx(file), batches)), expected, atol=tolerance, rtol=0)
    assert (b"Scan" not in file) == one_graph
    assert str(ROOT).encode() not in file


def test_a_max_norm_layer_is_exported():
    class MaxNorm(nn.Linear):
        def forward(self, x):
            self.weight.data = torch.renorm(self.weight.data, p=2, dim=0, maxnorm=0.1)
            return super().forward(x.flatten(1))

    network, images = adapt(MaxNorm(16, 3), TASK).eval(), torch.rand(5, 1, 4, 4)
    assert_close(load_onnx(build_onnx(network, TASK, {})[WHOLE])(images), network(images))


def test_a_branch_on_the_inputs_values_is_refused():
    network = Dense(lambda x: (x if x.mean() > 0.2 else 1 - x).flatten(1))
    with pytest.raises(fedsys.InputError, match="takes a branch"):
        build_onnx(adapt(network, TASK), TASK, {})


def test_a_file_that_disagrees_with_the_run_is_not_written(tmp_path):
    class Dropping(Model):
        def build(self, task, encoder=None):
            return Dense(lambda x: F.dropout(x.flatten(1), 0.8), task)  # also in evaluation

    settings = {key: value for key, value in TINY.items() if key != "model.width"}
    run = fedsys.run("quickstart", settings | {"model.name": Dropping}, engine="inprocess")
    with pytest.raises(fedsys.InputError, match="dropout in evaluation"):
        fedsys.export(run, tmp_path / "model.onnx", {"eval.max_samples": 64})
    assert not (tmp_path / "model.onnx").exists()
