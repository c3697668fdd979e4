from pathlib import Path

import numpy as np
import pytest
from devices import paint
from trees import load, reading, write_tree

import fedsys
from fedsys.data.names import find_alarm

FOLDERS = "data.name=folder data.path=data data.image_size=8 model.name=cnn model.width=0.25"
FOLDERS += " rounds=2 partition.clients=2 workers=1 data.validation=0.3 train.batch_size=4"
PAIRS = ["no_fire fire", "NoFire Fire", "non_fire_images fire_images", "forest wildfire", "0 1"]
PAIRS += ["ok not_ok", "normal abnormal", "ok_front def_front", "NORMAL PNEUMONIA", "neg Positive"]


@pytest.mark.parametrize("pair", PAIRS)
def test_the_alarm_is_known_by_its_name_in_either_order(pair):
    assert (find_alarm(pair.split()), find_alarm(pair.split()[::-1])) == (1, 0)


@pytest.mark.parametrize(
    "names", ["cat dog", "helmet no_helmet", "fire smoke", "1 2", "calm fire sun"]
)
def test_names_that_do_not_tell_make_no_alarm(names):
    assert find_alarm(names.split()) is None


def test_the_alarm_comes_second_but_a_stored_run_keeps_its_order():
    write_tree(["fire", "no_fire"])
    new, stored = load(), load(reader_version=2)
    assert (new.classes, stored.classes) == (("no_fire", "fire"), ("fire", "no_fire"))
    assert reading(new, ["fire", "no_fire"]) == {"fire": "train fire", "no_fire": "train no_fire"}


def test_a_run_raises_its_alarm_for_fire_and_is_scored_again_on_the_same_samples():
    Path("data").mkdir()
    labels = np.array(["fire"] * 30 + ["no_fire"] * 70)
    pixels = np.random.default_rng(0).integers(99, size=(100, 8, 8, 3), dtype=np.uint8)
    pixels[:30, ..., 0] += 20
    np.savez("data/all.npz", x=pixels, y=labels)
    run = fedsys.run("quickstart", f"{FOLDERS} eval.false_alarms=0.5", engine="inprocess")
    quiet, fires = run.metrics["confusion"]
    assert (sum(quiet), sum(fires), run.metrics["recall"]) == (14, 6, fires[1] / 6)
    again = fedsys.evaluate(run)
    assert [again[name] - run.metrics[name] for name in ("loss", "alarm_recall")] == [0, 0]


@pytest.mark.parametrize(
    ("folders", "setting", "remedy"),
    [
        (["fire", "no_fire"], "data.classes=[fire,no_fire]", r"data\.classes=\[no_fire,fire\]"),
        (["cat", "dog"], "eval.false_alarms=0.1", "could be cat or dog"),
    ],
)
def test_an_alarm_that_is_in_doubt_is_asked_for(folders, setting, remedy):
    write_tree(folders, count=10)
    with pytest.raises(fedsys.InputError, match=remedy):
        fedsys.run("quickstart", f"{FOLDERS} {setting}", engine="inprocess")


@pytest.mark.parametrize("listed", [False, True])
def test_only_a_known_alarm_gets_a_threshold(listed):
    paint(Path("data"), 20, {"cat": (200, 0, 0), "dog": (0, 200, 0)})
    settings = FOLDERS + " data.classes=[dog,cat]" * listed
    run = fedsys.run("quickstart", settings, engine="inprocess")
    assert ("alarm_threshold" in run.metrics) == listed
