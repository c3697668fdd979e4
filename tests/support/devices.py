"""Devices in this process, for the real ServerApp and ClientApp."""

import json
from itertools import count

import numpy as np
from flwr.app import Context, Error, Message, Metadata, RecordDict
from PIL import Image
from runs import read_metrics

from fedsys.app import client, server
from fedsys.provision.keys import device_key
from fedsys.provision.signing import read_settings
from fedsys.runtime import signatures
from fedsys.runtime.joining import split
from fedsys.runtime.nodes import node
from fedsys.system.files import list_bundled

SETTINGS = "data.name=folder data.classes=[red,green,blue] model.name=cnn model.width=0.25"
SETTINGS += " model.stretch=false"
COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


def paint(folder, each, colours=COLOURS):
    rng = np.random.default_rng(each)
    for name in colours:
        (folder / name).mkdir(parents=True)
        for number in range(each):
            pixels = (
                rng.integers(50, size=(12, 12, 3))
                + (colours if isinstance(colours, dict) else COLOURS)[name]
            )
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")


def three(folder, fault=lambda name, server_round: None):
    # With a fifth held out, they train on 11, 24 and 31 images. c has never seen red.
    return Site(folder, fault).add("a", 5).add("b", 10).add("c", 20, ["green", "blue"])


class Site:
    """A grid of devices. `fault(name, round)` may say "off", "silent", "late" or "crash".

    Only if it `knows_keys` is a run signed with them, and so has a secure sum by default.
    """

    def __init__(self, folder, fault=lambda name, server_round: None):
        self.folder, self.fault, self.round = folder, fault, 0
        self.configs, self.replies, self.held_back, self.sent = {}, {}, {}, []
        self._ids, self.keys, self.knows_keys = count(), {}, False

    def add(self, name, each, colours=COLOURS, **config):
        home = self.folder / f"{name}-{len(self.configs)}"
        paint(home / "data", each, colours)
        own = {"client-name": name, "data-path": str(home / "data"), "state-path": str(home)}
        own["key-path"] = str(home / "node.key")
        self.keys[name] = device_key(home / "node.key").decode()
        self.configs[900 - len(self.configs)] = own | config
        return self

    def models(self, name):
        return next(self.folder.glob(f"{name}-*")) / "fedsys" / "models"

    def get_node_ids(self):
        upcoming = self.round + 1
        return [
            n for n, c in self.configs.items() if self.fault(c["client-name"], upcoming) != "off"
        ]

    def push_messages(self, messages):
        self.replies |= self.held_back  # late replies turn up once the next round has begun
        return [self.deliver(message) for message in messages]

    def deliver(self, message):
        id_ = str(next(self._ids))
        node_id, kind = message.metadata.dst_node_id, message.metadata.message_type
        message.metadata.__dict__["_message_id"] = id_
        config, name = self.configs[node_id], self.configs[node_id]["client-name"]
        self.round = split(message.content).get("config", {}).get("server-round", self.round)
        self.sent.append((self.round, name, kind))
        fault = self.fault(name, self.round) if kind == "train" else None
        if fault == "crash":  # as the SuperLink reports it: in its own name
            about = Metadata(1, "", 1, 1, id_, "", 0, 1, kind)
            self.replies[id_] = Message(error=Error(5, "node unavailable"), metadata=about)
        elif fault != "silent":
            node.load_workspace.cache_clear()  # each device has a process of its own
            reply = client.app(message, Context(7, node_id, config, RecordDict(), self.signed))
            (self.held_back if fault == "late" else self.replies)[id_] = reply
        return id_

    def pull_messages(self, ids):
        return [self.replies.pop(id_) for id_ in ids if id_ in self.replies]

    def run(self, overrides, resume=False, base=SETTINGS, out="run", **more):
        words = f"{base} partition.clients=3 deploy.timeout=0.3 {overrides}"
        config = {"preset": "quickstart", "overrides": words, "resume": resume}
        config |= {"onnx": False} | more  # torch takes seconds over an export
        config["out"] = str(self.folder / out)
        settings = read_settings(config["preset"], words, list_bundled("configs"))
        self.signed = {signatures.VERIFIED: True, signatures.SETTINGS: settings}
        self.signed[signatures.NONCE] = str(next(self._ids))
        if self.knows_keys:
            config[signatures.PEERS] = self.signed[signatures.PEERS] = json.dumps(self.keys)
        server.app(self, Context(7, 1, {}, RecordDict(), config))
        return read_metrics(self.folder / out)
