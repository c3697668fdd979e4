"""The real ServerApp and ClientApp, on a grid whose devices fail on cue."""

import re
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from threading import Event, current_thread, main_thread
from threading import enumerate as threads

import numpy as np
import pytest
from devices import Site, paint, three
from flwr.app import Context, RecordDict
from flwr.app.message import array
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects
from runs import model_bytes

import fedsys
from fedsys.app import client, server
from fedsys.data import Data
from fedsys.errors import Diverged
from fedsys.experiment.fleet import run_info
from fedsys.experiment.resolution import resolve
from fedsys.provision.status import describe_fleet, format_status
from fedsys.runs.recorder import Recorder
from fedsys.runtime.joining import JOINED
from fedsys.runtime.messages import ask_nodes
from fedsys.runtime.nodes import node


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
    (question,) = ask_nodes([5], "query", run_info(resolve("traffic-signs")))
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


@pytest.mark.parametrize(("setting", "moves"), [("", False), ("deploy.min_replies=1", True)])
def test_by_default_half_of_those_asked_have_to_reply(tmp_path, setting, moves):
    lost = {("a", 2), ("b", 2), ("a", 3)}
    site = three(tmp_path, lambda *at: "crash" if at in lost else None)
    first, alone, two = (row["loss"] for row in site.run(f"rounds=3 {setting}"))
    assert (alone != first, two != alone) == (moves, True)


def test_no_round_starts_while_most_of_the_runs_devices_are_away(tmp_path, capsys):
    polls = count()

    def fault(name, number):
        return "off" if number == 2 and name != "c" and next(polls) < 100 else None

    assert [row["samples"] for row in three(tmp_path, fault).run("rounds=2")] == [66, 66]
    assert "for 2 nodes to be there (deploy.min_replies). Away: a, b" in capsys.readouterr().out


@pytest.mark.parametrize(("start_with", "samples"), [(0, 11 + 31), (1, 31)])
def test_a_provisioned_run_does_not_start_with_a_few_of_its_devices_unless_told_to(
    tmp_path, monkeypatch, start_with, samples
):
    monkeypatch.setattr(server, "open_roster", lambda _: lambda: {900: "a", 899: "b", 898: "c"})
    back = time.monotonic() + 2

    def fault(name, number):
        return "off" if name == "b" or (name == "a" and time.monotonic() < back) else None

    site = three(tmp_path, fault)
    back += 3600 * start_with
    assert site.run("rounds=1", **{"start-with": start_with})[0]["samples"] == samples


@pytest.mark.parametrize("lost", [3, 9])
def test_validation_scores_that_are_lost_are_asked_for_again(tmp_path, lost):
    site = three(tmp_path)
    deliver, asked = site.deliver, count()

    def losing(message):
        id_ = deliver(message)
        if site.sent[-1][2] == "evaluate" and next(asked) < lost:
            del site.replies[id_]
        return id_

    site.deliver = losing
    if lost == 3:
        assert "validation_loss" in site.run("rounds=1 data.validation=0.3")[-1]
    else:
        with pytest.raises(fedsys.RunError, match="Only 0 device"):
            site.run("rounds=1 data.validation=0.3")


def test_a_device_whose_data_does_not_fit_joins_once_that_is_mended(tmp_path):
    def save(name, channels):
        pixels = np.zeros((10, 8, 8, channels), np.uint8)
        np.savez(tmp_path / f"{name}.npz", x=pixels, y=np.arange(10) % 3)
        return {"data-path": str(tmp_path / f"{name}.npz")}

    def fault(name, number):
        if number == 2:
            save("c", 3)
            time.sleep(0.1)  # it is asked again after deploy.timeout

    site = Site(tmp_path, fault)
    for name, channels in {"a": 3, "b": 3, "c": 1}.items():
        site.add(name, 0, **save(name, channels))
    rows = site.run("rounds=3")
    assert (rows[0]["scored_by"], rows[-1]["scored_by"]) == (2, 3)


@pytest.mark.parametrize("fault", ["crash", "silent"])
def test_three_empty_rounds_in_a_row_fail_the_run_and_are_no_divergence(tmp_path, fault):
    site = three(tmp_path, lambda name, number: None if number == 2 else fault)
    with pytest.raises(fedsys.RunError, match=r"up to round 5.*raise deploy\.timeout") as failed:
        site.run("rounds=9")
    assert not isinstance(failed.value, Diverged) and "train.lr" not in str(failed.value)


