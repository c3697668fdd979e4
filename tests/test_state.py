"""Plug-ins on every axis, with state; from modules, scripts and notebooks."""

import json
import shutil
import sys
from functools import cached_property
from pathlib import Path

import pandas
import pytest
import torch
from federation import Federation
from runs import ROOT, TINY, model_bytes, read_metrics
from stateful import EVERY_AXIS, Differences
from torch.testing import assert_close

import fedsys
from attacks import CollusiveAttack, LocalAttack
from fedsys.aggregation import Aggregate, Aggregator
from fedsys.evaluation import Metric
from fedsys.parts.state import select
from fedsys.training import Algorithm
from fedsys.updates import TensorCodec
from strategies import FedAvgSNN

CNN = TINY | {"model.name": "cnn", "train.batch_size": 8}
CELL = """
from fedsys.training import Algorithm

class Scaled(Algorithm):
    def gradient(self, local, gradient):
        return {} * gradient
"""


def run(overrides, **options):
    return fedsys.run("quickstart", CNN | overrides, **{"engine": "inprocess"} | options)


@pytest.mark.parametrize("attack", ["Echo", "Stale"])
def test_a_plugin_on_every_axis_resumes_bit_for_bit(attack):
    settings = EVERY_AXIS | {"attack.name": f"stateful:{attack}", "strategy.fraction": 0.75}
    whole = run(settings | {"rounds": 5, "workers": 1})
    run(settings, out="run")
    resumed = run(settings | {"rounds": 5, "workers": 2}, out="run", resume=True)
    assert model_bytes(resumed) == model_bytes(whole)
    rows = read_metrics(resumed)
    assert not any(row["rejected"] for row in rows)
    assert rows[-1]["sum_of_rounds"] == 15
    assert rows[-1]["best_accuracy"] == pytest.approx(max(row["accuracy"] for row in rows))
    counts = json.loads((whole.path / "summary.json").read_text())["class_counts"]
    assert [label for label, count in enumerate(counts[1]) if count] == [1, 5, 9]


def test_both_ends_of_a_codec_draw_alike_and_keep_in_step(tmp_path):
    strategy = FedAvgSNN(codec=Differences(name="stateful:Differences"))
    federation = Federation(strategy, tmp_path)
    for _ in range(3):
        federation.play()
    for node, client in federation.clients.items():
        theirs = select(f"client/{node}/codec/decoder/update/", strategy.state_dict())
        assert_close(theirs, select("encoder/update/", client.memory.recall(4)), rtol=0, atol=0)
        assert theirs["estimate"].any()


