"""Pretrained backbones. Most are tiny random ones, saved as their libraries save them."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from devices import three
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from runs import model_bytes
from safetensors.torch import load_file
from tiny_backbone import MEAN, STD, WIDTH, save_timm
from torch import nn
from torch.testing import assert_close

import fedsys
from fedsys.models import Frozen, Model, Pretrained, SemanticPretrained, Task, features
from fedsys.models.backbones import Backbone
from fedsys.parts.layout import Sharing
from fedsys.updates.replies import count_bytes

RESNET = "timm/resnet18.a1_in1k"
ONE = {"attack.fraction": 0.4}
SETTINGS = {"data.name": "folder", "data.path": "data.npz", "data.image_size": 8, "rounds": 2}
SETTINGS |= {"model.name": "pretrained", "model.backbone": "tiny", "partition.clients": 3}
SETTINGS |= {"train.optimizer": "adamw", "train.lr": 0.05, "train.precision": "fp32", "workers": 1}


def save_vit():
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    shape = {"hidden_size": WIDTH, "intermediate_size": 8, "num_attention_heads": 2}
    config = ViTConfig(image_size=8, patch_size=4, num_hidden_layers=1, **shape)
    network = ViTForImageClassification(config).eval()
    processor = ViTImageProcessor(size={"height": 8, "width": 8}, image_mean=MEAN, image_std=STD)
    network.save_pretrained("tiny")
    processor.save_pretrained("tiny")
    return network, processor


def edit_config(**changes):
    path = Path("tiny/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture(autouse=True)
def pixels():
    """Red or not, and blue or not."""
    rng = np.random.default_rng(0)
    lit = rng.integers(2, size=(90, 2))
    pixels = rng.integers(50, size=(90, 8, 8, 3)).astype(np.uint8)
    pixels[..., ::2] += (200 * lit[:, None, None]).astype(np.uint8)
    for name, y in {"data": lit[:, 0], "multilabel": lit, "regression": lit @ [1, -1]}.items():
        np.savez(f"{name}.npz", x=pixels, y=y)
    return pixels


def run(settings=(), **options):
    return fedsys.run("quickstart", SETTINGS | dict(settings), engine="inprocess", **options)


def as_input(pixels):
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255


def test_a_frozen_resnet_18_under_a_head_uploads_the_heads_size(pixels):
    files = [try_to_load_from_cache(RESNET, f) for f in ("config.json", "model.safetensors")]
    if not all(files):
        pytest.skip(f"{RESNET} is not in the Hub's cache, and no test may download it")
    result = run({"model.backbone": RESNET, "model.image_size": 16, "rounds": 1})
    head = 4 * (512 + 1) * 2
    assert 3 * head <= result.metrics["bytes_up"] < 3 * head * 1.1
    assert result.metrics["bytes_down"] < 3 * head * 1.1
    saved = load_file(result.path / "model.safetensors")
    for name, weight in load_file(files[1]).items():
        assert name.startswith("fc.") or torch.equal(
            saved[f"backbone.module.network.{name}"], weight
        )


def test_the_features_are_timms_own(pixels):
    theirs = save_timm()
    x = as_input(pixels[:3])
    scaled = (x - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    ours = Pretrained(backbone=str(Path("tiny").resolve())).build(Task(3, 8, 2))
    assert_close(ours.backbone(x), theirs.forward_head(theirs.forward_features(scaled), True))


def test_the_features_are_transformers_own_and_the_run_opens_alone(pixels):
    theirs, processor = save_vit()
    edit_config(attn_implementation="someone/kernel", auto_map={"AutoModel": "code.Model"})
    Path("tiny/code.py").write_text("raise SystemExit")
    result = run()
    shutil.rmtree("tiny")
    inputs = processor([*map(Image.fromarray, pixels[:3])], return_tensors="pt")
    expected = theirs.vit(**inputs).last_hidden_state[:, 0]
    assert_close(fedsys.load(result).backbone(as_input(pixels[:3])), expected)
    assert "full_energy_uj/int" not in result.metrics  # attention's products are not seen


@pytest.mark.parametrize(
    ("task", "headline"), [("multilabel", "mean_average_precision"), ("regression", "r2")]
)
def test_other_tasks_are_learnt_and_evaluated_without_the_backbones_files(task, headline):
    save_timm()
    result = run(
        {"task.name": task, "data.path": f"{task}.npz", "train.epochs": 10, "train.lr": 0.2}
    )
    shutil.rmtree("tiny")
    assert result.metrics[headline] > 0.7
    assert fedsys.evaluate(result)["loss"] == result.metrics["loss"]


def test_adapters_travel_with_the_head_and_the_model_predicts_and_exports(pixels, cli):
    save_timm()
    result = run({"model.rank": 2, "model.image_size": 12, "train.lr": 0.02, "train.epochs": 4})
    shutil.rmtree("tiny")
    trained = {n: w for n, w in fedsys.load(result).named_parameters() if w.requires_grad}
    assert all("lora_" in name or name.startswith("head.") for name in trained)
    assert all(weight.any() for weight in trained.values())
    assert result.metrics["bytes_up"] == 3 * count_bytes(trained)
    Image.fromarray(pixels[pixels[:, 0, 0, 0] > 100][0]).save("red.png")
    assert cli("predict", result.path, "red.png")[1].split("\t")[1] == "1"
    assert fedsys.export(result, "model.onnx")["logit_error"] < 1e-4


ALONE = {"train.together": 1}


def test_each_sample_meets_the_backbone_once_and_no_client_loads_it(monkeypatch):
    save_timm()
    seen, loaded, built = [], [], []
    for owner, name, note in [
        (features, "run_frozen", lambda _, samples: seen.append(len(samples))),
        (Sharing, "load", lambda sharing, *_: loaded.append(bool(sharing.frozen))),
        (Backbone, "__init__", lambda *_: built.append(1)),
    ]:
        usual = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, f=usual, note=note: note(*a) or f(*a))
    run({"eval.every": 2})
    assert sum(size for size in seen if size > 2) == 90  # the rest are trials
    few = len(built)
    del seen[:], loaded[:], built[:]
    run({"partition.clients": 12, "workers": 3, "seed": 1, "eval.every": 2} | ALONE)
    assert max(seen) <= 2 and len(built) == few
    assert (loaded.count(False), loaded.count(True)) == (24, 1)  # the server's, to score it


def test_no_result_depends_on_workers_resuming_or_the_cache(monkeypatch, tmp_path):
    save_timm()
    whole = run({"model.hidden": 4})
    run({"model.hidden": 4, "workers": 3, "rounds": 1}, out="run")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    resumed = run({"model.hidden": 4, "workers": 2}, out="run", resume=True)
    assert model_bytes(resumed) == model_bytes(whole)
    assert resumed.metrics["loss"] == whole.metrics["loss"]


@pytest.mark.parametrize(
    "parts",
    [
        {"algorithm.name": "ditto", "strategy.name": "topk", "attack.name": "label-flip"} | ONE,
        {"personal.weights": "head", "model.hidden": 4, "personal.finetune": 1},
        {"act.enabled": True, "partition.max_samples": 10},
    ],
    ids=["ditto", "personal", "act"],
)
def test_training_on_features_is_training_the_whole_network(parts, monkeypatch):
    save_timm()
    quick = run(parts)
    monkeypatch.setattr("fedsys.experiment.schema.find_frozen", lambda network: None)
    plain = run(parts)
    loss = "personal_loss" if "personal_loss" in plain.metrics else "loss"
    if "act.enabled" not in parts:  # whose budgets follow the work, which is now less
        assert quick.metrics[loss] == pytest.approx(plain.metrics[loss], rel=1e-3)
    assert quick.metrics["rejected"] == 0


@pytest.mark.parametrize("change", [{"train.flip": True}, {"attack.name": "backdoor"} | ONE])
def test_what_changes_pictures_reaches_the_backbone(change):
    save_timm()
    assert run(change).metrics["train_loss"] != run().metrics["train_loss"]


def test_other_weights_get_other_features():
    save_timm()
    first = run({"rounds": 1})
    shutil.rmtree("tiny")
    save_timm()
    second = run({"rounds": 1})
    assert second.metrics["loss"] != first.metrics["loss"]
    # It starts from the first one's backbone, and so must not train on the folder's features.
    continued = run({"rounds": 1, "model.init": str(first.path), "train.lr": 1e-9})
    assert continued.metrics["loss"] == pytest.approx(first.metrics["loss"], rel=1e-4)


def test_real_devices_train_it_and_hold_a_model_that_needs_nothing_else(tmp_path):
    save_timm()
    site = three(tmp_path)
    base = "data.name=folder data.classes=[red,green,blue] data.image_size=8 model.name=pretrained"
    more = f"model.backbone={Path('tiny').resolve()} rounds=2 train.epochs=5 deploy.timeout=60"
    assert site.run(more, base=base)[-1]["accuracy"] > 0.8
    shutil.rmtree("tiny")
    assert fedsys.load(site.models("a") / "latest")(torch.rand(2, 3, 8, 8)).shape == (2, 3)


@pytest.mark.parametrize(
    ("settings", "config", "message"),
    [
        ({"model.image_size": 10}, {}, "multiple of 4"),
        ({"model.image_size": 4}, {}, "data.image_size=4"),
        ({"model.backbone": "/no/such/folder"}, {}, "config.json"),
        ({"model.backbone": "no/such/folder"}, {}, "Check model.backbone"),
        ({}, {"architecture": "hf-hub:someone/model"}, "no architecture"),
    ],
)
def test_mistakes_are_named(settings, config, message):
    save_timm()
    edit_config(**config)
    with pytest.raises(fedsys.InputError, match=message):
        run(settings)


def test_code_text_models_and_missing_weights_are_refused(monkeypatch):
    save_vit()
    for config, message in [
        ({"num_hidden_layers": 2}, "has no weights for"),
        ({"model_type": "bert"}, "only pictures"),
        ({"model_type": "own"}, "never runs a repository's own code"),
    ]:
        edit_config(**config)
        with pytest.raises(fedsys.InputError, match=message):
            run()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(fedsys.InputError, match=r"needs transformers.*\[pretrained\]"):
        run()


class Own(Model):
    scales_first: bool = False

    def build(self, task, encoder=None):
        frozen = Frozen(nn.Sequential(nn.Flatten(), nn.Linear(192, 8)))
        return nn.Sequential(*[nn.Tanh()] * self.scales_first, frozen, nn.Linear(8, task.classes))


def test_a_users_network_may_begin_with_a_frozen_part_and_only_begin():
    own = {key: value for key, value in SETTINGS.items() if key != "model.backbone"}
    own["model.name"] = Own
    assert (
        fedsys.run("quickstart", own | {"train.epochs": 5}, engine="inprocess").metrics["accuracy"]
        > 0.9
    )
    with pytest.raises(fedsys.InputError, match="get them as they are"):
        fedsys.run("quickstart", own | {"model.scales_first": True}, engine="inprocess")


SEMANTIC = {"model.name": "semantic-pretrained", "data.validation": 0.2, "model.snr_db": 0}


def test_a_semantic_model_trains_on_stored_features_and_answers_alike_from_pictures(
    pixels, monkeypatch
):
    save_timm()
    seen, compute = [], Backbone.compute_maps
    monkeypatch.setattr(Backbone, "compute_maps", lambda b, x: seen.append(len(x)) or compute(b, x))
    more = {"data.classes": ["0", "1"], "eval.links": ["semantic", "answer"], "rounds": 3}
    result = run(SEMANTIC | more | {"train.epochs": 3})
    assert sum(size for size in seen if size > 3) == len(pixels)
    assert result.metrics["accuracy"] > 0.9 and result.metrics["noiseless_alarm_threshold"]
    head = (2 * WIDTH + 1) * 8 + 9 * 16 + 17 * 16 + 17 * 2
    assert result.metrics["bytes_up"] == 3 * (4 * head + 8 * 128)  # an array's header has 128

    shutil.rmtree("tiny")
    net, images = fedsys.load(result), as_input(pixels[:5])
    assert_close(features.copy_head(net)(net.backbone(images)), net(images))
    assert_close(net(images[2:3]), net(images)[2:3], atol=1e-4, rtol=1e-4)
    noiseless = net.receive(net.transmit(images))
    assert not torch.allclose(noiseless, net(images), atol=0.01)
    assert_close(net.decide(net.semantics(net.activations(images))), noiseless)


def test_a_transformers_maps_are_its_class_token_and_its_patches_in_their_places(pixels):
    theirs, processor = save_vit()
    ours = SemanticPretrained(backbone=str(Path("tiny").absolute())).build(Task(3, 8, 2))
    inputs = processor(list(pixels[:2]), return_tensors="pt")["pixel_values"]
    tokens, maps = theirs.vit(inputs).last_hidden_state, ours.activations(as_input(pixels[:2]))
    assert maps.shape == (2, 2 * WIDTH, 2, 2)
    assert_close(maps[:, :, 0, 1], torch.cat([tokens[:, 0], tokens[:, 2]], 1), atol=1e-4, rtol=0)
