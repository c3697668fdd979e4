"""The real ServerApp and ClientApp, on a grid whose devices fail on cue."""

import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from flwr.app import Context, Error, Message, Metadata, RecordDict
from PIL import Image
from runs import model_bytes, read_metrics

import fedsys
from fedsys.app import client, server
from fedsys.config.resolution import resolve
from fedsys.data import Data
from fedsys.runs.recorder import Recorder
from fedsys.runtime.messages import query_message
from fedsys.runtime.nodes import deployed, discovery, node
from fedsys.runtime.nodes.fleet import run_info

SETTINGS = "data.name=folder data.classes=[red,green,blue] model.name=cnn model.width=0.25"
SETTINGS += " model.stretch=false"
COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


def paint(folder, each, colours=COLOURS):
    rng = np.random.default_rng(each)
    for name in colours:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = rng.integers(50, size=(12, 12, 3)) + COLOURS[name]
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")


class Site:
    """A grid of devices. `fault(name, round)` may say "off", "silent", "late" or "crash"."""

    def __init__(self, folder, fault=lambda name, server_round: None):
        self.folder, self.fault, self.round = folder, fault, 0
        self.configs, self.replies, self.held_back, self.sent = {}, {}, {}, []
        self._ids = count()

    def add(self, name, each, colours=COLOURS, **config):
        home = self.folder / f"{name}-{len(self.configs)}"
        paint(home / "data", each, colours)
        own = {"client-name": name, "data-path": str(home / "data"), "state-path": str(home)}
        self.configs[900 - len(self.configs)] = own | config
        return self

    def get_node_ids(self):
        upcoming = self.round + 1
        return [
            n for n, c in self.configs.items() if self.fault(c["client-name"], upcoming) != "off"
        ]

    def push_messages(self, messages):
        self.replies |= self.held_back  # late replies turn up once the next round has begun
        return [self.deliver(message) for message in messages]

    def deliver(self, message):
        id_, node_id, kind = (
            str(next(self._ids)),
            message.metadata.dst_node_id,
            message.metadata.message_type,
        )
        message.metadata.__dict__["_message_id"] = id_
        config, name = self.configs[node_id], self.configs[node_id]["client-name"]
        self.round = message.content["config"].get("server-round", self.round)
        self.sent.append((self.round, name, kind))
        fault = self.fault(name, self.round) if kind == "train" else None
        if fault == "crash":  # as the SuperLink reports it: in its own name
            about = Metadata(1, "", 1, 1, id_, "", 0, 1, kind)
            self.replies[id_] = Message(error=Error(5, "node unavailable"), metadata=about)
        elif fault != "silent":
            node.workspace_of.cache_clear()  # every message gets a new process
            reply = client.app(message, Context(7, node_id, config, RecordDict(), {}))
            (self.held_back if fault == "late" else self.replies)[id_] = reply
        return id_

    def pull_messages(self, ids):
        return [self.replies.pop(id_) for id_ in ids if id_ in self.replies]

    def run(self, overrides, resume=False, base=SETTINGS):
        words = f"{base} partition.clients=3 deploy.timeout=0.3 {overrides}"
        config = {"preset": "quickstart", "overrides": words, "resume": resume}
        config["out"] = str(self.folder / "run")
        server.app(self, Context(7, 1, {}, RecordDict(), config))
        return read_metrics(self.folder / "run")


