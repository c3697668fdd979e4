"""What a plug-in can reach, and several algorithms in one run."""

import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from runs import TINY_CNN, model_bytes, read_metrics
from torch.testing import assert_close
from trees import write_tree

import fedsys
from fedsys.experiment.resolution import resolve
from fedsys.parts.context import BUILT_IN
from fedsys.runs import memory
from fedsys.training import Algorithm


def run(overrides, **options):
    return fedsys.run("quickstart", TINY_CNN | overrides, engine="inprocess", **options)


class Numbered(Algorithm):
    def extras(self, size):
        return {"number": ()}

    def gradient(self, local, gradient):
        self.log("step", local.steps)
        return gradient

    def finish(self, local):
        local.send("number", torch.tensor(self.client))
        self.log("client", self.client)

    def collect(self, federation, updates):
        self.log("agree", all(update.extras["number"] == update.client for update in updates))
        self.log("step", 100)
        self.log("undefined", torch.tensor(torch.nan))


def test_a_client_knows_its_number_and_both_halves_log():
    result = run({"algorithm.name": Numbered, "train.batch_size": 8})
    logged = {
        name: result.metrics[name] for name in ("client", "step/clients", "agree", "undefined")
    }
    assert logged == {"client": 1.5, "step/clients": 1, "agree": 1, "undefined": None}
    assert [row["client"] for row in fedsys.table(result)] == [1.5, 1.5]


def test_no_built_in_metric_can_be_logged():
    class Boasting(Algorithm):
        def finish(self, local):
            self.log("accuracy", 1)

    with pytest.raises(fedsys.RunError, match="'accuracy' is a built-in metric"):
        run({"algorithm.name": Boasting})
    usual = {"rounds": 1, "partition.clients": 8, "data.validation": 0.1}
    attacked = {"model.name": "spiking-cnn", "strategy.name": "topk", "aggregator.name": "krum"}
    alarm = {"model.name": "semantic", "data.image_size": 16, "data.validation": 0.3}
    write_tree(["ann/no_fire", "ann/fire", "bo/no_fire", "bo/fire"], count=12)
    alarm |= {"data.name": "folder", "data.path": "data", "partition.kind": "natural"}
    alarm |= {"strategy.name": "fttq", "eval.links": ["semantic"], "eval.false_alarms": 1}
    for settings in (attacked | {"attack.name": "backdoor"}, alarm):
        assert {name.split("/")[0] for name in run(usual | settings).metrics} <= BUILT_IN


class Looking(Algorithm):
    def collect(self, federation, updates):
        images, labels = self.validation.tensors()
        self.log("loss_before", F.cross_entropy(self.network(images), labels))
        self.network.register_forward_hook(lambda *_: None)
        for weight in self.network.parameters():
            weight.data.zero_()


def test_the_server_has_a_spare_of_the_global_model_and_the_validation_data():
    settings = {"data.validation": 0.01, "rounds": 3}
    result = run(settings | {"algorithm.name": Looking})
    rows = read_metrics(result)
    before = [row["loss_before"] for row in rows[1:]]
    assert before == pytest.approx([row["validation_loss"] for row in rows[:-1]], abs=1e-5)
    assert model_bytes(result) == model_bytes(run(settings))
    with pytest.raises(fedsys.RunError, match=r"set data\.validation"):
        run({"algorithm.name": Looking})


def test_the_servers_half_can_change_the_step():
    class Halving(Algorithm):
        def adjust(self, federation, aggregate):
            return aggregate / 2

    assert model_bytes(run({"algorithm.name": Halving})) == model_bytes(
        run({"server_optimizer.lr": 0.5})
    )


class Counting(Algorithm):
    def collect(self, federation, updates):
        for update in updates:
            own = self.state_of(update.client)
            own["rounds"] = own.get("rounds", torch.tensor(0)) + 1
            self.log(f"rounds/{update.client}", own["rounds"])


SOME = {"algorithm.name": Counting, "partition.clients": 8, "strategy.fraction": 0.25}


