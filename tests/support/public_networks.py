"""Other people's networks, each as a user would bring it, and as narrow as its library allows."""

import torch
from torch import nn

from fedsys.models import Model

STEPS = 3


class Colour(nn.Module):
    def forward(self, x):
        return x.expand(-1, 3, -1, -1)


def resnet(task):
    from torchvision.models.resnet import BasicBlock, ResNet

    network = ResNet(BasicBlock, [1, 1, 1, 1])
    network.layer2 = network.layer3 = network.layer4 = nn.Identity()
    network.fc = nn.Linear(64, task.classes)
    return nn.Sequential(Colour(), network)


def mobilenet(task):
    from torchvision.models.mobilenetv3 import InvertedResidualConfig, MobileNetV3

    blocks = [InvertedResidualConfig(8, 3, 16, 8, True, "HS", stride, 1, 1.0) for stride in (1, 2)]
    return nn.Sequential(Colour(), MobileNetV3(blocks, 32, num_classes=task.classes))


def vit(task):
    from torchvision.models import VisionTransformer

    network = VisionTransformer(task.side, 4, 1, 2, 16, 32, dropout=0.1, num_classes=task.classes)
    return nn.Sequential(Colour(), network)


def timm_vit(task):
    """Its forward has a second argument, attn_mask=None."""
    import timm

    sizes = {"img_size": task.side, "patch_size": 4, "embed_dim": 16, "depth": 1, "num_heads": 2}
    return timm.create_model(
        "vit_tiny_patch16_224", in_chans=task.channels, num_classes=task.classes, **sizes
    )


class GRU(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.rows = nn.GRU(task.side, 16, batch_first=True, bidirectional=True)
        self.head = nn.Linear(32 * task.side, task.classes)

    def forward(self, x, state=None):
        return self.head(self.rows(x.mean(1), state)[0].flatten(1))


class SnnTorch(nn.Module):
    """The network of its tutorials, which passes the potentials along itself."""

    def __init__(self, task):
        import snntorch

        super().__init__()
        self.first, self.lif1 = nn.Linear(task.side**2, 32), snntorch.Leaky(0.9, threshold=0.3)
        self.second, self.lif2 = nn.Linear(32, task.classes), snntorch.Leaky(0.9)

    def forward(self, x):
        hidden, last = self.lif1.init_leaky(), self.lif2.init_leaky()
        potentials = []
        for _ in range(STEPS):
            spikes, hidden = self.lif1(self.first(x.flatten(1)), hidden)
            _, last = self.lif2(self.second(spikes), last)
            potentials.append(last)
        return torch.stack(potentials) / STEPS


class SpikingJelly(nn.Module):
    def __init__(self, task):
        from spikingjelly.activation_based import layer, neuron, surrogate

        super().__init__()
        self.layers = nn.Sequential(
            layer.Conv2d(task.channels, 4, 3, padding=1),
            layer.BatchNorm2d(4),
            neuron.LIFNode(surrogate_function=surrogate.ATan()),
            layer.Flatten(),
            layer.Linear(4 * task.side**2, task.classes),
        )

    def forward(self, x):
        return sum(self.layers(x) for _ in range(STEPS)) / STEPS


class Norse(nn.Module):
    def __init__(self, task):
        from norse.torch import LIFCell, LIFParameters, SequentialState

        super().__init__()
        neurons = LIFCell(LIFParameters(v_th=torch.tensor(0.05), alpha=torch.tensor(5.0)))
        first, last = nn.Linear(task.side**2, 32), nn.Linear(32, task.classes)
        self.layers = SequentialState(nn.Flatten(), first, neurons, last)

    def forward(self, x):
        state, outputs = None, []
        for _ in range(STEPS):
            output, state = self.layers(x, state)
            outputs.append(output)
        return torch.stack(outputs).mean(0)


NETWORKS = {
    "resnet": resnet,
    "mobilenet": mobilenet,
    "vit": vit,
    "timm": timm_vit,
    "gru": GRU,
    "snntorch": SnnTorch,
    "spikingjelly": SpikingJelly,
    "norse": Norse,
}


class Public(Model):
    network: str

    def build(self, task, encoder=None):
        return NETWORKS[self.network](task)
