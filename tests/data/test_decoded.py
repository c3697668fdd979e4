"""The cache of decoded pictures."""

import pickle
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from trees import load, write_tree

from fedsys.data.readers import pictures
from fedsys.data.readers.cache import find_cache_folder


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that get decoded."""
    names, open_picture = [], pictures.open_picture

    def spy(file, formats):
        names.append(file.name)
        return open_picture(file, formats)

    monkeypatch.setattr(pictures, "open_picture", spy)
    return names


def greens(images):
    return images.pixels[:, 0, 0, 1].tolist()


def repaint(name, green):
    Image.new("RGB", (5 + green, 5), (0, green, 0)).save(name)


def test_only_a_changed_or_new_file_is_decoded_again(opened):
    load(write_tree(["a", "b"]))
    opened.clear()
    assert (greens(load().train), opened) == ([0, 1, 2] * 2, [])
    repaint("data/a/1.png", 77)
    repaint("data/b/3.png", 88)
    assert greens(load().train) == [0, 77, 2, 0, 1, 2, 88]
    assert opened == ["a/1.png", "b/3.png"]


def test_a_running_process_keeps_its_pictures_while_the_cache_is_renewed_and_compacted():
    running = load(write_tree(["a", "b"], count=1)).train
    for green in range(10, 20):
        repaint("data/a/0.png", green)
        assert greens(load().train) == [green, 0]
    assert greens(running) == [0, 0]
    size = sum(path.stat().st_size for path in find_cache_folder("decoded").glob("*/*.rows"))
    assert size <= 5 * running.pixels[0].nbytes


@pytest.mark.parametrize("pattern", ["*/*.rows", "*/index.npz"])
def test_a_cache_that_was_cut_short_is_made_again(pattern):
    load(write_tree(["a", "b"]))
    (path,) = find_cache_folder("decoded").glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    assert greens(load().train) == [0, 1, 2] * 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have folders of their own")
def test_the_cache_is_in_its_usual_folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/scratch")
    assert find_cache_folder("decoded") == Path("/scratch/fedsys/decoded")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert find_cache_folder("decoded") == Path.home() / ".cache/fedsys/decoded"


def test_a_cache_that_cannot_be_written_only_costs_time(monkeypatch):
    Path("home").touch()  # even the superuser cannot make a folder in a file
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("home").absolute()))
    assert greens(load(write_tree(["a", "b"])).train) == [0, 1, 2] * 2


def test_decoding_shows_a_bar_and_an_interrupted_one_is_not_lost(opened, monkeypatch, capsys):
    write_tree(["a", "b"], count=30)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        spy = pictures.open_picture

        def interrupted(file, formats):
            if file.folder == "b":
                raise KeyboardInterrupt
            return spy(file, formats)

        patch.setattr(pictures, "open_picture", interrupted)
        load()
    assert greens(load().train) == greens(load().train[30:]) * 2
    assert len(opened) == 60
    assert "30/30" in capsys.readouterr().err


def test_the_pictures_stay_out_of_memory_until_a_batch_is_taken():
    load(write_tree(["a", "b"], count=50), image_size=300)
    tracemalloc.start()
    dataset = load(unsplit="split", image_size=300, validation=0.2)
    dataset.fingerprint()
    dataset.train[np.arange(40)][:4].tensors()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * 300 * 300 * 3 / 2


def test_mapped_images_serve_as_any_others():
    images = load(write_tree(["a", "b"])).train
    assert greens(pickle.loads(pickle.dumps(images[1:3]))) == [1, 2]
    assert greens(replace(images, pixels=images.pixels + 1)) == [1, 2, 3] * 2
    images.pixels[0] = 9
    assert greens(images[:2]) == [9, 1]
