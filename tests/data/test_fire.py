"""No fire is ever read as no_fire."""

import pytest
from trees import complaints, load, reading, write_tree

from fedsys.errors import InputError

FIRES = ["fires", "Fire_Images", "wildfire", "Wild Fires", "1-fire", "Flames", "forest_fire"]
OTHERS = ["nofire", "Non_Fire_Images", "no-wildfire", "not fire", "forest", "sunset", "Normal"]


def fire(folders, root="data", **settings):
    return reading(load(write_tree(folders, root, count=1), name="fire", **settings), folders)


@pytest.mark.parametrize("name", FIRES)
@pytest.mark.parametrize("beside", [[], ["fire"], OTHERS])
def test_a_name_that_says_fire_is_fire(name, beside):
    expected = {each: f"train {'no_' * (each in OTHERS)}fire" for each in [name, *beside]}
    assert fire([name, *beside]) == expected


def test_the_folders_in_a_lone_folder_of_fires_are_fire():
    assert set(fire(["wildfire/north", "wildfire/south"]).values()) == {"train fire"}


def test_a_wrapper_that_speaks_of_fire_is_looked_through():
    folders = {"fire_dataset/fire_images": "train fire", "fire_dataset/woods": "train no_fire"}
    assert fire(folders) == folders


@pytest.mark.parametrize(
    "folders",
    [
        *(
            [name, "forest"]
            for name in ("fire_trucks", "smoke", "frie", "Feuer", "火灾", "1", "yes")
        ),
        ["fire", "burning house", "forest"],
        ["indoor/fire", "outdoor/trees"],
        ["fire/wildfire", "fire/kitchen"],
        ["wildfire/smoke", "wildfire/nosmoke"],
        ["fire_clips/monday", "fire_clips/tuesday"],
    ],
    ids=str,
)
def test_a_name_that_may_mean_fire_is_refused(folders):
    with pytest.raises(InputError, match=r"unclear whether .* is fire.*data\.ignore"):
        fire(folders)


def test_the_name_of_the_path_itself_counts():
    with pytest.raises(InputError, match="unclear whether fires/monday/"):
        fire(["monday", "tuesday"], root="fires")


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_run_keeps_its_labels_and_is_warned(version):
    dataset = load(write_tree(["fire", "wildfire"], count=1), name="fire", reader_version=version)
    assert dataset.train.labels.tolist() == [1, 0]
    assert "wildfire" in complaints(dataset)
