"""Stock SpikingJelly under Flower's own FedAvg on Ray: the baseline that rounds.py starts.

    python benchmarks/stock_federation.py STEP_MODE [KEY=VALUE ...]

It prints the samples and the seconds of each round but the first, which only starts the workers.
"""

import functools
import json
import sys
import time

import stock
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

from fedsys.experiment.resolution import resolve
from fedsys.runtime.patches import keep_ray_private
from fedsys.system.quota import cores
from fedsys.tasks.base import derive_task


@functools.cache
def prepared(words):
    """The data is kept in each actor, as a careful user would keep it."""
    experiment = resolve("traffic-signs", words)
    dataset = experiment.data.load(experiment.seed)
    return experiment, dataset, experiment.shares(dataset)


def train(step_mode, words, message, context):
    experiment, dataset, shares = prepared(words)
    share = shares[context.node_config["partition-id"]]
    if message.content["config"]["server-round"] == 1:
        share = share[:8]
    torch.set_num_threads(1)
    net = stock.StockNet(experiment, derive_task(dataset), step_mode)
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    x, y = dataset.train[share].tensors(torch.device("cpu"))
    samples = stock.train(net, x.contiguous(), y, experiment.train, experiment.train.epochs)
    metrics = MetricRecord({"num-examples": len(share), "samples": samples})
    content = RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


def main(step_mode, *words):
    keep_ray_private()
    from flwr.simulation import run_simulation

    experiment, dataset, shares = prepared(words)
    server, client, ends = ServerApp(), ClientApp(), []
    client.train()(functools.partial(train, step_mode, words))

    def note(replies, weighted_by):
        ends.append((time.perf_counter(), sum(reply["metrics"]["samples"] for reply in replies)))
        return MetricRecord()

    @server.main()
    def serve(grid, context):
        net = stock.StockNet(experiment, derive_task(dataset), step_mode)
        strategy = FedAvg(
            fraction_train=experiment.strategy.fraction,
            fraction_evaluate=0.0,
            min_train_nodes=experiment.clients_per_round(),
            min_available_nodes=len(shares),
            train_metrics_aggr_fn=note,
        )
        strategy.start(grid, ArrayRecord(net.state_dict()), experiment.rounds)

    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
    run_simulation(
        server, client, len(shares), backend_config=resources | {"init_args": {"num_cpus": cores()}}
    )
    print(json.dumps([sum(samples for _, samples in ends[1:]), ends[-1][0] - ends[0][0]]))


if __name__ == "__main__":
    import stock_federation  # by its name, so that each actor imports it and keeps its cache

    stock_federation.main(*sys.argv[1:])
