"""`fedsys fleet promote` and `rollback`.

Only a run reaches devices, so each is a small, signed app. It needs no torch, and so is quick.
"""

import json
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from flwr.app import Context
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

import fedsys
from fedsys.errors import InputError, RunError, unknown
from fedsys.provision.federation import refuse_unsafe
from fedsys.provision.registry import open_roster
from fedsys.runs.devices import FleetRecord
from fedsys.runtime.nodes.switching import (
    SWITCH,
    read_live,
    rollback_message,
    switch,
    switch_message,
)
from fedsys.runtime.nodes.waiting import collect, list_titles, send
from fedsys.system.terminal import printable

OUTCOME = "fedsys-outcome "
"""It begins the line of the run's log from which the command learns what has happened."""
PROJECT = f"""\
[project]
name = "fedsys-switch"
version = "{{version}}"
description = "Chooses the devices' live model"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "fedsys"
components = {{{{ serverapp = "{__name__}:server", clientapp = "{__name__}:client" }}}}
config = {{{{ order = "" }}}}
"""

server = ServerApp()
client = ClientApp()
client.query(SWITCH)(switch)


def send_order(folder: Path, devices: list[str], model: str | None, wait: float) -> None:
    """Make `model` live, or the newest if it is empty. With None, roll back."""
    script = folder.absolute() / "flwr.sh"
    if not script.exists():
        raise InputError(f"{script.parent} is no server's folder. Give that as --server.")
    refuse_unsafe(folder)
    with TemporaryDirectory() as scratch:
        app = Path(scratch, "app")
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(fedsys.__file__).parent, app / "fedsys", ignore=skip)
        (app / "pyproject.toml").write_text(PROJECT.format(version=version("fedsys")))
        config = Path(scratch, "order.toml")
        config.write_text(f"order = {json.dumps(json.dumps([devices, model, wait]))}\n")
        command: list[str | Path] = [script, "run", app, "--stream", "--run-config", config]
        ran = subprocess.run(command, capture_output=True, text=True, errors="replace")
    _, found, rest = ran.stdout.partition(OUTCOME)
    if not found:
        raise RunError(f"The server did not take the order: {(ran.stdout + ran.stderr)[-2000:]}")
    outcome = json.loads(rest.splitlines()[0])
    if "error" in outcome:
        raise InputError(outcome["error"])
    for device, line in sorted(outcome["lines"].items()):
        print(printable(f"{device}: {line}"))
    if outcome["failed"]:
        raise RunError(
            f"Not done on: {list_titles(outcome['failed'])}. Give the command again for those."
        )


@server.main()
def main(grid: Grid, context: Context) -> None:
    try:
        read_names = open_roster(context)
        names = read_names() if read_names else {}
        outcome = carry_out(grid, names, *json.loads(str(context.run_config["order"])))
    except InputError as error:
        outcome = {"error": str(error)}
    print(OUTCOME + json.dumps(outcome))


def carry_out(
    grid: Grid, names: dict[int, str], devices: list[str], model: str | None, wait: float
) -> dict[str, object]:
    for device in set(devices) - set(names.values()):
        raise unknown("device", device, names.values())
    wanted = {node: name for node, name in names.items() if name in devices or not devices}
    known = FleetRecord.load()
    online = wanted.keys() & grid.get_node_ids()
    if model is None:
        orders = [rollback_message(node, known.live.get(wanted[node], "")) for node in online]
    elif model := known.newest(model) or model:  # devices may hold one that the server does not
        orders = [switch_message(node, model) for node in online]
    else:
        raise InputError("No run has delivered a model yet. Name one with --model.")
    replies = collect(grid, send(grid, orders, wait), wait)

    live, problems = {}, {}
    for node, name in wanted.items():
        if node not in replies:
            busy = f"No answer in {wait:g} s. It may be training: see --wait."
            problems[name] = busy if node in online else "It is offline."
        elif replies[node].has_error():
            problems[name] = (replies[node].error.reason or "")[-400:]
        else:
            live[name], _ = read_live(replies[node])
    with FleetRecord.editing() as record:
        record.live |= live
    lines = {name: f"{own} is live." for name, own in live.items()} | problems
    return {"lines": lines, "failed": list(problems)}
