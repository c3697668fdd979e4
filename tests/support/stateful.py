"""A plug-in for each axis. All that can keep state do, and draw from their generator."""

import numpy as np
import torch

from attacks import CollusiveAttack, LocalAttack
from fedsys.aggregation import Aggregate, Aggregator
from fedsys.data.partitions import Partition
from fedsys.evaluation import Metric
from fedsys.round import ServerOptimizer
from fedsys.training import Algorithm
from fedsys.updates import TensorCodec


def smoothed(part, values):
    noise = 1e-4 * torch.randn(values.shape, generator=part.generator, device=values.device)
    part.state["last"] = (part.state.get("last", values) + values) / 2 + noise
    return part.state["last"]


class Distilling(Algorithm):
    def extras(self, size):
        return {"steps": (), "update": (size,)}

    def batch(self, local, images, labels):
        return images * local.received["brightness"], labels

    def loss(self, local, images, labels):
        logits = local.logits(images)
        gap = (logits - local.logits(images, local.start)).square().mean()
        return (
            local.cross_entropy(logits, labels) + 0.01 * gap + 1e-4 * local.weights.square().sum()
        )

    def finish(self, local):
        local.update = smoothed(self, local.update)
        local.send("steps", torch.tensor(local.steps))
        local.send("update", local.update)

    def broadcast(self, federation, client):
        return {"brightness": 1 - self.state.get("steps", torch.tensor(0.0)) / 1000}

    def collect(self, federation, updates):
        self.state["steps"] = self.state.get("steps", 0) + sum(u.extras["steps"] for u in updates)


class Differences(TensorCodec):
    """Both ends keep an estimate, and a random half of what it lacks is sent, with no positions."""

    share: float = 0.5

    def picks(self, layout):
        device = self.generator.device
        order = torch.randperm(layout.size, generator=self.generator, device=device)
        self.state.setdefault("estimate", torch.zeros(layout.size, device=device))
        return order[: int(self.share * layout.size)]

    def compress(self, update, layout):
        picks = self.picks(layout)
        lacking = (update - self.state["estimate"])[picks]
        self.state["estimate"][picks] += lacking
        return {"values": lacking}

    def decompress(self, sent, layout):
        picks = self.picks(layout)
        self.state["estimate"][picks] += sent["values"]
        return self.state["estimate"]


class Smooth(ServerOptimizer):
    def step(self, aggregate, weights):
        return smoothed(self, aggregate)


class SmoothMean(Aggregator):
    def combine(self, inputs):
        return Aggregate(smoothed(self, inputs.updates.mean(0)))


class Echo(CollusiveAttack):
    def forge(self, benign, malicious, kappa):
        return smoothed(self, benign[0])


class Stale(LocalAttack):
    def update(self, update, generator):
        return smoothed(self, update)


class ByLabel(Partition):
    def deal(self, labels, rng):
        return [np.flatnonzero(labels % self.clients == client) for client in range(self.clients)]


class Best(Metric):
    def measure(self, logits, labels, network, images):
        hits = (logits.argmax(1) == labels).double().mean()
        self.state["best"] = torch.maximum(self.state.get("best", hits), hits)
        self.state["sum"] = self.state.get("sum", torch.tensor(0)) + self.round
        return {"best_accuracy": self.state["best"], "sum_of_rounds": self.state["sum"]}


EVERY_AXIS = {
    "algorithm.name": "stateful:Distilling",
    "strategy.name": "stateful:Differences",
    "server_optimizer.name": "stateful:Smooth",
    "aggregator.name": "stateful:SmoothMean",
    "attack.name": "stateful:Echo",
    "partition.kind": "stateful:ByLabel",
    "metric.name": "stateful:Best",
}