def test_a_device_that_keeps_missing_rounds_is_not_waited_for_until_it_answers(tmp_path, capsys):
    site = three(tmp_path, lambda name, number: "silent" if name == "b" and number < 4 else None)
    pull, mended, notes = site.pull_messages, Event(), []

    def pull_messages(ids):
        """The third message hangs until round 6 has begun, which a waiting server never gets to."""
        if current_thread() is not main_thread():
            assert mended.wait(60)
        elif site.round == 6 and not mended.is_set():
            notes.extend(describe_fleet(Path(), ["b"]))
            mended.set()
            for thread in set(threads()) - before:
                thread.join(timeout=1)
        return pull(ids)

    before, site.pull_messages = set(threads()), pull_messages
    rows = site.run("rounds=9 eval.every=9 workers=1")
    assert [row["samples"] for row in rows[:6]] == [66 - 24] * 6
    assert rows[-1]["samples"] == 66
    asked = [number for number, name, kind in site.sent if (name, kind) == ("b", "train")]
    assert asked[:4] == [1, 2, 3, 7]
    assert notes == ["Warning: b has missed 2 rounds in a row. None waits for it until it answers."]
    assert "b answers again" in capsys.readouterr().out
    assert not [note for note in describe_fleet(Path(), ["b"]) if "Warning" in note]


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
    kept = node.Memory(next(tmp_path.glob("a-0/fedsys/[0-9]*/*"))).recall(5)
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


@pytest.mark.parametrize("doubt", ["warning", "unreadable"])
def test_a_device_whose_data_is_in_doubt_sits_out_and_the_operator_hears(
    tmp_path, monkeypatch, doubt
):
    site, load = three(tmp_path), Data.load

    def doubting(data, *args):
        dataset = load(data, *args)
        dataset.remarks.warnings += ["Its reds may be blues."] * ("b-1" in str(data.path))
        return dataset

    if doubt == "warning":
        monkeypatch.setattr(Data, "load", doubting)
    for picture in sorted(tmp_path.glob("b-1/data/*/*"))[::3][: 8 * (doubt == "unreadable")]:
        picture.write_bytes(b"")
    (tmp_path / "c-2/data/blue/secret.png").write_bytes(b"")
    assert site.run("rounds=1 deploy.timeout=3600")[0]["samples"] == 66 - 24
    said = "Its reds may be blues." if doubt == "warning" else "It has skipped 8 of its 30 files"
    for told in ((tmp_path / "run/run.log").read_text(), "\n".join(describe_fleet(Path(), "abc"))):
        assert f"Warning: b cannot take part: Its data is in doubt. {said}" in told
        assert "Warning: c has skipped 1 file(s)" in told
    assert "secret" not in told
    assert model_bytes(site.models("b") / "latest") == model_bytes(tmp_path / "run")


@pytest.mark.parametrize(
    ("data", "folder", "trains"),
    [
        ("fire", "fires", True),
        ("fire", "hot", False),
        ("folder data.classes=[no_fire,fire]", "fires", False),
    ],
)
def test_a_devices_fires_are_never_trained_as_no_fire(tmp_path, data, folder, trains):
    site, red, green = Site(tmp_path), (200, 0, 0), (0, 200, 0)
    for name, fires in {"a": "fire", "b": "fire", "c": folder}.items():
        site.add(name, 10, {fires: red, "no_fire": green})
    base = f"data.name={data} data.image_size=12 model.name=cnn model.width=0.25"
    (row,) = site.run("rounds=1", base=base)
    quiet, fires = np.sum(row["confusion"], 1)
    assert (row["scored_by"], quiet > 0, fires >= row["scored_by"]) == (2 + trains, True, True)
    assert ("Warning: c cannot take part" in (tmp_path / "run/run.log").read_text()) != trains


