"""Runs whose clients are the data's owners."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import model_bytes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trees import square, write_tree

import fedsys
from fedsys.data import Data

SMALL = {"rounds": 2, "model.name": "cnn", "model.width": 0.25, "data.image_size": 8}
NATURAL = SMALL | {"data.name": "folder", "partition.kind": "natural"}


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.fixture
def writers():
    """Writer 30 has no test sample, 40 no training sample, and 10's test labels are all wrong."""
    arrays = {}
    for split, owners in {"train": [10, 2, 2, 30], "test": [2, 10, 40]}.items():
        labels = np.tile(np.arange(8) % 2, len(owners))
        arrays[f"x_{split}"] = np.stack([square(label) for label in labels])
        arrays[f"client_{split}"] = np.repeat(owners, 8)
        arrays[f"y_{split}"] = labels
    arrays["y_test"][8:16] ^= 1
    np.savez("writers.npz", **arrays)
    return arrays


def test_each_owner_is_a_client_and_is_scored_on_its_own_samples(writers):
    settings = NATURAL | {"data.path": "writers.npz", "train.epochs": 15}
    run = fedsys.run("quickstart", settings, engine="inprocess")
    assert summary(run)["owners"] == ["2", "10", "30"]
    assert summary(run)["class_counts"] == [[8, 8], [4, 4], [4, 4]]
    answers = fedsys.load(run)(torch.tensor(writers["x_test"]).permute(0, 3, 1, 2) / 255).argmax(1)
    assert (answers.numpy() == writers["y_test"]).reshape(3, 8).mean(1).tolist() == [1, 0, 1]
    expected = {"client_accuracy/0": 1, "client_accuracy/1": 0, "worst_client_accuracy": 0}
    for metrics in (run.metrics, fedsys.evaluate(run)):
        assert {name: metrics[name] for name in metrics if "client_acc" in name} == expected

    board = EventAccumulator(str(run.path / "tensorboard")).Reload()
    spread = board.Histograms("client_accuracy")[-1].histogram_value
    assert (spread.min, spread.max, sum(spread.bucket)) == (0, 1, 2)
    assert board.Scalars("worst_client_accuracy")[-1].value == 0


@pytest.mark.slow
def test_the_report_shows_the_spread(writers):
    run = fedsys.run("quickstart", NATURAL | {"data.path": "writers.npz"}, engine="inprocess")
    page = fedsys.report(run).read_text("utf-8")
    assert "Accuracy by client" in page
    assert "Worst client" in page


def test_clients_that_are_not_owners_get_no_scores_of_their_own(writers):
    settings = NATURAL | {"data.path": "writers.npz", "partition.kind": "iid", "data.owner": "auto"}
    metrics = fedsys.run("quickstart", settings, engine="inprocess").metrics
    assert not [name for name in metrics if "client_acc" in name]


def test_a_folder_for_each_owner_needs_no_other_setting_and_resumes():
    write_tree(["ann/cat", "ann/dog", "bo/dog"], count=12)
    settings = NATURAL | {"data.path": "data"}
    whole = fedsys.run("quickstart", settings, engine="inprocess")
    assert (summary(whole)["owners"], summary(whole)["classes"]) == (["ann", "bo"], ["cat", "dog"])
    assert summary(whole)["class_counts"][1][0] == 0
    fedsys.run("quickstart", settings | {"rounds": 1}, out="run", engine="inprocess")
    fedsys.run("quickstart", settings, out="run", engine="inprocess", resume=True)
    assert model_bytes("run") == model_bytes(whole)


def test_data_without_owners_is_refused():
    write_tree(["cat/images", "dog/images"])
    for settings in (NATURAL | {"data.path": "data"}, {"partition.kind": "natural"}):
        with pytest.raises(fedsys.InputError, match="does not say whose"):
            fedsys.run("quickstart", settings, engine="inprocess")


@pytest.mark.slow
def test_the_femnist_preset_asks_a_tenth_of_the_writers(real_data):
    settings = {"data.path": real_data("femnist"), "rounds": 1, "train.batches": 1}
    run = fedsys.run(
        "femnist", settings | {"model.width": 0.125, "model.steps": 1}, engine="inprocess"
    )
    writers = np.load(real_data("femnist/femnist-writers.npz"))["client_train"]
    assert np.sum(summary(run)["class_counts"], 1).tolist() == np.bincount(writers).tolist()
    assert sum(name.startswith("modelled_device_delay/") for name in run.metrics) == 11
    assert sum(name.startswith("client_accuracy/") for name in run.metrics) == 105


def test_owners_who_are_only_tested_on_give_all_their_samples_to_that(writers):
    dataset = Data(name="folder", path="writers.npz", owner="auto", test_owners=["10"]).load(0)
    assert dataset.test.owners.astype(int).tolist() == [10] * 16
    assert dataset.train.owners.astype(int).tolist() == [2] * 16 + [30] * 8
    settings = SMALL | {"data.name": "folder", "data.path": "writers.npz"}
    for owners, message in [([11], "no owner is called '11'"), ([2, 10, 30], "nobody's samples")]:
        with pytest.raises(fedsys.InputError, match=message):
            fedsys.run("quickstart", settings | {"data.test_owners": owners}, engine="inprocess")
