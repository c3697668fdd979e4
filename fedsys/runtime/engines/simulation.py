"""The process that runs Flower's Ray engine."""

import logging
import os
import traceback

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsys.errors import InputError, RunError
from fedsys.experiment.capacity import check_gpu_share
from fedsys.experiment.resolution import resolve
from fedsys.experiment.serving import serve
from fedsys.runs.folder import RunFolder
from fedsys.runtime.client_app import client_app
from fedsys.runtime.engines.ray import Parent
from fedsys.runtime.nodes.discovery import Discovery
from fedsys.runtime.nodes.grid import SimulatedFleet
from fedsys.runtime.patches import cluster_gpus, simulate
from fedsys.system.terminal import log


def main() -> None:
    parent = Parent()
    folder = RunFolder(parent.folder)
    log.addHandler(parent)
    log.setLevel(logging.INFO)
    experiment = resolve(folder.config)
    if experiment.gpus_per_worker and "RAY_ADDRESS" in os.environ:
        try:
            check_gpu_share(experiment, cluster_gpus())
        except InputError as error:
            parent.send(error=str(error), input=True)
            return
    server = ServerApp()
    nodes = experiment.partition.clients

    @server.main()
    def run(grid: Grid, context: Context) -> None:
        try:
            dataset = experiment.load_data()
            members = Discovery(grid, experiment, simulated=True).wait_for_all(nodes)
            fleet = SimulatedFleet(grid, members, experiment.volumes(dataset))
            serve(fleet, experiment, dataset, folder)
            parent.send(error=None)
        except (InputError, RunError, OSError) as error:
            parent.send(error=str(error))
        except Exception:
            parent.send(error=traceback.format_exc())

    workers = min(experiment.worker_count(), experiment.clients_per_round())
    client = client_app(is_simulated=lambda: True)
    try:
        simulate(server, client, nodes, workers, experiment.worker_resources(workers))
    except Exception as error:  # the server's thread would wait for its replies for ever
        cause = error.__cause__.__cause__ if error.__cause__ else None
        parent.send(error=f"Ray did not start: {cause or error}. See {folder.path}/engine.log")
        raise
