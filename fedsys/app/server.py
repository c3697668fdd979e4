"""The ServerApp that `flwr run` starts."""

import logging
import time
from pathlib import Path
from typing import cast

from flwr.app import Context, Message, MessageType, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedsys.app.config import assemble
from fedsys.app.layers import find_config, read_file, read_overrides
from fedsys.app.loop import exchange, run_rounds
from fedsys.app.start import start
from fedsys.app.terminal import showing_progress
from fedsys.errors import InputError, RunError

log = logging.getLogger("fedsys")
app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    preset, words, out = (str(context.run_config[key]) for key in ("preset", "overrides", "out"))
    with showing_progress():
        path, overrides = find_config(preset), read_overrides(words)
        planned = assemble(read_file(path), overrides).partition.clients
        clients = roll_call(grid)
        if planned != len(clients):
            remedy = f'give flwr run --federation-config "num-supernodes={planned}"'
            if "partition.clients" in overrides:
                raise InputError(f"partition.clients is not Flower's number of nodes: {remedy}.")
            log.info(f"Each of Flower's {len(clients)} nodes is a client. For {planned}, {remedy}.")
        experiment = assemble(read_file(path), overrides | {"partition.clients": len(clients)})
        dataset, folder = start(experiment, path.stem, Path(out) if out else None)
        run_rounds(grid, clients, experiment, dataset, folder)


def roll_call(grid: Grid) -> dict[int, int]:
    """Each node's `partition-id`, once all have come. Flower's own node ids differ in every run."""
    clients: dict[int, int] = {}
    expected = 1
    while len(clients) < expected:
        new = [node for node in grid.get_node_ids() if node not in clients]
        if not new:
            time.sleep(0.05)
        for reply in exchange(grid, [Message(RecordDict(), n, MessageType.QUERY) for n in new]):
            if reply.has_error():
                raise RunError(f"A node could not say which client it is: {reply.error.reason}")
            answer = reply.content["client"]
            clients[reply.metadata.src_node_id] = cast(int, answer["partition-id"])
            expected = cast(int, answer["num-partitions"])
    if sorted(clients.values()) != list(range(expected)):
        raise InputError(
            f"The nodes have the partition-ids {sorted(clients.values())}. "
            f"Give them 0 to {expected - 1}, once each."
        )
    return clients
