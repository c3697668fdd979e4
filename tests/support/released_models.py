"""The model of the saved runs in tests/app/format-2. They hold this file's hash: do not edit it."""

import torch
from torch import nn

from fedsys.models import Model


class Network(nn.Module):
    def __init__(self, inputs, classes):
        super().__init__()
        self.register_buffer("mean", torch.full((inputs,), 0.3))
        self.backbone = nn.Linear(inputs, 12).requires_grad_(False)
        self.norm = nn.BatchNorm1d(12)
        self.head = self.classifier = nn.Linear(12, classes)

    def forward(self, x):
        return self.head(self.norm(self.backbone(x.flatten(1) - self.mean)))


class FrozenLayer(Model):
    def build(self, task, encoder=None):
        return Network(task.channels * task.side**2, task.classes)
