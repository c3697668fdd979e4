"""Trees as public data sets have them. Each folder is given with what it has to be read as."""

import re
import shutil
from pathlib import Path

import pytest
from trees import complaints, load, reading, write_tree

from fedsys.errors import InputError


def split_in(train, test, classes=("cat", "dog")):
    sides = {train: "train", test: "test"}
    return {top.format(name): f"{side} {name}" for top, side in sides.items() for name in classes}


CLEAR = {
    "plain": split_in("train/{}", "test/{}"),
    "doubled": split_in("train/train/{}", "test/test/{}"),
    "kaggle": split_in("dataset/training_set/{}", "dataset/test_set/{}"),
    "intel": split_in("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
    "gtsrb": split_in("GTSRB/Final_Training/Images/{}", "GTSRB/Final_Test/Images/{}"),
    "camel case": split_in("TrainSet/{}", "ValImages/{}"),
    "with a year": split_in("train2017/{}", "val2017/{}"),
    "two words": split_in("Training and Validation/{}", "Testing/{}"),
    "unpacked apart": split_in("archive-1/train/{}", "archive-2/test/{}"),
    "wrapped unevenly": split_in("train/a/b/{}", "test/{}"),
    "splits inside": split_in("{}/train", "{}/test"),
    "images inside": split_in("train/{}/images", "test/{}/images"),
    "one test class": {"train/cat": "train cat", "train/dog": "train dog", "test/dog": "test dog"},
    "one nested test class": {"train/cat": "train cat", "train/dog": "train dog"}
    | {"test/dog/pups": "test dog", "test/dog/adults": "test dog"},
    "val is trained on": split_in("train/{}", "test/{}") | {"val/cat": "train cat"},
    "padded numbers": {"train/001": "train 001", "train/002": "train 002", "test/2": "test 002"},
    "a train is a class": {"bus": "train bus", "train": "train train", "valley": "train valley"},
    "trains have images": {"bus/images": "train bus", "train/images": "train train"},
    "a train within a split": split_in("train/{}", "test/{}", ("bus", "train")),
    "a test tube is a class": {"beaker": "train beaker", "test_tube": "train test_tube"},
    "classes beside a split": split_in("{}", "test/{}"),
    "subclasses": {"cat/big": "train cat", "cat/small": "train cat", "dog/pups": "train dog"},
    "a wrapper named test": {"my-test/cat": "train cat", "my-test/dog": "train dog"},
    "only a test set": {"test/cat": "test cat", "test/dog": "test dog"},
}
BY_OWNER = {
    "a folder each": {"ann/cat": "train cat ann", "ann/dog": "train dog ann"}
    | {"bo/dog": "train dog bo"},
    "devices": {f"dev{n}/{c}": f"train {c} dev{n}" for n in (1, 2) for c in ("cat", "dog")},
    "a class each": {"site/ann/cat": "train cat ann", "site/bo/dog": "train dog bo"},
    "splits outside": {"train/ann/cat": "train cat ann", "train/bo/cat": "train cat bo"}
    | {"train/bo/dog": "train dog bo", "test/bo/cat": "test cat bo", "test/bo/dog": "test dog bo"},
    "splits inside": {"ann/train/cat": "train cat ann", "ann/train/dog": "train dog ann"}
    | {
        "ann/test/cat": "test cat ann",
        "bo/train/dog": "train dog bo",
        "bo/test/dog": "test dog bo",
    },
    "one test set": {"train/ann/cat": "train cat ann", "train/bo/dog": "train dog bo"}
    | {"test/cat": "test cat", "test/dog": "test dog"},
    "only training": {"ann/train/cat": "train cat ann", "ann/train/dog": "train dog ann"}
    | {"bo/train/dog": "train dog bo"},
    "other owners to test on": {"train/ann/cat": "train cat ann", "train/bo/dog": "train dog bo"}
    | {"test/cy/cat": "test cat cy", "test/di/dog": "test dog di"},
    "wrapped": {"ann/images/cat": "train cat ann", "ann/images/dog": "train dog ann"}
    | {"bo/images/dog": "train dog bo"},
}


@pytest.mark.parametrize("name", CLEAR)
def test_a_clear_layout_is_read_rightly_and_draws_no_warning(name):
    folders = CLEAR[name]
    dataset = load(write_tree(folders))
    assert (reading(dataset, folders), complaints(dataset)) == (folders, "")


@pytest.mark.parametrize("name", CLEAR)
def test_it_is_read_alike_from_a_zip_and_with_the_classes_known(name):
    folders = CLEAR[name]
    classes = load(write_tree(folders)).classes
    dataset = load(shutil.make_archive("data", "zip", ".", "data"), classes=classes)
    assert (reading(dataset, folders), complaints(dataset)) == (folders, "")


@pytest.mark.parametrize("name", BY_OWNER)
@pytest.mark.parametrize("classes", [None, ("cat", "dog")])
def test_owners_are_found_around_the_classes(name, classes):
    folders = BY_OWNER[name]
    dataset = load(write_tree(folders), owner="auto", classes=classes)
    assert (reading(dataset, folders), complaints(dataset)) == (folders, "")


@pytest.mark.parametrize(
    ("train", "flat"),
    [
        ("Final_Training/Images/{}", ["Final_Test/Images"]),
        ("train/{}/images", ["val/images", "test/images"]),
        ("Train/{}", ["Test", "Meta"]),
        ("seg_train/seg_train/{}", ["seg_pred/seg_pred"]),
    ],
)
def test_unlabelled_folders_are_named_and_make_no_class(train, flat):
    folders = {train.format(name): f"train {name}" for name in ("cat", "dog")}
    dataset = load(write_tree([*folders, *flat]))
    assert reading(dataset, [*folders, *flat]) == folders
    assert all(f"{folder}/ is in no class's folder" in complaints(dataset) for folder in flat)


@pytest.mark.parametrize(
    ("folders", "doubt"),
    [
        (split_in("apprentissage/{}", "essai/{}"), "recur inside them (cat, dog)"),
        (split_in("fold1/images/{}", "fold2/images/{}"), "recur inside them (cat, dog"),
        (BY_OWNER["a folder each"], "partition.kind=natural"),
        (BY_OWNER["splits inside"], "partition.kind=natural"),
        (["photos/a", "photos/b", "photos/c", "examples"], "photos/ looks like a data set"),
        (["daisy", "rose", "flowers/daisy", "flowers/rose"], "flowers/ looks like a data set"),
        (["colon/benign", "colon/cancer", "lung/normal", "lung/tumour"], "each holds several"),
        ([*CLEAR["plain"], "holdout/cat", "holdout/dog"], "holdout would be trained on"),
        (["images", "masks"], "images/ is no name of a class"),
        (["skin_part_1", "skin_part_2"], "skin_part_2/ is no name of a class"),
        ([f"{c}/{s}" for c in "ab" for s in ("train", "test", "Holdout")], "Holdout would be"),
        (["cat", "dog", "test_images"], "test_images/ looks like a test set"),
        (["train/cat", "train/dog", "test/cat", "test/dogs"], "training set lacks: dogs"),
    ],
)
def test_a_doubtful_layout_is_refused_but_an_older_run_keeps_it(folders, doubt):
    with pytest.raises(InputError, match=rf"{re.escape(doubt)}.*data\.layout"):
        load(write_tree(folders))
    assert doubt in complaints(load(reader_version=2))


@pytest.mark.parametrize("ignore", ["holdout", ["hold*"], ["holdout/cat", "holdout/dog/"]])
def test_what_is_ignored_is_in_no_split(ignore):
    folders = [*CLEAR["plain"], "holdout/cat", "holdout/dog"]
    dataset = load(write_tree(folders), ignore=ignore)
    assert (reading(dataset, folders), complaints(dataset)) == (CLEAR["plain"], "")


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train", "test1"], "index.csv can label them"),
        (["train/cat", "train/dog", "test/cat", "extra/cat"], "unclear what extra/"),
        (["train/cat", "train/dog", "test/chat", "test/chien"], "lacks: chat, chien"),
    ],
)
def test_a_layout_that_cannot_be_read_is_refused(folders, cause):
    with pytest.raises(InputError, match=cause):
        load(write_tree(folders))


