"""The traffic-sign network as a SpikingJelly user would write it, with nothing from fedsys."""

import torch
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn


class StockNet(nn.Module):
    def __init__(self, step_mode, steps=10, classes=62):
        super().__init__()

        def neurons(norm, channels):
            lif = neuron.LIFNode(
                tau=10.0,
                decay_input=False,
                v_reset=None,
                surrogate_function=surrogate.PiecewiseQuadratic(),
                detach_reset=True,
            )
            return norm(steps, channels, eps=1e-4), lif

        def convolution(before, after):
            synapses = layer.Conv2d(before, after, 3, padding=1, bias=False)
            return synapses, *neurons(layer.BatchNormThroughTime2d, after)

        self.steps, self.step_mode = steps, step_mode
        self.layers = nn.Sequential(
            *convolution(3, 32),
            *convolution(32, 32),
            layer.AvgPool2d(2),
            *convolution(32, 64),
            layer.AvgPool2d(2),
            layer.Flatten(),
            layer.Linear(64 * 7 * 7, 128, bias=False),
            *neurons(layer.BatchNormThroughTime1d, 128),
            layer.Linear(128, classes, bias=False),
        )
        functional.set_step_mode(self, step_mode)

    def forward(self, images):
        functional.reset_net(self)
        x = images - images.mean((2, 3), keepdim=True)
        g = 0.56 + 1.92 * torch.randn(self.steps, *x.shape)
        spikes = ((g >= 0) & (x >= 0)).float() - ((g < 0) & (x < 0)).float()
        if self.step_mode == "m":
            return self.layers(spikes).mean(0)
        return sum(self.layers(step) for step in spikes) / self.steps
