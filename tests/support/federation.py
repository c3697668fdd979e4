"""Small pieces of Flower for tests of strategies and clients."""

from types import SimpleNamespace

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from torch import nn

from fedsys.data import Images
from fedsys.updates.wire import to_record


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