def test_the_examples_learn(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("own_algorithm", "own_codec"):
        path = Path(shutil.copy(ROOT / "examples" / f"{name}.py", "."))
        assert len(path.read_text().splitlines()) < 40
    settings = {"partition.max_samples": 200, "train.momentum": 0, "rounds": 5, "eval.every": 5}
    dense = run(settings | {"algorithm.name": "own_algorithm:FedDyn"}).metrics
    signs = run(settings | {"strategy.name": "own_codec:Signs"}).metrics
    assert min(dense["accuracy"], signs["accuracy"]) > 0.8
    assert signs["bytes_up"] < dense["bytes_up"] / 8


def test_the_manuals_algorithm_with_a_half_on_the_server_learns():
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    names = {"__name__": __name__, "Algorithm": Algorithm, "torch": torch}
    exec(page[page.index("class FedCM") :].partition("```")[0], names)
    settings = {"partition.max_samples": 200, "train.momentum": 0, "rounds": 5, "eval.every": 5}
    assert run(settings | {"algorithm.name": names["FedCM"]}).metrics["accuracy"] > 0.8


def test_a_class_from_a_notebook_runs_sweeps_and_can_be_defined_anew(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "__main__", notebook := type(sys)("__main__"))
    exec(CELL.format(1), vars(notebook))
    plain = model_bytes(run({}))
    assert model_bytes(run({"algorithm.name": notebook.Scaled}, engine="ray", out="first")) == plain
    assert "stays in this process" in capsys.readouterr().out

    exec(CELL.format(0.5), vars(notebook))
    with pytest.raises(fedsys.InputError, match="has been edited"):
        run({"algorithm.name": "__main__:Scaled"}, out="first", resume=True)
    Path("study.yaml").write_text(
        "extends: quickstart\nseeds: [0, 1]\n"
        "grid: {algorithm.name: [plain, '__main__:Scaled'], train.lr: [0.1]}"
    )
    swept = fedsys.sweep("study.yaml", CNN)
    models = [model_bytes(path) for path in sorted(swept.glob("*seed=0"))]
    assert models[0] != models[1] == plain

    rounds, last = (pandas.DataFrame(fedsys.table(swept, last=last)) for last in (False, True))
    assert list(rounds["round"]) == [1, 2] * 4
    assert list(last["train.lr"]) == [0.1] * 4
    means = last.groupby("algorithm.name", sort=False)["accuracy"].mean()
    assert list(means) == pytest.approx(
        list(pandas.read_csv(swept / "results.csv")["accuracy_mean"])
    )

    del notebook.Scaled
    assert fedsys.load("first")
    with pytest.raises(fedsys.InputError, match="has not defined"):
        fedsys.run("first", {"rounds": 3}, resume=True)


def test_a_runs_table_has_its_rounds():
    result = run({"seed": 4})
    table = pandas.DataFrame(fedsys.table(result))
    assert list(table["loss"]) == [row["loss"] for row in read_metrics(result)]
    assert set(table["seed"]) == {4}


def test_a_plugin_may_have_a_field_named_round_and_private_attributes_that_last():
    seen = []

    class Counting(CollusiveAttack):
        round: int = 7
        _calls: int = 0

        def forge(self, benign, malicious, kappa):
            self._calls += 1
            seen.append((self.round, self._calls))
            return benign[0]

    run({"attack.name": Counting})
    assert seen == [(7, 1), (7, 2)]


def test_what_a_rule_notes_on_itself_lasts_for_the_run():
    lengths = []

    class Remembering(Aggregator):
        @cached_property
        def history(self):
            return []

        def combine(self, inputs):
            self.history.append(1)
            lengths.append(len(self.history))
            return Aggregate(inputs.updates[0])

    run({"aggregator.name": Remembering})
    assert lengths == [1, 2]


def test_a_clients_state_may_hold_an_infinity_and_a_nan_is_reported(capsys):
    counts = []

    class Counting(Algorithm):
        def begin(self, local):
            self.state["count"] = self.state.get("count", torch.tensor(0)) + 1
            self.state["prior"] = torch.tensor(torch.nan if self.round == 3 else -torch.inf)
            counts.append(int(self.state["count"]))

    run({"algorithm.name": Counting, "partition.clients": 1, "rounds": 4})
    assert counts == [1, 2, 3, 3]
    assert "algorithm/prior has diverged" in capsys.readouterr().out


def test_passes_outside_the_loss_repeat_too_and_an_attack_may_use_autograd():
    class Probing(Algorithm):
        def begin(self, local):
            self.state["loss"] = local.loss(*local.data[:4].tensors())

        def gradient(self, local, gradient):
            return gradient / self.state["loss"]

    class Climbing(LocalAttack):
        def update(self, update, generator):
            return torch.autograd.grad(update.requires_grad_().square().sum(), update)[0] + update

    settings = {"model.name": "ordinary:Ordinary", "model.network": "dropout", "rounds": 3}
    settings |= {"algorithm.name": Probing, "attack.name": Climbing, "data.image_size": 8}
    settings |= {"act.enabled": True, "partition.kind": "unequal", "train.batches": 2}
    one, two = (
        fedsys.run("quickstart", settings | {"workers": workers}, engine="inprocess")
        for workers in (1, 2)
    )
    assert model_bytes(one) == model_bytes(two)


class KeepsANumber(Aggregator):
    def combine(self, inputs):
        self.state["count"] = 1
        return Aggregate(inputs.updates[0])


class Clashing(Metric):
    def measure(self, logits, labels, network, images):
        return {"loss": 0}


class Short(TensorCodec):
    def compress(self, update, layout):
        return {"values": update[:5]}

    def decompress(self, sent, layout):
        return sent["values"]


class Undeclared(Algorithm):
    def finish(self, local):
        local.send("steps", torch.tensor(1))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"aggregator.name": KeepsANumber}, "type int in self.state['count']"),
        ({"metric.name": Clashing}, "'loss', which is built in"),
        ({"strategy.name": Short}, "decompresses it to (5,)"),
        ({"algorithm.name": Undeclared}, "'steps' is unexpected"),
    ],
)
def test_a_plugins_mistake_is_named(overrides, message, capsys):
    with pytest.raises(fedsys.RunError) as raised:
        run(overrides)
    assert message in str(raised.value) + capsys.readouterr().out
