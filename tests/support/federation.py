"""Small pieces of Flower for tests of strategies and clients."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from torch import nn

from clients import Client, Memory, Training
from fedsys.data import Images
from fedsys.flower.messages import count_sent_bytes
from fedsys.flower.records import from_record, to_record
from fedsys.models import CNN, Task
from fedsys.parts.context import Context
from fedsys.parts.layout import Layout
from fedsys.round.delay import DeviceProfile
from fedsys.round.loop import play_round
from fedsys.round.server import ServerState
from fedsys.updates.uplink import Uplink


def grid_of(nodes):
    return SimpleNamespace(get_node_ids=lambda: list(nodes))


def small_state(seed=0):
    """The arrays of a network that is not ours, with statistics and an integer counter."""
    generator = torch.Generator().manual_seed(seed)
    state = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Linear(5, 3)).state_dict()
    return {
        name: torch.rand(array.shape, generator=generator)
        if array.is_floating_point()
        else torch.tensor(seed)
        for name, array in state.items()
    }


def ask(strategy, nodes, state=None, server_round=1):
    arrays = to_record(small_state() if state is None else state)
    return list(strategy.configure_train(server_round, arrays, ConfigRecord(), grid_of(nodes)))


def answer(message, state, examples=10):
    metrics = MetricRecord({"num-examples": examples})
    return Message(RecordDict({"arrays": to_record(state), "metrics": metrics}), reply_to=message)


def random_images(count, side=8, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return Images(pixels, np.arange(count) % classes)


class Federation:
    """Real clients with a small CNN, driven round by round."""

    def __init__(self, strategy, folder, volumes=(8, 16, 32), **training):
        self.strategy, self.round = strategy, 0
        self.clients = {
            node: Client(
                CNN(width=0.125).build(Task(3, 8, 3)),
                random_images(volume, seed=node),
                Training(precision="fp32", **training),
                Memory(folder / str(node)),
                node,
                simulated=True,
            )
            for node, volume in enumerate(volumes, 2)
        }
        self.state = copy.deepcopy(dict(self.clients[2].model.state_dict()))

    def play(self, nodes=None, tamper=lambda replies: replies):
        """One round. It keeps the model that it began with, its messages and its replies."""
        self.round += 1
        self.start = Layout(self.state)
        self.messages = ask(self.strategy, nodes or self.clients, self.state, self.round)
        self.replies = [self.clients[m.metadata.dst_node_id].train(m) for m in self.messages]
        self.uploads = [count_sent_bytes(reply) for reply in self.replies]
        arrays, metrics = self.strategy.aggregate_train(self.round, tamper(self.replies))
        self.state = from_record(arrays) if arrays else self.state
        return metrics

    def update_in(self, reply, codec=None):
        uplink = Uplink(Context(self.start), codec)
        return uplink.unpack(from_record(reply.content["arrays"]))[0]


class Loop(Federation):
    """The same clients as the engine of fedsys's own loop, with no messages."""

    simulates = True

    def __init__(self, strategy, folder, volumes=(8, 16, 32), server=(), **training):
        super().__init__(strategy, folder, volumes, **training)
        self.volumes = {node: len(client.data) for node, client in self.clients.items()}
        devices = [DeviceProfile(8e4, 8e5, forward_seconds=1)] * (max(self.clients) + 1)
        around = []
        while hasattr(strategy, "strategy"):
            around, strategy = [strategy, *around], strategy.strategy
        built = strategy.build_server(len(volumes), around)
        self.server = replace(built, **{"devices": devices} | dict(server))
        self.server_state = ServerState(0, self.state)

    def gather(self):
        return self.present

    def train(self, jobs):
        self.replies = {job.client: self.clients[job.client].answer(job) for job in jobs}
        return self.tamper(dict(self.replies)).items()

    def play(self, nodes=None, tamper=lambda replies: replies):
        self.tamper, self.present = tamper, nodes or list(self.clients)
        self.open = play_round(self.server, self.server_state, self)
        return self.open.report()
