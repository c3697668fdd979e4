"""Segmentation, from a folder of masks to a model in use."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from devices import Site
from PIL import Image
from runs import model_bytes, read_metrics
from sklearn.metrics import jaccard_score
from torch import nn

import fedsys
from clients import Training
from fedsys.evaluation.operations import count_operations
from fedsys.experiment.resolution import resolve
from fedsys.models import Model, Task
from fedsys.models.unet import SpikingUNet, UNet
from fedsys.spiking.encoders import Direct
from fedsys.tasks import Segmentation
from fedsys.training.batches import augment

BASE = {"task.name": "segmentation", "data.name": "folder", "data.path": "data", "workers": 1}
BASE |= {"data.image_size": 10, "partition.clients": 4, "rounds": 2}
TWIN = {"model.name": "unet", "model.width": 0.5, "model.depth": 1}
SPIKING = TWIN | {"model.name": "spiking-unet", "model.steps": 2, "encoder.name": "direct"}
LONG = {"train.epochs": 5, "train.batch_size": 4, "train.flip": True, "task.dice": 1}
LONG |= {"partition.clients": 1, "train.lr": 0.05}


def paint(folder, count=24, classes=(1, 2)):
    """A red or a green box, on pictures of 20 x 10."""
    rng = np.random.default_rng(count)
    for name in ("images", "masks"):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        mask = np.zeros((10, 10), np.uint8)
        top, left = rng.integers(1, 6, 2)
        mask[top : top + 4, left : left + 4] = classes[number % len(classes)]
        mask = mask.repeat(2, 1)
        pixels = 200 * np.eye(3, dtype=np.uint8)[(mask + 2) % 3]
        Image.fromarray(pixels).save(Path(folder, "images", f"{number}.png"))
        Image.fromarray(mask).save(Path(folder, "masks", f"{number}.png"))


def run(settings, **more):
    if not Path("data").exists():
        paint("data")
    return fedsys.run("quickstart", BASE | settings, engine="inprocess", **more).path


@pytest.mark.parametrize("model", [TWIN, SPIKING | {"train.tet": True}], ids=["twin", "spiking"])
def test_it_is_learnt_predicted_and_exported(model, cli):
    folder = run(model | LONG)
    iou = read_metrics(folder)[-1]["iou"]
    assert iou > 0.8 and fedsys.evaluate(folder)["iou"] == pytest.approx(iou)
    assert Image.open(folder / "masks.png").height > 300

    cli("predict", folder, "data/images", "data/images/0.png", "--out", "given")
    true, given = (
        np.stack([Image.open(f"{where}/{number}.png") for number in range(24)])
        for where in ("data/masks", "given")
    )
    assert jaccard_score(true.ravel(), given.ravel(), average="macro") > 0.8
    assert Path("given/0-2.png").exists()

    if model != TWIN:  # which has no other layers
        report = fedsys.export(folder, "model.onnx")
        assert report["agreement"] == 1 and report["iou"] == pytest.approx(iou, abs=0.01)


@pytest.mark.parametrize(
    "more",
    [
        {"strategy.name": "topk", "aggregator.name": "caf", "attack.name": "alie"},
        {"strategy.name": "fttq", "train.rotate": 20},
        {"act.enabled": True, "model.batch_norm": False},
        {"personal.weights": "head"},
    ],
    ids=str,
)
def test_it_resumes_under_any_method(more):
    run(TWIN | more | {"rounds": 1}, out="parts")
    run(TWIN | more, out="parts", resume=True)
    assert model_bytes("parts") == model_bytes(run(TWIN | more))


def test_devices_that_hold_other_classes(tmp_path):
    site = Site(tmp_path)
    for name, classes in zip("abc", [(1,), (2,), (1, 2)], strict=True):
        paint(tmp_path / name / "data", 12, classes)
        home = {"data-path": str(tmp_path / name / "data"), "state-path": str(tmp_path / name)}
        site.configs[len(site.configs) + 2] = {"client-name": name} | home
    base = "task.name=segmentation data.name=folder data.classes=[sky,red,green] model.name=unet"
    small = "model.depth=1 model.width=0.5 model.batch_norm=false data.image_size=10"
    last = site.run(f"{small} rounds=5 eval.every=5 train.batch_size=2 train.lr=0.05", base=base)[
        -1
    ]
    assert min(last["iou/1"], last["iou/2"]) > 0.5


@pytest.mark.parametrize(
    ("settings", "remedy"), [({}, "spiking-unet"), ({"model.name": "cnn"}, "model.name=unet")]
)
def test_a_classifier_is_refused(settings, remedy):
    with pytest.raises(fedsys.InputError, match=remedy):
        run(settings)


def test_a_unet_does_not_classify():
    with pytest.raises(fedsys.InputError, match=r"model\.name=cnn"):
        fedsys.run("quickstart", TWIN, engine="inprocess")


class Borrowed(Model):
    def build(self, task, encoder=None):
        from torchvision.models._utils import IntermediateLayerGetter
        from torchvision.models.segmentation.fcn import FCN, FCNHead

        backbone = IntermediateLayerGetter(nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1)), {"0": "out"})
        return FCN(backbone, FCNHead(16, task.classes))


def test_a_network_of_torchvisions(cli):
    (metrics,) = read_metrics(run({"model.name": Borrowed, "rounds": 1, "partition.clients": 1}))
    assert metrics["rejected"] == 0 and 0 <= metrics["iou"] <= 1
    assert "% class 2" in "".join(cli("data", "data", "task.name=segmentation")[1:])


@pytest.mark.parametrize("side", [5, 8])
@pytest.mark.parametrize(
    "model", [UNet(width=0.25), SpikingUNet(width=0.25, steps=3)], ids=["twin", "spiking"]
)
def test_operations_equal_a_count_by_patches(model, side):
    network = model.model_copy(update={"batch_norm": False}).build(Task(3, side, 2), Direct())
    counts = []

    def note(layer, inputs):
        active = (inputs[0] != 0).float()
        if isinstance(layer, nn.Conv2d):
            active = F.unfold(active, 3, padding=1, stride=layer.stride)
        counts.append(float(active.sum()) * len(layer.weight) / 2)

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_pre_hook(note)
    images = torch.rand(2, 3, side, side)
    found = count_operations(network, images)
    multiplied = sum(counts[: 1 if model.kind == "spiking" else None])
    assert found.multiply_accumulates == multiplied and len(counts) == 9 and counts[-1]
    assert found.accumulates == sum(counts) - multiplied
    neurons = sum(2 * 4 * 2**level * (-(-side // 2**level)) ** 2 for level in range(4))
    assert found.neuron_updates == 3 * neurons * (model.kind == "spiking")
    assert network(images).shape == (2, 2, side, side)


def test_void_pixels_count_for_nothing():
    outputs, masks = torch.randn(4, 3, 6, 6), torch.randint(3, (4, 6, 6), dtype=torch.uint8)
    padded = F.pad(outputs, (0, 2), value=5), F.pad(masks, (0, 2), value=255)
    task = Segmentation(dice=1)
    assert task.judge(*padded) == pytest.approx(task.judge(outputs, masks))
    assert Segmentation().compute_loss(*padded) == pytest.approx(
        F.cross_entropy(outputs, masks.long())
    )
    perfect = 99 * F.one_hot(masks.long()).movedim(-1, 1).float()
    assert task.loss(perfect, masks).max() < 1e-6
    assert task.loss(outputs, torch.full_like(masks, 255)).eq(0).all()


def test_a_mask_moves_with_its_picture():
    masks = torch.zeros(20, 32, 32, dtype=torch.uint8)
    masks[:, 4:14, 6:20] = 255
    training = Training(flip=True, rotate=40, zoom=0.3, shift=0.2)
    images, moved = augment(masks[:, None] / 255, masks.clone(), training, torch.Generator(), True)
    assert moved.unique().tolist() == [0, 255] and (moved != masks).float().mean() > 0.1
    assert ((images[:, 0] > 0.5) == (moved > 0)).float().mean() > 0.995


def test_the_videos_of_fire_masks(real_data):
    path = real_data("fire/fire-localized-96.zip")
    data = resolve("fire-masks", {"data.path": path}).load_data()
    assert (len(data.train), len(data.test), len(set(data.train.owners))) == (223, 75, 15)
    everything = np.concatenate([data.train.labels, data.test.labels])
    assert everything.mean() == pytest.approx(0.067, abs=0.001)  # as its index has it
