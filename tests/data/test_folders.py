import shutil
from pathlib import Path

import pytest
from PIL import Image

from fedsys.data import Data
from fedsys.errors import InputError


def write(*names):
    """Pictures whose grey level is their place in `names`."""
    for level, name in enumerate(names):
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 10), (level,) * 3).save(Path("data", name))


def load(path="data"):
    return Data(name="fire", path=Path(path), image_size=8).load(0)


def contents(images):
    return dict(zip(images.pixels[:, 0, 0, 0].tolist(), images.labels.tolist(), strict=True))


def test_the_disaster_datasets_layout_is_fire_against_the_rest():
    folders = ["Fire_Disaster/Urban_Fire", "Fire_Disaster/Wild_Fire", "Water_Disaster"]
    folders += ["Non_Damage/sea", "Land_Disaster/Drought"]
    write(*(f"CDD/{folder}/{number}.png" for folder in folders for number in range(5)))
    Path("data/CDD/Water_Disaster/torn.png").write_bytes(b"\x89PNG")
    dataset = load()
    assert contents(dataset.train) | contents(dataset.test) == {i: i < 10 for i in range(25)}
    assert 0 < len(dataset.test) < 10
    assert len(dataset.skipped) == 1
    assert "torn.png" in dataset.skipped[0]
    assert contents(load(shutil.make_archive("cdd", "zip", "data")).test) == contents(dataset.test)


def test_train_and_test_folders_are_kept_and_an_outer_folder_is_no_class():
    write("fire/Train/fire/a.png", "fire/Train/other/a.png", "fire/Test/other/a.png")
    assert (contents(load().train), contents(load().test)) == ({0: 1, 1: 0}, {2: 0})


INDEX = "path,label,split\nfire/a.png,fire,train\nfire/b.png,fire,test\nno_fire/a.png,no,train\n"


@pytest.mark.parametrize(
    "index",
    [
        INDEX,
        "\ufeff" + INDEX.replace("\n", "\r\n") + ",,\n",
        INDEX.replace(",t", ", T").replace("/", "\\"),
        INDEX.replace(",", ";").replace("test", "val"),
    ],
)
def test_the_index_gives_the_split(index):
    write("fire/a.png", "fire/b.png", "no_fire/a.png", "no_fire/unlisted.png")
    Path("data/index.csv").write_bytes(index.encode())
    dataset = load()
    assert (contents(dataset.train), contents(dataset.test)) == ({0: 1, 2: 0}, {1: 1})
    assert "unlisted.png is not in index.csv" in dataset.skipped[0]


def test_a_listed_picture_that_is_missing_is_named():
    write("fire/a.png", "no_fire/a.png")
    Path("data/index.csv").write_text(INDEX)
    assert "line 3: there is no file 'fire/b.png'" in load().skipped[0]


def test_the_real_photographs_keep_their_split(real_data):
    dataset = load(real_data("fire/fire-96.zip"))
    assert (len(dataset.train), len(dataset.test), dataset.skipped) == (2593, 649, ())
    assert dataset.train.labels.sum() + dataset.test.labels.sum() == 1600


def own(path="data", **settings):
    return Data(name="folder", path=Path(path), image_size=8, **settings).load(0, "train")


def test_class_folders_match_whatever_their_case_or_accents():
    write("TRAIN/Arre\u0302t/a.PNG", "TRAIN/停止/deep/a.Bmp", "Test/arrêt/a.tif", "val/停止/a.ppm")
    for clutter in (".DS_Store", "TRAIN/停止/Thumbs.db", "TRAIN/停止/._a.png", "__MACOSX/x/a.png"):
        Path("data", clutter).parent.mkdir(parents=True, exist_ok=True)
        Path("data", clutter).write_text("not a picture")
    for dataset in (own(), own(shutil.make_archive("mine", "zip", "data"))):
        assert (dataset.classes, dataset.skipped) == (("Arrêt", "停止"), ())
        assert (contents(dataset.train), contents(dataset.test)) == ({0: 0, 1: 1, 3: 1}, {2: 0})


def test_data_classes_number_a_lone_folder_rightly_and_name_what_is_left_out():
    write("dog/puppies/a.png")
    assert contents(own(classes=["cat", "Dog"]).train) == {0: 1}
    write("dog/puppies/a.png", "cat/a.png", "bird/a.png", "loose.png", "dog/moving.gif")
    dataset = own(classes=["cat", "Dog"])
    assert contents(dataset.train) == {0: 1, 1: 0}
    assert all(any(name in r for r in dataset.skipped) for name in ("bird/", "loose", "moving"))


@pytest.mark.parametrize(
    "folders",
    [
        ["cat", "dgo"],
        ["cat", "puppy"],
        ["cat", "dog", "dogs"],
        ["cat", "dog", "cat_photos_2"],
        ["train/cat", "train/dog", "test/cat", "test/hound"],
    ],
)
def test_a_folder_that_may_be_a_class_by_another_name_is_refused(folders):
    write(*(f"{folder}/a.png" for folder in folders))
    stranger = folders[-1].split("/")[-1]
    with pytest.raises(InputError, match=rf"has {stranger}, .*data\.ignore"):
        own(classes=["cat", "dog"])
    dataset = own(classes=["cat", "dog"], ignore=stranger)
    assert len(dataset.train) + len(dataset.test) == len(folders) - 1
