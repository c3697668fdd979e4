"""Which model is live on the devices, and the alarm threshold that it comes with."""

import shutil
from itertools import count
from pathlib import Path

import pytest
import torch
from devices import Site, paint, three
from runs import model_bytes

import fedsys
from fedsys.app import switching
from fedsys.app.saved import open_run
from fedsys.data import Data
from fedsys.provision.status import describe_fleet
from fedsys.runs.devices import FleetRecord
from fedsys.runtime.nodes import shelf
from fedsys.runtime.nodes.shelf import FILES, Shelf
from fedsys.tasks import Classification
from fedsys.tasks.alarms import EDGES

GOOD = "rounds=6 eval.every=6 train.batch_size=4 train.lr=0.01 train.epochs=2"
TRIAL = "rounds=1 train.lr=1e-9 data.image_size=8"


def judge(*confusions):
    return Classification().compare(*({"confusion": torch.tensor(c).double()} for c in confusions))


def live_runs(site, names="abc"):
    return [Shelf(site.models(name)).live.rpartition("-")[0] for name in names]


def order(site, devices, model):
    site.signed = {}
    names = {node: config["client-name"] for node, config in site.configs.items()}
    return switching.carry_out(site, names, devices, model, wait=0.1)


@pytest.mark.parametrize("scorer", ["devices", "server"])
def test_a_model_goes_live_only_if_it_is_the_first_or_no_worse(tmp_path, scorer):
    site, where = three(tmp_path), ""
    if scorer == "server":
        paint(tmp_path / "test", 4)
        where = f"data.path={tmp_path / 'test'}"
    poor = site.run(f"{TRIAL} {where}", out="first")[-1]["accuracy"]
    assert live_runs(site) == ["first"] * 3
    good = site.run(f"{GOOD} {where}", out="good")[-1]["accuracy"]
    assert (live_runs(site), good > poor) == (["good"] * 3, True)

    shutil.rmtree(tmp_path / "good")
    site.run(f"{TRIAL} {where} eval.max_samples=2", out="trial")
    assert live_runs(site) == ["good"] * 3
    said = (tmp_path / "trial/run.log").read_text()
    assert f"accuracy is {poor:.1%} against {good:.1%}" in said and "fleet promote" in said
    assert model_bytes(next(site.models("a").glob("trial-*"))) == model_bytes(tmp_path / "trial")
    assert ("query.compare" in {kind for *_, kind in site.sent}) == (scorer == "devices")


def test_the_operator_promotes_and_rolls_back_all_devices_or_named_ones(tmp_path):
    site = three(tmp_path)
    for run in ("one", "two"):  # the same model, which is no worse
        site.run(TRIAL, out=run)
    assert live_runs(site) == ["two"] * 3
    assert order(site, ["b"], None)["failed"] == []
    assert live_runs(site) == ["two", "one", "two"]
    site.run(TRIAL, resume=True, out="two")
    assert live_runs(site) == ["two", "one", "two"]

    site.fault = lambda name, number: "off" if name == "c" else None
    outcome = order(site, [], None)
    assert (outcome["failed"], outcome["lines"]["c"]) == (["b", "c"], "It is offline.")
    assert live_runs(site) == ["one", "one", "two"]
    order(site, [], "")
    assert live_runs(site) == ["two"] * 3
    order(site, ["a"], "one")
    one, two = (Shelf(site.models(name)).live for name in "ab")
    assert describe_fleet(Path(), "abc")[:2] == [f"{one} is live on: a", f"{two} is live on: b, c"]
    assert order(site, ["a"], "../../data")["failed"] == ["a"]
    with pytest.raises(fedsys.InputError, match="Unknown device 'd'"):
        order(site, ["d"], "")


def test_a_model_that_is_sent_again_is_judged_there_and_is_not_the_newest_for_that(tmp_path):
    site = three(tmp_path)
    site.run(TRIAL, out="one")
    site.fault = lambda name, number: "off" if name == "b" else None
    site.run(TRIAL, out="two")
    assert live_runs(site) == ["two", "one", "two"]

    # A device that the run has no room for, and that is slow to say who it is, gets it too.
    site.fault, pull, polls = (lambda name, number: None), site.pull_messages, count()
    site.add("d", 5)
    deliver, slow = site.deliver, set()

    def noting(message):
        id_ = deliver(message)
        slow.update([id_] * (site.sent[-1][1:] == ("d", "query")))
        return id_

    site.deliver = noting
    site.pull_messages = lambda ids: pull([i for i in ids if i not in slow or next(polls) > 4])
    site.run(f"{TRIAL} deploy.timeout=60", resume=True, out="two")
    assert live_runs(site, "abcd") == ["two"] * 4
    site.run(TRIAL, resume=True, out="one")
    assert FleetRecord.load().newest().startswith("two-")


