"""Torch's and Hugging Face's data sets, and the partitioners of flwr-datasets."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from runs import ROOT
from torch.utils.data import IterableDataset, TensorDataset, random_split
from trees import complaints, load, reading, write_tree

import fedsys
from fedsys.data import Data, Images
from fedsys.data.partitions import FlowerPartition
from fedsys.errors import InputError
from fedsys.experiment.resolution import resolve

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(12, 4, 4, 3), dtype=np.uint8)
FLOATS = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255
LABELS = np.arange(12) % 3
WRITERS = ["ann"] * 4 + ["bo"] * 8


def from_torch(datasets, **settings):
    class Own(Data):
        def torch_datasets(self):
            return datasets

    return Own(name="own:Own", image_size=4, **settings).load(0, "train")


class Stream(IterableDataset):
    def __iter__(self):
        return zip(map(Image.fromarray, PIXELS), LABELS.tolist(), strict=True)


@pytest.mark.parametrize(
    "dataset",
    [TensorDataset(FLOATS, torch.tensor(LABELS)), list(zip(PIXELS, LABELS, strict=True)), Stream()],
    ids=["tensors", "arrays", "a stream of pictures"],
)
def test_a_torch_dataset_gives_its_very_pixels(dataset):
    found = from_torch({"train": dataset, "test": dataset})
    for images in (found.train, found.test):
        assert np.array_equal(images.pixels, PIXELS)
        assert np.array_equal(images.labels, LABELS)
    assert complaints(found) == ""


def test_image_folders_with_other_classes_keep_their_names():
    from torchvision.datasets import ImageFolder

    folders = {f"train/{name}": f"train {name}" for name in ("ant", "bee", "cat")}
    folders |= {f"test/{name}": f"test {name}" for name in ("bee", "cat")}
    root = write_tree(folders)
    found = from_torch({side: ImageFolder(root / side) for side in ("train", "test")})
    assert reading(found, folders) == folders


@pytest.mark.parametrize("shape", [(12, 9, 5), (12, 3, 2, 6, 6)])
def test_a_torch_dataset_may_have_time_and_owners(shape):
    x = torch.randn(shape)
    found = from_torch(list(zip(x, LABELS, WRITERS, strict=True)), owner="auto").train
    assert np.array_equal(found.pixels, x)
    assert found.owners.tolist() == WRITERS


@pytest.mark.slow
def test_torchvisions_class_names_are_kept_and_a_random_transform_is_refused():
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ColorJitter

    write_tree([f"pets/{name}" for name in ("cat", "dog")])
    found = from_torch(ImageFolder("data/pets"))
    assert found.fingerprint() == load().fingerprint()
    Image.fromarray(PIXELS[0]).save("data/pets/cat/0.png")
    jittered = ImageFolder("data/pets", ColorJitter(0.9))
    with pytest.raises(InputError, match="random transform"):
        from_torch(jittered)
    once, again = (from_torch(jittered, reader_version=2) for _ in range(2))
    assert once.fingerprint() == again.fingerprint()


@pytest.mark.slow
def test_a_torch_dataset_may_hold_events_as_tonic_gives_them():
    events = np.rec.fromarrays([[0, 9], [1, 2], [3, 0], [True, False]], names=list("txyp"))
    frames = from_torch([(events, 0), (events, 1)], time_bins=2).train.pixels
    assert np.argwhere(frames[0]).tolist() == [[0, 1, 3, 1], [1, 0, 0, 2]]


def test_a_torch_dataset_may_hold_spikes_of_sound():
    low, high = (np.rec.fromarrays([[0, 9], [0, x], [1, 1]], names=list("txp")) for x in (1, 2))
    found = from_torch([(low, 0), (high, 1)], time_bins=2).train.pixels
    assert found.tolist() == [[[1, 0, 0], [0, 1, 0]], [[1, 0, 0], [0, 0, 1]]]


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (TensorDataset(2 * FLOATS - 1, torch.tensor(LABELS)), "Leave out Normalize"),
        (TensorDataset(FLOATS), r"must be \(sample, label\)"),
        ([(np.ones((5, 2)), 0), (np.ones((6, 2)), 1)], "Give all one shape"),
        ({"training": []}, "keys train and test"),
    ],
)
def test_a_torch_dataset_that_would_be_misread_is_refused(dataset, cause):
    with pytest.raises(InputError, match=cause):
        from_torch(dataset)


@pytest.mark.slow
def test_the_example_reads_torchvisions_files(monkeypatch):
    raw = Path("downloads/FashionMNIST/raw")
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        pictures = struct.pack(">4I", 2051, 12, 4, 4) + PIXELS[..., 0].tobytes()
        (raw / f"{split}-images-idx3-ubyte").write_bytes(pictures)
        labels = struct.pack(">2I", 2049, 12) + bytes(LABELS.tolist())
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(labels)
    monkeypatch.syspath_prepend(ROOT / "examples")
    settings = ["data.name=own_data:Fashion", "data.path=downloads", "data.image_size=4"]
    found = resolve("quickstart", settings).data.load(0)
    assert np.array_equal(found.test.pixels[..., 2], PIXELS[..., 0])
    assert found.classes[:2] == ("T-shirt/top", "Trouser")


def test_every_process_gets_the_same_random_split():
    class Own(Data):
        def torch_datasets(self):
            train, test = random_split(TensorDataset(FLOATS, torch.tensor(LABELS)), [9, 3])
            return {"train": train, "test": test}

    prints = set()
    for seed in range(3):
        torch.manual_seed(seed)
        prints.add(Own(name="own:Own").load(0).fingerprint())
    assert len(prints) == 1


def test_a_users_own_field_keeps_its_meaning_beside_a_setting_of_that_name():
    class Own(Data):
        axes: str = "both"

        def arrays(self):
            return {"x": PIXELS, "y": LABELS}

    assert np.array_equal(Own(name="own:Own", image_size=4).load(0, "train").train.pixels, PIXELS)


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    pytest.importorskip("flwr_datasets")
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return datasets


def table(datasets, labels=LABELS):
    columns = {"img": list(map(Image.fromarray, PIXELS)), "kind": labels, "writer": WRITERS}
    found = datasets.Dataset.from_dict(columns)
    return found.cast_column("kind", datasets.ClassLabel(names=["z", "y", "x"]))


@pytest.mark.slow
def test_a_hugging_face_data_set_on_disk_keeps_its_pixels_names_and_owners(datasets):
    withheld = table(datasets, [-1] * 12)
    splits = {"train": table(datasets), "validation": table(datasets).select([0]), "test": withheld}
    datasets.DatasetDict(splits).save_to_disk("saved")
    found = load("saved", owner="writer")
    assert found.classes == ("z", "y", "x")
    assert np.array_equal(found.train.pixels, PIXELS)
    assert np.array_equal(found.train.labels, LABELS)
    assert found.train.owners.tolist() == WRITERS
    assert (len(found.test), found.skipped) == (1, ("a row of test has no label.",) * 12)
    reordered = load("saved", classes=("x", "y", "z"))
    assert np.array_equal(reordered.train.labels, 2 - LABELS)
    with pytest.raises(InputError, match=r"no column 'user'.*writer"):
        load("saved", owner="user")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["holdout", "extra"])
def test_a_split_of_unclear_use_is_refused_until_it_is_ignored(datasets, name):
    splits = dict.fromkeys(("train", "test", name), table(datasets))
    datasets.DatasetDict(splits).save_to_disk("saved")
    with pytest.raises(InputError, match=rf"split {name} .*data\.ignore"):
        load("saved")
    assert len(load("saved", ignore=name).train) == 12


@pytest.mark.slow
def test_a_row_without_an_owner_is_named(datasets):
    table(datasets).add_column("owner", [*WRITERS[1:], None]).save_to_disk("saved")
    with pytest.raises(InputError, match="no owner in row 11"):
        load("saved", owner="auto")


def test_a_plain_folder_of_pictures_is_read_whole_whatever_their_names():
    write_tree(["cat", "dog"])
    Path("data/cat/0.png").rename("data/cat/on_a_train.png")
    assert load(name="huggingface").fingerprint() == load().fingerprint()


@pytest.mark.slow
def test_a_hugging_face_data_set_is_trained_on_by_its_name(datasets):
    # The library takes a name for a folder, if there is one, before it asks the Hub.
    Path("someone/letters").mkdir(parents=True)
    for split in ("train", "test"):
        table(datasets).to_parquet(f"someone/letters/{split}.parquet")
    settings = {"data.name": "huggingface", "data.repository": "someone/letters"}
    settings |= {"data.owner": "writer", "partition.kind": "natural", "data.image_size": 4}
    run = fedsys.run(
        "quickstart", settings | {"rounds": 1, "model.name": "cnn"}, engine="inprocess"
    )
    own = [run.metrics[f"client_accuracy/{client}"] for client in (0, 1)]
    assert run.metrics["accuracy"] == pytest.approx(np.average(own, weights=[4, 8]))
    with pytest.raises(InputError, match="cannot load someone/else"):
        Data(name="huggingface", repository="someone/else").load(0)


@pytest.mark.slow
def test_a_hugging_face_data_set_may_hold_time_series(datasets):
    series = RNG.normal(size=(12, 9, 5)).astype(np.float32)
    datasets.Dataset.from_dict({"signal": series, "gesture": LABELS}).save_to_disk("saved")
    with pytest.raises(InputError, match=r"data\.columns"):
        load("saved")
    assert np.array_equal(load("saved", columns=("signal", "gesture")).train.pixels, series)


@pytest.mark.slow
def test_flowers_partitioners_share_the_samples(datasets):
    labels = np.repeat(np.arange(6), 20)
    images = Images(np.zeros((120, 4, 4, 1), np.uint8), labels, owners=np.arange(120) % 3)

    def shares(partitioner, *options, seed=0, by="label"):
        partition = FlowerPartition(clients=3, partitioner=partitioner, options=options, by=by)
        found = partition.shares_of(images, seed)
        assert sorted(np.concatenate(found)) == list(range(120))
        return [share.tolist() for share in found]

    assert [len(set(labels[share])) for share in shares("IidPartitioner")] == [6] * 3
    two_each = shares("ShardPartitioner", "num_shards_per_partition=2")
    assert [len(set(labels[share])) for share in two_each] == [2] * 3
    by_owner = shares("NaturalIdPartitioner", by="owner")
    assert [len(set(images.owners[share])) for share in by_owner] == [1] * 3
    once, again, other = (shares("DirichletPartitioner", "alpha=5e-1", seed=s) for s in (0, 0, 1))
    assert once == again != other
    with pytest.raises(InputError, match=r"alpha.*\n.*partition\.options"):
        shares("DirichletPartitioner")
    with pytest.raises(InputError, match="Did you mean 'IidPartitioner'"):
        shares("IidPartitoner")


def test_without_the_extra_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match=r"\.\[datasets\]"):
        Data(name="huggingface", repository="someone/letters").load(0)
    with pytest.raises(InputError, match=r"\.\[datasets\]"):
        FlowerPartition().shares(LABELS, 0)