@pytest.fixture(autouse=True)
def real_and_quick(monkeypatch):
    monkeypatch.delitem(sys.modules, "flwr.simulation", raising=False)
    monkeypatch.setattr(deployed, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(discovery, "SECONDS_BETWEEN_NOTES", 0.1)


def three(folder, fault=lambda name, server_round: None):
    # With a fifth held out, they train on 11, 24 and 31 images. c has never seen red.
    return Site(folder, fault).add("a", 5).add("b", 10).add("c", 20, ["green", "blue"])


def test_devices_learn_from_their_own_pictures_and_score_the_model_themselves(tmp_path):
    site = three(tmp_path)
    # At the preset's rate so few images give a score that swings with the processor's rounding.
    rows = site.run("rounds=12 eval.every=12 train.batch_size=4 train.lr=0.01")
    assert np.sum(rows[-1]["confusion"], 1).tolist() == [2, 5, 12]
    assert [rows[-1][f"client_accuracy/{client}"] for client in range(3)] == [1] * 3
    assert rows[-1]["accuracy"] == 1
    assert [kind for number, name, kind in site.sent if (number, name) == (2, "a")] == ["train"]
    assert fedsys.load(tmp_path / "run").readout.out_features == 3


def test_a_servers_test_data_is_its_own_and_no_message_names_a_path_on_a_device(
    tmp_path, monkeypatch
):
    site, read, load = three(tmp_path), set(), Data.load
    paint(tmp_path / "at-server", 4)
    deliver = site.deliver

    def watched(message):
        with monkeypatch.context() as on_device:
            on_device.setattr(Data, "load", lambda data, *a: read.add(data.path) or load(data, *a))
            id_ = deliver(message)
        assert not (tmp_path / "run" / "checkpoint" / "clients").exists()
        return id_

    site.deliver = watched
    rows = site.run(f"rounds=2 data.path={tmp_path / 'at-server'}")
    assert read == {Path(config["data-path"]) for config in site.configs.values()}
    assert (rows[-1]["samples"], np.sum(rows[-1]["confusion"])) == (15 + 30 + 40, 12)


@pytest.mark.parametrize(("step", "model"), [((3,), "spiking-mlp"), ((3, 4, 4), "spiking-cnn")])
def test_devices_train_on_samples_in_time_and_each_gets_its_own_score(tmp_path, step, model):
    site, labels = Site(tmp_path), np.arange(30) % 3
    spikes = np.zeros((30, 5, *step), np.uint8)
    spikes[np.arange(30), :, labels] = 1
    for name, shift in {"a": 0, "b": 0, "mislabelled": 1}.items():
        path = tmp_path / f"{name}.npz"
        np.savez(path, x_train=spikes, y_train=labels, x_test=spikes, y_test=(labels + shift) % 3)
        site.add(name, 0, **{"data-path": str(path)})
    spiking = f"data.name=folder data.classes=[x,y,z] model.name={model} model.width=0.25"
    last = site.run("rounds=4 eval.every=4 train.epochs=8 strategy.name=topk", base=spiking)[-1]
    assert [last[f"client_accuracy/{client}"] for client in range(3)] == [1, 1, 0]
    assert last["worst_client_accuracy"] == 0


def test_a_device_downloads_nothing_whatever_the_data_set(tmp_path):
    own = {"client-name": "a", "data-path": str(tmp_path), "state-path": str(tmp_path)}
    question = query_message(5, run_info(resolve("traffic-signs")))
    reply = client.app(question, Context(7, 5, own, RecordDict(), {}))
    assert "holds no training images" in reply.error.reason


@pytest.mark.parametrize("fault", ["silent", "late", "crash", "off"])
def test_a_fault_costs_only_that_devices_reply(tmp_path, fault, capsys):
    rows = three(tmp_path, lambda *at: fault if at == ("b", 2) else None).run("rounds=4")
    assert [row["samples"] for row in rows] == [66, 66 - 24, 66, 66]
    assert [row["rejected"] for row in rows] == [0, fault != "off", 0, 0]
    said = {"off": "b has gone offline", "crash": "client 1's reply"}.get(fault, "s) for b\n")
    assert said in capsys.readouterr().out


def test_a_stale_reply_is_never_applied(tmp_path):
    for fault in ("late", "silent"):
        site = three(
            tmp_path / fault, lambda name, n, f=fault: f if (name, n) == ("b", 2) else None
        )
        site.run("rounds=3 train.momentum=0")
    assert model_bytes(tmp_path / "late" / "run") == model_bytes(tmp_path / "silent" / "run")


def test_a_device_can_join_late_and_act_takes_it_in(tmp_path):
    site = three(tmp_path, lambda name, number: "off" if name == "a" and number < 3 else None)
    rows = site.run("rounds=4 act.enabled=true")
    assert [row["samples"] for row in rows] == [55, 55, 66, 66]
    assert rows[3]["bytes_up"] < 0.85 * rows[3]["bytes_down"]


def test_too_few_replies_leave_the_model_as_it_was(tmp_path):
    rows = three(tmp_path, lambda *at: "crash" if at == ("b", 2) else None).run(
        "rounds=3 deploy.min_replies=3"
    )
    assert rows[0]["loss"] == rows[1]["loss"] != rows[2]["loss"]


def test_only_three_empty_rounds_in_a_row_fail_the_run(tmp_path):
    site = three(tmp_path, lambda name, number: None if number == 3 else "crash")
    with pytest.raises(fedsys.RunError, match="up to round 6"):
        site.run("rounds=9")


def test_the_largest_client_is_asked_first(tmp_path):
    site = three(tmp_path)
    site.run("rounds=1")
    assert [name for _, name, kind in site.sent if kind == "train"] == ["c", "b", "a"]


@pytest.mark.parametrize("strategy", ["topk", "stc", "fedpaq", "fttq"])
def test_every_strategy_works_with_act_through_a_fault(tmp_path, strategy, capsys):
    site = three(tmp_path, lambda *at: "silent" if at == ("a", 2) else None)
    rows = site.run(f"rounds=4 strategy.name={strategy} act.enabled=true")
    assert [row["rejected"] for row in rows] == [0, 1, 0, 0]
    assert rows[-1]["train_loss"] < rows[0]["train_loss"]
    assert ("never falls back" in capsys.readouterr().out) == (strategy == "fttq")
    kept = node.Memory(next(tmp_path.glob("a-0/fedsys/*/*"))).recall(5)
    assert {"momentum", "fisher", "local"} <= set(kept)


@pytest.mark.parametrize(
    "method",
    [
        "algorithm.name=scaffold train.momentum=0 strategy.name=topk act.enabled=true",
        "algorithm.name=fedprox server_optimizer.name=yogi train.optimizer=adamw train.lr=0.003",
    ],
)
def test_the_baselines_work_on_devices_through_a_fault(tmp_path, method):
    rows = three(tmp_path, lambda *at: "late" if at == ("a", 2) else None).run(f"rounds=4 {method}")
    assert [row["rejected"] for row in rows] == [0, 1, 0, 0]
    assert rows[-1]["train_loss"] < rows[0]["train_loss"]


def test_a_metric_of_ones_own_is_refused_where_the_server_has_no_images(tmp_path):
    with pytest.raises(fedsys.InputError, match="needs test data on the server"):
        three(tmp_path).run("metric.name=stateful:Best")


def test_a_misconfigured_device_is_named_and_left_out(tmp_path, capsys):
    site = (
        Site(tmp_path).add("a", 5).add("a", 5).add("b", 5, **{"data-path": str(tmp_path / "gone")})
    )
    assert site.run("rounds=1")[0]["samples"] == 11
    out = capsys.readouterr().out
    assert "another node that is online has that name" in out
    assert "gone: No such file" in out


@pytest.mark.slow
def test_a_device_imports_nothing_that_only_a_server_needs():
    heavy = {"ray", "sklearn", "tensorboard", "matplotlib", "torchvision", "spikingjelly", "numba"}
    heavy |= {"datasets", "flwr_datasets", "pandas"}
    script = f"import sys, fedsys.app.client; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_restarted_server_resumes_with_what_the_devices_knew(tmp_path, monkeypatch):
    settings = "rounds=6 checkpoint.every=2 strategy.name=stc act.enabled=true"
    unbroken, site = (
        Site(tmp_path / name).add("a", 10).add("b", 12).add("c", 15)
        for name in ("unbroken", "broken")
    )
    unbroken.run(settings)
    record = Recorder.record

    def record_and_stop(recorder, metrics, heatmaps):
        record(recorder, metrics, heatmaps)
        if metrics["round"] == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Recorder, "record", record_and_stop)
        site.run(settings)
    assert [row["rejected"] for row in site.run(settings, resume=True)] == [0] * 6
    assert model_bytes(tmp_path / "broken" / "run") == model_bytes(tmp_path / "unbroken" / "run")
