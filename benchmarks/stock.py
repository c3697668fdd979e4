"""What a user would write without fedsys: SpikingJelly's own layers, and torch's own loop."""

import torch
import torch.nn.functional as F
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def nrfe(images, steps):
    x = images - images.mean((2, 3), keepdim=True)
    g = 0.56 + 1.92 * torch.randn(steps, *x.shape, device=x.device)
    return ((g >= 0) & (x >= 0)).float() - ((g < 0) & (x < 0)).float()


def signed_rate(images, steps):
    x = 2 * images - 1
    return (torch.rand(steps, *x.shape, device=x.device) < x.abs()) * x.sign()


def sigma_delta(images, steps):
    times = torch.arange(steps + 1, device=images.device).view(-1, 1, 1, 1, 1)
    return (times * (2 * images - 1)).round().diff(dim=0)


def direct(images, steps):
    return (2 * images - 1).expand(steps, *images.shape)


ENCODERS = {"nrfe": nrfe, "signed-rate": signed_rate, "sigma-delta": sigma_delta, "direct": direct}


class StockNet(nn.Module):
    """The experiment's network. Only its sizes come from fedsys."""

    def __init__(self, experiment, task, step_mode):
        super().__init__()
        model = experiment.model
        self.steps, self.step_mode = model.steps, step_mode
        self.encode = ENCODERS[experiment.encoder.name]

        def neurons(norm, channels):
            lif = neuron.LIFNode(
                tau=1 / (1 - model.leak),
                decay_input=False,
                v_reset=None,
                surrogate_function=surrogate.PiecewiseQuadratic(),
                detach_reset=True,
                step_mode=step_mode,
            )
            return norm(model.steps, channels, eps=1e-4), lif

        layers, channels, side = [], task.channels, task.side
        for block in model.architecture.blocks:
            for width in (round(width * model.width) for width in block):
                layers.append(layer.Conv2d(channels, width, 3, padding=1, bias=False))
                layers += neurons(layer.BatchNormThroughTime2d, width)
                channels = width
            layers.append(layer.AvgPool2d(2))
            side //= 2
        hidden = round(model.architecture.hidden * model.width)
        layers += [layer.Flatten(), layer.Linear(channels * side**2, hidden, bias=False)]
        layers += neurons(layer.BatchNormThroughTime1d, hidden)
        self.layers = nn.Sequential(*layers, layer.Linear(hidden, task.classes, bias=False))
        functional.set_step_mode(self, step_mode)

    def forward(self, images):
        functional.reset_net(self)
        spikes = self.encode(images, self.steps)
        if self.step_mode == "m":
            return self.layers(spikes).mean(0)
        return sum(self.layers(step) for step in spikes) / self.steps


def train(net, images, labels, settings, epochs, bf16=False):
    """Returns the samples that it trained on."""
    device, samples = next(net.parameters()).device, 0
    optimiser = torch.optim.SGD(
        net.parameters(), settings.lr, settings.momentum, weight_decay=settings.weight_decay
    )
    lone = len(labels) % settings.batch_size == 1  # normalisation cannot take it
    loader = DataLoader(TensorDataset(images, labels), settings.batch_size, True, drop_last=lone)
    for _ in range(epochs):
        for x, y in loader:
            optimiser.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, bf16):
                loss = F.cross_entropy(net(x.to(device)), y.to(device))
            loss.backward()
            optimiser.step()
            samples += len(y)
    return samples
