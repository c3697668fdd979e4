from pathlib import Path

import pytest
import torch
from federation import random_images
from safetensors.torch import save_file
from torch.testing import assert_close

from clients import Memory, SemanticClient, Training
from fedsys.errors import InputError
from fedsys.models import Semantic, SemanticResNet, Task

TASK = Task(3, 64, 2)


def test_the_two_halves_can_be_called_apart(tmp_path):
    net, data = Semantic(symbols=12, snr_db=300).build(TASK), random_images(3, side=64)
    images, _ = data.tensors()
    symbols = SemanticClient(net, data, Training(), Memory(tmp_path)).transmit(images)
    assert_close(symbols.square().mean(1), torch.ones(3))
    assert symbols.shape == (3, 12)
    assert_close(net.receive(symbols), net(images))


def test_evaluation_crosses_a_noisy_channel_yet_repeats():
    net, images = Semantic(snr_db=0).build(TASK).eval(), torch.rand(3, 3, 64, 64)
    assert_close(net(images)[1:], net(images[1:]))
    assert not torch.allclose(net(images), net.receive(net.transmit(images)), atol=0.01)


def test_the_backbone_takes_resnet_weights_from_a_file():
    from torchvision.models import resnet18
    from torchvision.transforms.functional import normalize

    theirs, seen = resnet18().eval(), []
    save_file(theirs.state_dict(), "resnet.safetensors")
    settings = SemanticResNet(path=Path("resnet.safetensors"))
    net, images = settings.build(TASK).eval(), torch.rand(2, 3, 64, 64)
    settings.initialise(net)
    theirs.layer4.register_forward_hook(lambda _, x, out: seen.append(out))
    theirs(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert_close(net.activations(images), seen[0], atol=1e-4, rtol=1e-4)

    save_file({"other": torch.ones(1)}, "resnet.safetensors")
    with pytest.raises(InputError, match="does not hold ResNet-18"):
        settings.initialise(net)


def test_the_first_stages_come_from_hugging_faces_cache_with_no_network(monkeypatch, tmp_path):
    constants = pytest.importorskip("huggingface_hub.constants")
    from torchvision.models import resnet18

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    cached, theirs = tmp_path / "models--timm--resnet18.a1_in1k", resnet18()
    (cached / "snapshots" / "0a").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("0a")
    save_file(theirs.state_dict(), cached / "snapshots" / "0a" / "model.safetensors")
    settings = SemanticResNet(stages=2, pooling="max+mean")
    settings.initialise(net := settings.build(TASK))
    assert_close(net.backbone[-1].state_dict(), theirs.layer2.state_dict())
    assert net(torch.rand(2, 3, 64, 64)).shape == (2, 2)


def test_only_training_draws_its_snr_from_the_range():
    net = Semantic(width=0.1, symbols=2000, snr_db=30, train_snr_db=(-5, 15)).build(TASK)
    images, net.receive = torch.rand(300, 3, 16, 16), lambda symbols: symbols
    for training, quantiles in [(True, [-5, 5, 15]), (False, [30, 30, 30])]:
        noise = net.train(training)(images) - net.transmit(images)
        snrs = -10 * noise.detach().square().mean(1).log10()
        assert snrs.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx(
            quantiles, abs=1.5
        )