@pytest.mark.slow
def test_a_device_imports_nothing_that_only_a_server_needs():
    heavy = {"ray", "sklearn", "tensorboard", "matplotlib", "torchvision", "spikingjelly", "numba"}
    heavy |= {"datasets", "flwr_datasets", "pandas"}
    script = f"""
import sys, fedsys.app.cli, fedsys.provision.registry, fedsys.runtime.device.supernode
import fedsys.app.switching, fedsys.provision.signing
assert "torch" not in sys.modules, "only the worker needs it"
import fedsys.app.client, fedsys.app.saved
print(sorted({heavy} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(("timeout", "width", "arrays"), [(5, 0.25, 0), (100_000, 2, 1)])
def test_a_message_lasts_as_long_as_its_round_and_has_few_parts(tmp_path, timeout, width, arrays):
    site, seen = three(tmp_path), []
    deliver = site.deliver

    def watched(message):
        parts = len(message.content), sum(map(len, message.content.array_records.values()))
        seen.append((message.metadata.message_type, message.metadata.ttl - timeout, *parts))
        return deliver(message)

    site.deliver = watched
    assert not site.run(f"rounds=1 deploy.timeout={timeout} model.width={width}")[0]["rejected"]
    with_model = {(kind, 10, 1 + arrays, arrays) for kind in ("train", "evaluate", "query.deliver")}
    assert set(seen) == {("query", 10, 1, 0)} | with_model


def test_a_large_model_travels_in_small_chunks_both_ways(tmp_path, monkeypatch):
    monkeypatch.setattr(array, "FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE", 5 << 20)
    site, sizes = three(tmp_path), []
    deliver = site.deliver

    def watched(message):
        sizes.extend(len(part.deflate()) for part in get_all_nested_objects(message).values())
        id_ = deliver(message)
        parts = get_all_nested_objects(site.replies[id_]).values()
        sizes.extend(len(part.deflate()) for part in parts)
        return id_

    site.deliver = watched
    assert site.run("rounds=1 model.width=2")[0]["bytes_up"] > 3e6
    seconds = 2 * 8 * max(sizes) / 350e3  # two at a time
    assert seconds < 15


@pytest.mark.parametrize(
    ("entry", "garble"),
    [
        ("arrays/arrays", lambda data: data[:-1]),
        ("arrays/arrays", lambda data: 7),
        ("metrics/metrics", lambda data: data[:-3]),
    ],
)
def test_a_garbled_reply_costs_only_itself(tmp_path, entry, garble):
    site = three(tmp_path)
    deliver = site.deliver

    def garbling(message):
        id_ = deliver(message)
        if site.sent[-1][1:] == ("b", "train"):
            record = site.replies[id_].content[JOINED]
            record[entry] = garble(record[entry])
        return id_

    site.deliver = garbling
    assert [(row["samples"], row["rejected"]) for row in site.run("rounds=1")] == [(66 - 24, 1)]


def test_a_reply_that_came_in_time_counts_although_another_upload_has_stalled(tmp_path):
    site = three(tmp_path)
    pull, stalled = site.pull_messages, []

    def stalling(ids):
        if site.round == 1 and not stalled:
            stalled.append(time.sleep(1.1))  # past the deadline, and with nothing to show
            return []
        return pull(ids)

    site.pull_messages = stalling
    assert site.run("rounds=1 deploy.timeout=1")[0]["samples"] == 66


def test_start_with_does_not_wait_for_the_rest(tmp_path, capsys):
    site = three(tmp_path, lambda name, number: "off" if name == "a" and number < 2 else None)
    rows = site.run("rounds=2 deploy.timeout=3600", **{"start-with": 2})
    assert [row["samples"] for row in rows] == [55, 66]
    with pytest.raises(fedsys.InputError, match="start-with cannot be -1"):
        site.run("rounds=2", resume=True, **{"start-with": -1})


def test_every_device_gets_the_final_model_and_one_that_was_away_gets_it_later(
    tmp_path, cli, capsys
):
    site = three(tmp_path, lambda name, number: "off" if name == "b" and number > 2 else None)
    site.run("rounds=3")
    assert "it is not on: b." in capsys.readouterr().out
    latest = {n: tmp_path / f"{n}-{i}/fedsys/models/latest" for i, n in enumerate("abc")}
    assert not latest["b"].exists()
    table = format_status({"a": "online", "b": "offline"}, tmp_path / "run").splitlines()
    assert [re.split(" {2,}", row) for row in table[2:]] == [
        ["a", "online", "0", "answered", "yes"],
        ["b", "offline", "1", "not asked (last in 2)", "no"],
        ["c", "no key of that name", "2", "answered", "yes"],
    ]

    site.fault = lambda name, number: None
    site.run("rounds=3", resume=True)
    assert "The final model is on: a, b, c" in capsys.readouterr().out
    picture = tmp_path / "a-0/data/red/0.png"
    expected = cli("predict", tmp_path / "run", picture)
    for model in latest.values():
        assert model_bytes(model) == model_bytes(tmp_path / "run")
        assert cli("predict", model, picture) == expected
        assert len(list(model.parent.iterdir())) == 2
        assert "client_accuracy" not in (model / "summary.json").read_text()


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
