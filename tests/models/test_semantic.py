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
