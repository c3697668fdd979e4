import hashlib
import io
import pickle
import threading
import tracemalloc
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from federation import random_images
from PIL import Image

from fedsys.data import Data, Images
from fedsys.data.images import add_salt_and_pepper
from fedsys.data.readers import cards as download
from fedsys.data.readers import sources
from fedsys.data.readers.cards import load_card
from fedsys.errors import InputError
from fedsys.system.files import list_bundled


def signs(path, **settings):
    return Data(name="belgiumts", path=path, **settings).load(seed=0)


def write_split(archive, split):
    """Classes 0 and 7, each with two poles of two views, whose grey level tells them apart."""
    with zipfile.ZipFile(archive, "a") as target:
        for label, pole, view in np.ndindex(2, 2, 2):
            picture = io.BytesIO()
            Image.new("RGB", (40, 30), (100 * label + 10 * pole + view,) * 3).save(picture, "PPM")
            target.writestr(f"{split}/{7 * label:05}/{pole:05}_{view:05}.ppm", picture.getvalue())
        target.writestr(f"{split}/Readme.txt", "text")
        target.writestr(f"__MACOSX/{split}/00000/._00000_00000.ppm", "not a picture")


@pytest.fixture
def zips(tmp_path):
    for split in ("Training", "Testing"):
        write_split(tmp_path / f"BelgiumTSC_{split}.zip", split)
    return tmp_path


def assert_is_the_fixture(dataset):
    for images in (dataset.train, dataset.test):
        assert images.pixels.shape == (8, 28, 28, 3)
        assert list(images.labels) == [0] * 4 + [7] * 4
        assert list(images.pixels[:, 0, 0, 0]) == [0, 1, 10, 11, 100, 101, 110, 111]


def test_zips_one_zip_and_folders_give_the_same_images(zips):
    assert_is_the_fixture(signs(zips))
    for split in ("Training", "Testing"):
        write_split("both.zip", split)
        zipfile.ZipFile(zips / f"BelgiumTSC_{split}.zip").extractall(zips / f"BelgiumTSC_{split}")
    assert_is_the_fixture(signs(Path("both.zip")))
    assert_is_the_fixture(signs(zips))  # now unpacked, with the zips still beside


def test_the_original_files_give_the_pixels_of_the_npz(real_data):
    sample = signs(real_data("belgiumts/belgiumts-sample.zip"))
    whole = signs(real_data("belgiumts/belgiumts-28.npz"))
    assert (len(whole.train), len(whole.test), len(whole.classes)) == (4575, 2520, 62)
    assert (len(sample.train), len(sample.test)) == (55, 28)
    for part, full in [(sample.train, whole.train), (sample.test, whole.test)]:
        assert np.array_equal(part.pixels, full.pixels[np.isin(full.labels, part.labels)])


def test_validation_never_splits_a_track_or_empties_a_class(zips):
    dataset = signs(zips, validation=0.9)
    train, held = (set(zip(i.labels, i.tracks, strict=True)) for i in dataset[:2])
    assert len(train) == len(held) == 2
    assert not train & held
    assert set(dataset.train.labels) == {0, 7}


def test_the_digits_are_those_that_scikit_learn_has():
    from sklearn.datasets import load_digits

    theirs = load_digits()
    pixels = np.round(theirs.images[..., None] * (255 / 16)).astype(np.uint8)
    ours = Data().load(0)
    expected = Images(pixels, theirs.target).split(0.2, "test")
    for found, wanted in zip((ours.train, ours.test), expected, strict=True):
        assert np.array_equal(found.pixels, wanted.pixels)
        assert np.array_equal(found.labels, wanted.labels)


def test_digits_are_split_once_and_for_all():
    one, other = (Data(validation=0.25).load(seed) for seed in (0, 1))
    assert len(one.train) + len(one.validation) + len(one.test) == 1797
    assert len(one.test) == pytest.approx(1797 / 5, abs=3)
    assert np.array_equal(one.test.pixels, other.test.pixels)
    assert np.array_equal(one.validation.pixels, other.validation.pixels)


def test_salt_and_pepper_hits_a_fixed_share_of_whole_pixels():
    images = random_images(50, side=10)
    images.pixels[:] = 128
    noisy = add_salt_and_pepper(images, 0.3, np.random.default_rng(0)).pixels
    assert ((noisy != 128).sum((1, 2)) == 30).all()
    assert (noisy == noisy[..., :1]).all()
    assert (noisy == 255).mean() == pytest.approx(0.15, abs=0.02)
    assert (images.pixels == 128).all()


def test_training_noise_leaves_the_test_images_clean():
    clean, noisy = Data().load(0), Data(train_noise=0.2).load(0)
    assert np.array_equal(clean.test.pixels, noisy.test.pixels)
    assert not np.array_equal(clean.train.pixels, noisy.train.pixels)


def test_cifar_shards_are_joined_in_order(tmp_path):
    shards = {
        name: random_images(3, 32, seed=len(name)) for name in ("train-0", "train-10", "test")
    }
    for name, images in shards.items():
        np.savez(tmp_path / f"cifar-{name}.npz", x=images.pixels, y=images.labels)
    dataset = Data(name="cifar10", path=tmp_path).load(0)
    assert np.array_equal(dataset.train.pixels[3:], shards["train-10"].pixels)
    assert np.array_equal(dataset.test.pixels, shards["test"].pixels)
    (tmp_path / "cifar-test.npz").rename(tmp_path / "other.npz")
    with pytest.raises(InputError, match="train and test shards"):
        Data(name="cifar10", path=tmp_path).load(0)


