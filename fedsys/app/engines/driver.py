"""The process that runs Flower's Ray engine: `python -m fedsys.app.engines.driver RUN_FOLDER`."""

import json
import logging
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedsys.app import client
from fedsys.app.config import resolve
from fedsys.app.engines.child import end_with_parent
from fedsys.app.internals import simulate
from fedsys.app.loop import run_rounds
from fedsys.app.nodes.roll_call import RollCall
from fedsys.app.server import simulated_fleet
from fedsys.errors import InputError, RunError
from fedsys.runs.folder import RunFolder

log = logging.getLogger("fedsys")


class Reporter(logging.Handler):
    """Has standard output to itself. Whatever Flower and Ray print goes to standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._pipe = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def send(self, **report: Any) -> None:
        print(json.dumps(report), file=self._pipe, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(level=record.levelno, text=record.getMessage())


def main(folder: RunFolder) -> None:
    end_with_parent()
    reporter = Reporter()
    log.addHandler(reporter)
    log.setLevel(logging.INFO)
    experiment = resolve(folder.config)
    server, nodes = ServerApp(), experiment.partition.clients

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        try:
            dataset = experiment.data.load(experiment.seed)
            members = RollCall(grid, experiment.for_nodes(), experiment.deploy).wait_for_all(nodes)
            run_rounds(
                simulated_fleet(grid, members, experiment, dataset), experiment, dataset, folder
            )
            reporter.send(error=None)
        except (InputError, RunError, OSError) as error:
            reporter.send(error=str(error))
        except Exception:
            reporter.send(error=traceback.format_exc())

    workers = min(experiment.worker_count(), experiment.clients_per_round())
    try:
        simulate(server, client.app, nodes, workers, experiment.worker_resources(workers))
    except Exception as error:  # the server's thread would wait for its replies for ever
        cause = error.__cause__.__cause__ if error.__cause__ else None
        reporter.send(error=f"Ray did not start: {cause or error}. See {folder.path}/engine.log")
        raise


if __name__ == "__main__":
    main(RunFolder(Path(sys.argv[1])))