def test_a_spelled_out_layout_settles_a_doubt():
    folders = split_in("folds/a/{}", "folds/b/{}") | {"folds/c/cat": "train cat"}
    write_tree([*folders, "previews"])
    dataset = load(layout="folds/*/class", test_layout="folds/B/class")
    assert (reading(dataset, folders), complaints(dataset)) == (folders, "")
    assert "leaves out 3 file(s), in previews/" in " ".join(dataset.remarks.notes)
    by_class = load(layout="*/class/owner", owner="auto")
    assert (by_class.classes, set(by_class.train.owners)) == (("a", "b", "c"), {"cat", "dog"})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"layout": "split/label"}, "name each level once"),
        ({"layout": "images/class"}, "matches no folder"),
        ({"test_layout": "test/class"}, "needs data.layout"),
    ],
)
def test_a_pattern_that_makes_no_sense_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        load(write_tree(CLEAR["plain"]), **settings)


@pytest.mark.parametrize(
    ("name", "zips"),
    [("plain", ("train", "test")), ("a train is a class", ("bus", "train", "valley"))],
)
def test_a_zips_own_name_gives_its_split_or_its_class(name, zips):
    write_tree(CLEAR[name])
    for top in zips:
        shutil.make_archive(f"zips/{top}", "zip", Path("data", top))
    assert reading(load("zips"), CLEAR[name]) == CLEAR[name]
