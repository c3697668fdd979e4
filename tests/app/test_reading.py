"""A run says how it read its data, and keeps to that.

format-1-folders is a run that the first release made of `write_numbered`'s pictures, with its
data.path made relative. It is never written again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import model_bytes, read_metrics
from trees import square, write_numbered, write_tree

import fedsys

SETTINGS = {"data.name": "folder", "data.path": "pictures", "data.image_size": 8, "rounds": 3}
SETTINGS |= {"model.name": "cnn", "model.width": 0.125, "partition.clients": 2, "train.epochs": 8}
AS_TEXT = sorted(map(str, range(12)))


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.fixture
def released():
    write_numbered("pictures")
    np.savez("same.npz", x=[square(label) for label in range(12)], y=np.arange(12))
    return shutil.copytree(Path(__file__).with_name("format-1-folders"), Path("released"))


def test_a_released_run_is_evaluated_on_its_own_split(released):
    then, now = read_metrics(released)[-1], fedsys.evaluate(released)
    assert now["confusion"] == then["confusion"]
    assert now["loss"] == pytest.approx(then["loss"], rel=1e-4)
    assert fedsys.evaluate(released, {"data.reader_version": 2})["confusion"] != then["confusion"]


def test_its_labels_would_be_positions_so_other_data_has_to_say_how_it_is_read(released):
    arrays = {"data.path": "same.npz"}
    with pytest.raises(fedsys.InputError, match=r"positions.*data\.reader_version=3"):
        fedsys.evaluate(released, arrays, whole=True)
    by_position, by_name = (
        fedsys.evaluate(released, arrays | {"data.reader_version": version}, whole=True)["accuracy"]
        for version in (1, 3)
    )
    assert by_position < 0.3 < 0.9 < by_name


def test_a_run_of_the_second_reader_keeps_what_is_now_refused_or_read_otherwise():
    write_tree(["ann", "bo", "cy"], "pictures", count=5)
    rows = (f"{f.relative_to('pictures')},{len(f.parent.name)}" for f in Path().glob("*/*/*.png"))
    Path("pictures/index.csv").write_text("\n".join(["path,label", *rows]))
    settings = SETTINGS | {"data.time_bins": 5, "rounds": 1, "train.epochs": 1}
    older = settings | {"data.reader_version": 2}
    first = fedsys.run("quickstart", older, out="run", engine="inprocess")
    assert fedsys.evaluate("run")["confusion"] == first.metrics["confusion"]
    fedsys.run("quickstart", settings | {"rounds": 2}, out="run", engine="inprocess", resume=True)
    assert summary("run")["classes"] == ["ann", "bo", "cy"]


@pytest.mark.parametrize(
    ("data", "setting"),
    [
        ({}, {"data.layout": "split/class"}),
        ({}, {"data.owner": "writer"}),
        ({}, {"data.white_level": 255}),
        ({"data.name": "folder", "data.path": "data"}, {"data.time_bins": 5}),
        ({"data.name": "folder", "data.path": "data"}, {"data.axes": "NCHW"}),
        ({"data.name": "folder", "data.path": "data"}, {"data.sensor_size": 34}),
        ({"data.name": "folder", "data.path": "data"}, {"data.columns": ["file", "kind"]}),
        ({"data.name": "folder", "data.path": "data"}, {"data.ignore": "masks"}),
        ({"data.name": "folder", "data.path": "same.npz"}, {"data.layout": "class"}),
        ({"data.name": "folder", "data.path": "same.npz"}, {"data.owner": "writer"}),
    ],
    ids=str,
)
def test_a_setting_that_does_not_apply_to_the_data_is_refused(data, setting):
    write_tree(["a", "b"])
    np.savez("same.npz", x=[square(label % 2) for label in range(12)], y=np.arange(12) % 2)
    with pytest.raises(fedsys.InputError, match=f"Nothing reads {next(iter(setting))},"):
        fedsys.run("quickstart", data | setting, engine="inprocess")


def test_evaluate_never_scores_only_the_classes_that_it_knows():
    write_tree(["cat", "dog"], "pictures", count=5)
    run = fedsys.run("quickstart", SETTINGS | {"rounds": 1, "train.epochs": 1}, engine="inprocess")
    other = {"data.path": write_tree(["cat", "dog", "horse"], "other")}
    with pytest.raises(fedsys.InputError, match=r"horse.*data\.ignore"):
        fedsys.evaluate(run, other, whole=True)
    assert (
        np.sum(fedsys.evaluate(run, other | {"data.ignore": "horse"}, whole=True)["confusion"]) == 6
    )
    with pytest.raises(fedsys.InputError, match=r"Nothing reads data\.axes"):
        fedsys.evaluate(run, {"data.axes": "NHW"})


def test_it_resumes_on_its_own_split_from_its_folder_or_its_preset(released):
    data = summary(released)["data"]
    shutil.copytree(released, "other")
    for rounds in (4, 5):  # the second time it has a record, of the old rules
        more = {"rounds": rounds}
        fedsys.run(released, more, engine="inprocess", resume=True)
        fedsys.run("quickstart", SETTINGS | more, out="other", engine="inprocess", resume=True)
    assert (summary(released)["data"], summary(released)["classes"]) == (data, AS_TEXT)
    assert model_bytes("other") == model_bytes(released)


def test_a_released_sweep_keeps_its_split_also_in_the_runs_that_are_left(released, monkeypatch):
    monkeypatch.setattr("fedsys.studies.sweep.stays_in_process", lambda *_: True)
    Path("study.yaml").write_text("extends: quickstart\nseeds: [0, 1]\n")
    shutil.copytree("pictures", "sweep/pictures")
    first = shutil.copytree(released, "sweep/seed=0")
    Path("sweep/sweep.json").write_text('{"format": 1, "study": "study", "runs": []}')
    fedsys.sweep("study.yaml", SETTINGS, out="sweep")
    assert summary(first) == summary(released)
    assert summary("sweep/seed=1")["data"] == summary(released)["data"]


def test_a_new_run_says_and_records_what_it_read(released, capsys):
    Path("pictures/3/torn.png").write_bytes(b"\x89PNG")
    run = fedsys.run(
        "quickstart", SETTINGS | {"train.lr": 0.03, "model.width": 0.5}, engine="inprocess"
    )
    trained, tested = np.sum(summary(run)["class_counts"]), np.sum(run.metrics["confusion"])
    first = f"Read colour pictures of 8 x 8: {trained} training, {tested} test; 1 file(s) skipped."
    assert capsys.readouterr().out.startswith(f"{first}\n12 classes: 0, 1, 2, 3,")
    assert summary(run)["reading"][0] == first
    assert "reader_version: 3" in (run.path / "config.yaml").read_text()
    assert fedsys.evaluate(run, {"data.path": "same.npz"}, whole=True)["accuracy"] > 0.9


def test_a_training_set_of_one_class_is_refused():
    settings = SETTINGS | {"data.name": "fire", "data.path": write_tree(["Forest", "Normal"])}
    with pytest.raises(fedsys.InputError, match=r"class no_fire.*data\.name=folder"):
        fedsys.run("quickstart", settings, engine="inprocess")


def test_predict_scales_a_deep_picture_as_training_did(cli):
    """Only their brightness tells these apart, so a scale for each picture would not do."""
    for name, level in {"bright": 4000, "dim": 250}.items():
        Path("pictures", name).mkdir(parents=True)
        for number in range(12):
            picture = Image.fromarray(np.full((8, 8), level - number, np.uint16))
            picture.save(f"pictures/{name}/{number}.png")
    run = fedsys.run("quickstart", SETTINGS | {"model.stretch": False}, engine="inprocess")
    _, out, _ = cli("predict", run.path, "pictures/bright/0.png", "pictures/dim/0.png")
    assert [line.split("\t")[1] for line in out.splitlines()[-2:]] == ["bright", "dim"]


def test_the_data_command_counts_and_draws_without_training(cli):
    write_tree(["train/cat", "train/$dog$", "test/cat"])
    Path("data/test/cat/torn.png").touch()
    code, out, _ = cli("data", "data", "partition.clients=2", "--out", "sheets/pets.svg")
    assert code == 0
    assert "6 training, 3 test; 1 file(s) skipped" in out
    assert "torn.png" in out
    assert ["3", "3", "cat"] in [line.split() for line in out.splitlines()]
    assert "2 client(s) 3 to 3 samples each" in out
    assert "$dog$" in Path("sheets/pets.svg").read_text("utf-8")
    assert not Path("runs").exists()


def test_the_data_command_shows_a_runs_data_as_that_run_read_it(released, cli):
    code, out, _ = cli("data", released)
    assert (code, Image.open("data.png").format) == (0, "PNG")
    assert f"96 training, 24 test; no file(s) skipped.\n12 classes: {', '.join(AS_TEXT)}" in out