def test_torchvisions_folder_is_read_only_with_the_right_checksums(tmp_path, monkeypatch):
    from torchvision.datasets import CIFAR10

    images, folder = random_images(3, side=32), tmp_path / "cifar-10-batches-py"
    rows = images.pixels.transpose(0, 3, 1, 2).reshape(3, -1)
    batch = pickle.dumps({"data": rows, "labels": [0, 1, 2], "label_names": ["a", "b", "c"]})
    folder.mkdir()
    for name, _ in [*CIFAR10.train_list, *CIFAR10.test_list, ("batches.meta", "")]:
        (folder / name).write_bytes(batch)
    with pytest.raises(InputError, match="undamaged"):
        Data(name="cifar10", path=tmp_path).load(0)

    checksum = hashlib.md5(batch).hexdigest()
    monkeypatch.setattr(CIFAR10, "train_list", [["data_batch_1", checksum]])
    monkeypatch.setattr(CIFAR10, "test_list", [["test_batch", checksum]])
    monkeypatch.setitem(CIFAR10.meta, "md5", checksum)
    for path in (tmp_path, folder):
        assert np.array_equal(Data(name="cifar10", path=path).load(0).test.pixels, images.pixels)


def test_every_card_has_a_reader():
    assert set(list_bundled("datasets")) == {*sources.SOURCES, "femnist", "table"}
    assert all(load_card(name).credit for name in sources.SOURCES)


X, Y = np.zeros((4, 28, 28, 3), np.uint8), np.arange(4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x_train": X / 255}, "must be uint8"),
        ({"x_train": X.transpose(0, 3, 1, 2)}, "N x H x W x 3"),
        ({"y_train": Y[:3]}, "must be 4 integers"),
        ({"y_test": Y + 60}, "62 classes"),
        ({"y_test": None}, "needs x_test and y_test"),
        ({"x_test": X[..., 0]}, "mixes grey and colour"),
        ({"y_train": Y.astype(object)}, "cannot be read"),
    ],
)
def test_a_wrong_npz_is_refused_with_its_cause(change, cause):
    arrays = {"x_train": X, "y_train": Y, "x_test": X, "y_test": Y} | change
    np.savez("data.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(InputError, match=cause):
        signs(Path("data.npz"))


@pytest.mark.parametrize("name", ["cut.npz", "cut.zip"])
def test_a_file_that_was_cut_short_is_named(zips, name):
    Path(name).write_bytes((zips / "BelgiumTSC_Testing.zip").read_bytes()[:500])
    with pytest.raises(InputError, match=f"{name}.*Fetch it again"):
        signs(Path(name))


def test_a_damaged_picture_and_a_missing_split_are_named(zips):
    with pytest.raises(InputError, match="no testing images"):
        signs(zips / "BelgiumTSC_Training.zip")
    with zipfile.ZipFile(zips / "BelgiumTSC_Testing.zip", "a") as archive:
        archive.writestr("Testing/00003/00009_00000.ppm", b"P6 40 30 255 short")
    with pytest.raises(InputError, match=r"00009_00000\.ppm cannot be read"):
        signs(zips)


@pytest.fixture
def server(zips, monkeypatch):
    """Stands in for the official address."""
    httpd = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=zips))
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    names = [url.rsplit("/", 1)[1] for url in load_card("belgiumts").downloads]
    urls = [f"http://127.0.0.1:{httpd.server_port}/{name}" for name in names]
    local = load_card("belgiumts").model_copy(update={"downloads": dict.fromkeys(urls)})
    monkeypatch.setattr(download, "load_card", lambda name: local)
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield httpd
    stop(httpd)


def stop(httpd):
    httpd.shutdown()
    httpd.server_close()


def test_the_data_is_downloaded_once_with_a_progress_bar(server, capsys):
    assert_is_the_fixture(signs(None))
    assert "100%" in capsys.readouterr().out
    stop(server)
    assert_is_the_fixture(signs(None))


def test_no_network_names_the_remedy(server):
    stop(server)
    with pytest.raises(InputError, match=r"no connection.*save it as .*Training\.zip.*data\.path"):
        signs(None)


def test_a_login_page_is_not_kept_as_the_data(server, zips):
    archive = zips / "BelgiumTSC_Testing.zip"
    whole = archive.read_bytes()
    archive.write_text("<html>Sign in to this network</html>")
    with pytest.raises(InputError, match="not a zip"):
        signs(None)
    archive.write_bytes(whole)
    assert_is_the_fixture(signs(None))


def test_a_view_is_the_same_selection_and_copies_only_what_is_asked_for():
    pixels = np.random.default_rng(0).integers(256, size=(1000, 32, 32, 3), dtype=np.uint8)
    images = Images(pixels, np.arange(1000) % 7, owners=np.arange(1000) % 3)
    share, batch = np.arange(999, 0, -2), np.array([4, 0, 17])
    tracemalloc.start()
    chosen = images.view(share)[batch]
    found = chosen.pixels
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pixels.nbytes / 20
    assert np.array_equal(found, pixels[[991, 999, 965]])
    assert chosen.labels.tolist() == [991 % 7, 999 % 7, 965 % 7]
    assert chosen.owners.tolist() == [991 % 3, 999 % 3, 965 % 3]
