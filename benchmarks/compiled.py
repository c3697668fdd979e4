"""The strongest rival that we can write: the same network in plain torch, under torch.compile.

Time is folded into the batch, channels are last, a constant input is convolved once, and the
whole forward pass and loss are one graph. Only the layers' shapes and options, and the
augmentation, come from fedsys.
"""

import torch
import torch.nn.functional as F
from stock import ENCODERS
from torch import nn

from fedsys.spiking.network import Residual
from fedsys.training.batches import augment


class Block(nn.Module):
    def __init__(self, like, model):
        super().__init__()
        self.model, self.pool = model, like.pool
        self.stride = getattr(like.synapses, "stride", None)
        weight = like.synapses.weight.detach().clone()
        self.weight = nn.Parameter(weight.to(memory_format=_layout(weight)))
        shape = (1 if model.norm == "tdbn" else model.steps, 1, len(weight))
        self.gain = nn.Parameter(torch.ones(shape))
        self.shift = nn.Parameter(torch.zeros(shape)) if model.norm == "tdbn" else 0.0
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("var", torch.ones(shape))

    def forward(self, x, shortcut=None, constant=False):
        model = self.model
        if self.stride:
            x = F.conv2d(x, self.weight, stride=self.stride, padding=1).movedim(1, -1)
        else:
            x = F.linear(x.movedim(1, -1).flatten(1), self.weight)
        shape, dtype = x.shape[1:], x.dtype
        x = x.reshape(1 if constant else model.steps, -1, shape[-1]).float()
        axes = (0, 1) if model.norm == "tdbn" else 1
        mean = x.mean(axes, keepdim=True)
        var = x.square().mean(axes, keepdim=True) - mean**2  # one pass, and cheaper than Welford's
        with torch.no_grad():
            self.mean.lerp_(mean, 0.1)
            self.var.lerp_(var, 0.1)
        x = (x - mean) * (self.gain * (var + 1e-4).rsqrt()) + self.shift
        x = x.expand(model.steps, -1, -1)
        if shortcut is not None:
            x = x + shortcut.movedim(1, -1).reshape(x.shape)

        v, spikes = 0.0, []
        for current in x.unbind():
            u = model.leak * v + current
            fired = (u >= model.threshold).float()
            slope = model.alpha * (1 - (u.detach() / model.threshold - 1).abs()).relu()
            spikes.append(fired + slope * (u - u.detach()))
            v = u - (u if model.reset == "hard" else model.threshold) * fired
        out = torch.stack(spikes).to(dtype).view(-1, *shape).movedim(-1, 1)
        return {"avg": F.avg_pool2d, "max": F.max_pool2d}[self.pool](out, 2) if self.pool else out


class PlainNet(nn.Module):
    def __init__(self, experiment, task):
        super().__init__()
        like, self.model = experiment.network(task), experiment.model
        self.settings = experiment.train
        self.constant = experiment.encoder.name == "direct"
        self.stages = nn.ModuleList(
            nn.ModuleList(Block(layer, self.model) for layer in _layers(stage))
            for stage in like.layers
        )
        self.readout = nn.Linear(like.readout.in_features, task.classes, bias=False)

    def forward(self, x, labels):
        settings, steps, spikes = self.settings, self.model.steps, []
        for position, (first, *second) in enumerate(self.stages):
            spikes.append(first(x, constant=self.constant and not position))
            spikes += [block(spikes[-1], shortcut=x) for block in second]
            x = spikes[-1]
        if settings.tet:
            labels = labels.repeat(steps)
        else:
            x = x.unflatten(0, (steps, -1)).mean(0)
        loss = F.cross_entropy(self.readout(x), labels, label_smoothing=settings.label_smoothing)
        if settings.firing_penalty:
            rate = sum(s.sum(dtype=torch.float32) for s in spikes) / sum(s.numel() for s in spikes)
            loss = loss + settings.firing_penalty * rate
        return loss


def training(experiment, task, images, labels, bf16):
    """A job that trains on these images once. Its first call compiles."""
    net, settings = PlainNet(experiment, task).to(images.device), experiment.train
    loss_of, encode = torch.compile(net, dynamic=False), ENCODERS[experiment.encoder.name]
    optimiser = torch.optim.SGD(
        net.parameters(),
        settings.lr,
        settings.momentum,
        weight_decay=settings.weight_decay,
        fused=True,
    )

    generator = torch.Generator(images.device)

    def job():
        for x, y in zip(*(t.split(settings.batch_size) for t in (images, labels)), strict=True):
            x, y = augment(x, y, settings, generator, False)
            # Outside the graph, where torch's own random numbers are the faster.
            x = encode(x, 1 if net.constant else net.model.steps).flatten(0, 1)
            optimiser.zero_grad()
            with torch.autocast(x.device.type, torch.bfloat16, bf16):
                loss = loss_of(x.contiguous(memory_format=torch.channels_last), y)
            loss.backward()
            optimiser.step()

    return job


def _layers(stage):
    return (stage.first, stage.second) if isinstance(stage, Residual) else (stage,)


def _layout(weight):
    return torch.channels_last if weight.dim() == 4 else torch.contiguous_format
