"""The server's work on 20 updates of 6 million values, beside Flower's own strategies.

    python benchmarks/server.py

Both sides of a ratio go from Flower's replies to the next model; ours checks every reply too.
"""

import logging
from types import SimpleNamespace

import numpy as np
import torch
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from threadpoolctl import threadpool_limits
from timing import interleave, machine, milliseconds, speedup

import attacks
from fedsys import aggregation
from fedsys.flower.records import to_record
from fedsys.parts.layout import Layout
from fedsys.runtime.patches import allow_messages
from fedsys.system.hardware import keep_freed_memory
from strategies import FedAvgSNN, TopKCodec

CLIENTS, ATTACKERS, LAYERS, SIZE = 20, 5, 10, 6_000_000


def as_state(update):
    return {f"layer{i}": piece for i, piece in enumerate(update.chunk(LAYERS))}


def compression_and_attacks(updates):
    model, codec, rng = Layout(as_state(updates[0])), TopKCodec(), np.random.default_rng(0)
    payloads, benign = [codec.encode(update, model, rng) for update in updates], updates[ATTACKERS:]
    jobs = {
        "Top-0.1, encode 20": lambda: [codec.encode(update, model, rng) for update in updates],
        "Top-0.1, decode 20": lambda: [codec.decode(payload, model) for payload in payloads],
        "noise, 5 attackers": lambda: [attacks.noise(u, 0.1) for u in updates[:ATTACKERS]],
        "alie": lambda: attacks.alie(benign, ATTACKERS),
        "minmax": lambda: attacks.minmax(benign),
        "ipm": lambda: attacks.ipm(benign, 1.0),
    }
    for name, times in interleave(jobs, repeats=3).items():
        print(f"{name:20}{milliseconds(times)}")


def against_flower(updates, aggregator, theirs, rule):
    ours = FedAvgSNN(aggregator=aggregator)
    grid = SimpleNamespace(get_node_ids=lambda: range(2, CLIENTS + 2))
    start = to_record(as_state(torch.zeros(SIZE)))
    messages = ours.configure_train(1, start, ConfigRecord(), grid)
    records = [to_record(as_state(update)) for update in updates]

    def replies():  # new ones each time, as Flower's strategies empty them
        metrics = MetricRecord({"num-examples": 1})
        return [
            Message(RecordDict({"arrays": type(a)(dict(a)), "metrics": metrics}), reply_to=message)
            for a, message in zip(records, messages, strict=True)
        ]

    jobs = {
        "Flower": lambda: theirs.aggregate_train(1, replies()),
        "strategy": lambda: ours.aggregate_train(1, replies()),
        "rule alone": lambda: rule(updates),
    }
    seconds = interleave(jobs, repeats=3)
    times = "  ".join(f"{name}{milliseconds(times)}" for name, times in seconds.items())
    print(f"{aggregator.name:20}{speedup(seconds['Flower'], seconds['strategy'])}  {times}")


def main():
    logging.getLogger("flwr").setLevel(logging.ERROR)
    allow_messages()
    keep_freed_memory()
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.manual_seed(0)
    updates = torch.randn(CLIENTS, SIZE)
    print(machine())
    compression_and_attacks(updates)
    against_flower(updates, aggregation.Median(), flower.FedMedian(), aggregation.median)
    against_flower(
        updates,
        aggregation.TrimmedMean(),
        flower.FedTrimmedAvg(beta=ATTACKERS / CLIENTS),
        lambda matrix: aggregation.trimmed_mean(matrix, ATTACKERS),
    )
    against_flower(
        updates,
        aggregation.Krum(),
        flower.Krum(num_malicious_nodes=ATTACKERS),
        lambda matrix: aggregation.krum(matrix, ATTACKERS),
    )


if __name__ == "__main__":
    main()