def test_the_server_touches_a_clients_state_only_when_it_takes_part(monkeypatch):
    settings = SOME | {"checkpoint.every": 1, "train.momentum": 0}
    run(settings | {"rounds": 7}, out="run")
    files = {path: path.stat().st_mtime_ns for path in Path("run/checkpoint/by-client").glob("*/*")}
    read, recall = [], memory.Memory.recall
    monkeypatch.setattr(
        memory.Memory, "recall", lambda own, number: read.append(own.folder) or recall(own, number)
    )
    rows = read_metrics(run(settings | {"rounds": 8}, out="run", resume=True))

    drawn = [{key for key in row if key.startswith("rounds/")} for row in rows]
    assert {key: rows[-1][key] for key in drawn[-1]} == {
        key: sum(key in own for own in drawn) for key in drawn[-1]
    }
    assert {f"rounds/{own.name}" for own in read if own.parent.name == "by-client"} == drawn[-1]
    resting = [path for path in files if f"rounds/{path.parent.name}" not in drawn[-1]]
    assert len(resting) > 2
    assert all(path.stat().st_mtime_ns == files[path] for path in resting)


def test_a_lost_file_of_the_servers_is_named():
    run(SOME, out="run")
    shutil.rmtree(lost := next(Path("run/checkpoint/by-client").iterdir()))
    with pytest.raises(fedsys.InputError, match=f"by-client/{lost.name}/.* is missing"):
        run(SOME | {"rounds": 3}, out="run", resume=True)


class Pull(Algorithm):
    """FedProx, through the loss."""

    mu: float = 0.0

    def loss(self, local, images, labels):
        return local.loss(images, labels) + self.mu / 2 * local.update.square().sum()


class Tug(Pull):
    pass


class Smoothed(Algorithm):
    def loss(self, local, images, labels):
        return F.cross_entropy(local.logits(images), labels, label_smoothing=0.2)


def weights_after(overrides):
    return fedsys.load(run(overrides)).state_dict()


def test_losses_nest_and_a_shared_field_goes_by_its_class():
    both = {"algorithm.name": [Smoothed, Pull, Tug], "algorithm.pull_mu": 1, "algorithm.tug_mu": 2}
    alone = {"algorithm.name": "fedprox", "algorithm.mu": 3, "train.label_smoothing": 0.2}
    assert_close(weights_after(both), weights_after(alone), atol=1e-4, rtol=1e-3)
    with pytest.raises(fedsys.InputError, match=r"Set algorithm\.pull_mu or algorithm\.tug_mu"):
        resolve("quickstart", {"algorithm.name": [Pull, Tug], "algorithm.mu": 1})


@pytest.mark.parametrize(
    ("names", "error", "message"),
    [
        ([Pull, Smoothed], fedsys.RunError, "Smoothed does not call local.loss"),
        ([Numbered, type("Again", (Numbered,), {})], fedsys.InputError, "extra named 'number'"),
        (["fedprox", "fedprox"], fedsys.InputError, "each class once"),
        (["fedprox", "scafold"], fedsys.InputError, "Did you mean 'scaffold'"),
        ([], fedsys.InputError, "at least one"),
    ],
)
def test_algorithms_that_do_not_go_together_are_refused(names, error, message):
    with pytest.raises(error, match=message):
        run({"algorithm.name": names})


def test_a_combination_resumes_with_each_members_own_state():
    words = ["algorithm.name=[stateful:Distilling,scaffold,fedprox]", "algorithm.mu=0.5"]
    settings = resolve("quickstart", words).as_config()["algorithm"]
    settings = {"algorithm": settings, "train.momentum": 0, "strategy.fraction": 0.75}
    whole = run(settings | {"rounds": 4})
    run(settings, out="run")
    assert model_bytes(fedsys.run("run", {"rounds": 4}, engine="inprocess", resume=True)) == (
        model_bytes(whole)
    )
    assert not any(row["rejected"] for row in read_metrics(whole))
    assert "stateful:Distilling" in Path("run/parts.json").read_text()


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("adjust", lambda self, _, step: step.mean(), r"adjust returns \(\)"),
        ("adjust", lambda self, _, step: None, "adjust returns NoneType"),
        ("adjust", lambda self, _, step: self.layout.flat.add_(step), "changed the global"),
        ("broadcast", lambda self, *_: {"n": 3}, "'n' as no tensor"),
        ("collect", lambda self, *_: setattr(self, "tau", 2), "assign to tau. Use self.state"),
        ("adjusts", lambda self, _, step: step, "adjusts, and no method that is ever called"),
    ],
)
def test_a_slip_on_the_server_is_named(name, method, message):
    with pytest.raises((fedsys.RunError, fedsys.InputError), match=message):
        run({"algorithm.name": type("Slip", (Algorithm,), {name: method, "__module__": __name__})})
