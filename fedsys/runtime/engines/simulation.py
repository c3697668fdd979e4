"""The process that runs Flower's Ray engine."""

import logging
import traceback

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsys.app import client
from fedsys.app.server import simulated_fleet
from fedsys.config.resolution import resolve
from fedsys.errors import InputError, RunError
from fedsys.runs.folder import RunFolder
from fedsys.runtime.engines.process import Parent
from fedsys.runtime.nodes.discovery import Discovery
from fedsys.runtime.patches import simulate
from fedsys.runtime.serving import run_rounds

log = logging.getLogger("fedsys")


def main(parent: Parent) -> None:
    folder = RunFolder(parent.folder)
    log.addHandler(parent)
    log.setLevel(logging.INFO)
    experiment = resolve(folder.config)
    server, nodes = ServerApp(), experiment.partition.clients

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        try:
            dataset = experiment.data.load(experiment.seed)
            members = Discovery(grid, experiment.for_nodes(), experiment.deploy).wait_for_all(nodes)
            run_rounds(
                simulated_fleet(grid, members, experiment, dataset), experiment, dataset, folder
            )
            parent.send(error=None)
        except (InputError, RunError, OSError) as error:
            parent.send(error=str(error))
        except Exception:
            parent.send(error=traceback.format_exc())

    workers = min(experiment.worker_count(), experiment.clients_per_round())
    try:
        simulate(server, client.app, nodes, workers, experiment.worker_resources(workers))
    except Exception as error:  # the server's thread would wait for its replies for ever
        cause = error.__cause__.__cause__ if error.__cause__ else None
        parent.send(error=f"Ray did not start: {cause or error}. See {folder.path}/engine.log")
        raise


if __name__ == "__main__":
    main(Parent())