def test_a_rollback_whose_answer_was_lost_can_be_repeated(tmp_path, monkeypatch):
    site = three(tmp_path)
    for run in ("one", "two", "three"):
        site.run(TRIAL, out=run)
    with monkeypatch.context() as patched:
        patched.setattr(site, "pull_messages", lambda ids: [])
        assert order(site, ["a"], None)["failed"] == ["a"]
    for expected in ("two", "one"):
        assert order(site, ["a"], None)["failed"] == []
        assert live_runs(site, "a") == [expected]


def test_one_devices_samples_do_not_decide_for_all(tmp_path):
    site = three(tmp_path)
    site.run(TRIAL, out="one")
    for home in ("b-1", "c-2"):
        shutil.rmtree(tmp_path / home / "data")
    site.run(TRIAL, out="alone")
    assert live_runs(site) == ["one"] * 3
    assert "Only 1 of these devices could score both" in (tmp_path / "alone/run.log").read_text()


def test_a_model_that_cannot_be_compared_stays_off(tmp_path):
    site = Site(tmp_path).add("a", 5).add("b", 5).add("c", 5)
    site.run(TRIAL, out="three")
    for folder in tmp_path.glob("*/data/blue"):
        shutil.rmtree(folder)
    site.run(f"{GOOD} data.classes=[red,green]", out="two")
    assert live_runs(site) == ["three"] * 3
    assert "has other classes" in (tmp_path / "two/run.log").read_text()


@pytest.mark.parametrize(
    ("new", "no_worse"),
    [
        ([[90, 0], [10, 0]], False),  # more accurate, by never raising the alarm
        ([[70, 20], [0, 10]], False),  # the better recall costs too many false alarms
        ([[79, 11], [2, 8]], True),
        ([[80, 10], [1, 9]], True),
    ],
)
def test_neither_accuracy_nor_the_mean_recall_may_fall(new, no_worse):
    assert judge(new, [[79, 11], [2, 8]])[0] == no_worse


def test_quiet_pictures_alone_prove_nothing():
    assert not judge([[9, 0], [0, 0]], [[8, 1], [0, 0]])[0]


def test_a_delivery_that_fails_leaves_the_earlier_model_whole(tmp_path, monkeypatch):
    old, new = (dict.fromkeys(FILES, content) for content in (b"old", b"new"))
    models = Shelf(tmp_path)
    models.promote(models.add("../run", old))

    def full_disk(path):
        if path.name == "model.safetensors":
            raise OSError("No space left on device")

    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(shelf, "sync", full_disk)
        models.add("run", new)
    assert {path.read_bytes() for path in tmp_path.rglob("*.*")} == {b"old"}
    models.promote(models.add("run", new))
    assert {path.read_bytes() for path in (tmp_path / "latest").iterdir()} == {b"new"}
    assert model_bytes(next(tmp_path.glob("___run-*"))) == b"old"


def test_with_no_data_on_the_server_the_devices_scores_set_the_thresholds(tmp_path):
    site = Site(tmp_path)
    for name, each in {"a": 20, "b": 25, "c": 30}.items():
        site.add(name, each, {"no_fire": (100, 100, 100), "fire": (130, 100, 80)})
    base = "data.name=fire data.image_size=16 model.name=semantic model.width=0.25 model.snr_db=0"
    words = "rounds=2 train.epochs=5 train.batch_size=8 data.validation=0.3 eval.false_alarms=0.2"
    last = site.run(f"{words} train.precision=fp32", base=base)[-1]
    classifier, _ = open_run(site.models("a") / "latest")
    assert classifier.threshold == last["alarm_threshold"]

    homes = [Path(config["data-path"]) for config in site.configs.values()]
    own = [Data(name="fire", path=h, image_size=16, validation=0.3).load(0) for h in homes]
    assert last["samples"] == 5 * sum(len(dataset.train) for dataset in own)
    inputs, labels = map(torch.cat, zip(*(d.validation.tensors() for d in own), strict=True))
    with torch.no_grad():
        leads = classifier.model.receive(classifier.model.transmit(inputs)).diff()[:, 0]

    def rates(threshold):
        return [float((leads[labels == label] > threshold).double().mean()) for label in (0, 1)]

    false_alarms, recall = rates(last["noiseless_alarm_threshold"])
    best = max(hit for false, hit in map(rates, EDGES) if false <= 0.2)
    assert false_alarms <= 0.2 and recall == best > 0
