"""The end of a deployed run: every device gets the model, and it goes live where it is no worse."""

import json
from collections import defaultdict

from fedsys.app.backdoors import PICTURE, examine
from fedsys.app.comparison import HeldOut
from fedsys.app.saved import open_run
from fedsys.app.watching import export_whole
from fedsys.errors import InputError
from fedsys.evaluation.scan import FEWEST_CLASSES
from fedsys.experiment.fleet import run_info
from fedsys.experiment.resume import load_checkpoint
from fedsys.flower.messages import read_reason
from fedsys.runs.devices import MODELS, Attendance, FleetRecord
from fedsys.runs.folder import RunFolder
from fedsys.runtime.messages import COMPARE, ask_nodes, delivery_messages
from fedsys.runtime.nodes.deployed import QUORUM, DeployedFleet
from fedsys.runtime.nodes.device_scores import read_tallies
from fedsys.runtime.nodes.shelf import FILES, Shelf
from fedsys.runtime.nodes.switching import read_live, switch_message
from fedsys.runtime.nodes.waiting import list_titles
from fedsys.system.terminal import log, printable
from fedsys.tasks.base import Tally, add_tallies
from fedsys.watching import ONNX

PROMOTE = "`fedsys fleet promote` makes it live all the same."


def roll_out(fleet: DeployedFleet, held_out: HeldOut, with_onnx: bool) -> None:
    files = model_files(fleet.folder)
    name = Shelf(MODELS).add(fleet.folder.path.name, files)
    if with_onnx:
        try:
            files[ONNX] = export_whole(fleet.folder, bool(held_out.dataset.test))
        except InputError as error:
            log.warning("The devices get no %s, so they need torch to watch. %s", ONNX, error)
    with FleetRecord.editing() as record:
        record.delivered.setdefault(name, fleet.folder.model.stat().st_mtime)

    saved = load_checkpoint(held_out.experiment, fleet.folder)
    is_suspect = _scan(fleet.folder, held_out)
    holdings = _send(fleet, saved.run if saved else 0, files, is_suspect)
    live = {node: model for node, (model, _) in holdings.items()}
    rivals = defaultdict(list)
    for node, (model, withdrawn) in holdings.items():
        if withdrawn and model != name:
            log.info("%s stays off %s, where it was rolled back.", name, fleet.title(node))
        elif model != name and not is_suspect:
            rivals[model].append(node)
    for model, nodes in rivals.items():
        try:
            no_worse, why = held_out.experiment.task.compare(
                *_tally_both(fleet, held_out, name, model, nodes)
            )
        except InputError as error:
            no_worse, why = False, f"the two cannot be compared. {error}"
        where = f"{printable(model)} on {list_titles(map(fleet.title, nodes))}: {printable(why)}"
        if no_worse:
            log.info("%s replaces %s", name, where)
            live |= _switch(fleet, name, nodes)
        else:
            log.warning("%s does not replace %s %s", name, where, PROMOTE)

    with FleetRecord.editing() as record:
        record.live |= {fleet.title(node): model for node, model in live.items() if model}
    log.info(
        "%s is live on: %s", name, list_titles(fleet.title(n) for n in live if live[n] == name)
    )


def _scan(folder: RunFolder, held_out: HeldOut) -> bool:
    """Whether the model is suspected of a backdoor."""
    experiment, dataset, _ = held_out
    clean = dataset.validation or dataset.test
    can_tell = dataset.targets == "classes" and len(dataset.classes) >= FEWEST_CLASSES
    if not (experiment.deploy.scan and clean and can_tell) or experiment.is_personal:
        return False
    log.info("Scanning the model for backdoors, which deploy.scan=false would skip.")
    try:
        _, suspects = examine(open_run(folder.path)[0], clean, folder.path / PICTURE)
    except InputError as error:
        log.warning("Warning: the model cannot be scanned. %s", error)
        return False
    if suspects:
        log.warning("So it goes live nowhere. %s", PROMOTE)
    return bool(suspects)


def model_files(folder: RunFolder) -> dict[str, bytes]:
    """Enough for `fedsys predict`. The summary says nothing of other devices or of the data."""
    summary = folder.summary()
    metrics = summary["metrics"]
    keys = ("format", "versions", "split", "classes", "headline", "model_checksum")
    brief = {key: summary[key] for key in keys if key in summary}
    brief["metrics"] = {
        key: metrics[key]
        for key in ("round", "loss", summary.get("headline", "accuracy"))
        if key in metrics
    }
    files = {name: (folder.path / name).read_bytes() for name in FILES}
    return files | {"summary.json": json.dumps(brief, indent=2).encode() + b"\n"}


def _send(
    fleet: DeployedFleet, run: int, files: dict[str, bytes], is_suspect: bool
) -> dict[int, tuple[str, bool]]:
    """To every device that is online, also one that sat out. It gives what each has live."""
    fleet.discovery.hear_everyone()
    fleet.refresh()
    nodes = sorted(fleet.discovery.online & fleet.discovery.titles.keys(), key=fleet.title)
    holdings = {}
    deliveries = delivery_messages(fleet.folder.path.name, run, files, nodes, is_suspect)
    for node, answer in fleet.ask(deliveries).items():
        if answer.has_error():
            fleet.discovery.warn(node, "model", f"did not take the model: {read_reason(answer)}")
        else:
            holdings[node] = read_live(answer)

    attendance = Attendance.load(fleet.folder.path)
    for node, client in fleet.clients.items():
        attendance.of(fleet.title(node), client).has_model |= node in holdings
    attendance.save(fleet.folder.path)
    holders = {title for title, attendee in attendance.devices.items() if attendee.has_model}
    holders |= set(map(fleet.title, holdings))
    log.info("The final model is on: %s", list_titles(holders))
    if lacking := {*attendance.devices, *fleet.discovery.names.values()} - holders:
        log.warning(
            "Warning: it is not on: %s. To send it again, start the run with resume=true.",
            list_titles(lacking),
        )
    return holdings


def _tally_both(
    fleet: DeployedFleet, held_out: HeldOut, new: str, live: str, nodes: list[int]
) -> tuple[Tally, Tally]:
    """On the server's test data, or else on the held-out samples of the devices with that model."""
    experiment = held_out.experiment
    if held_out.dataset.test and not experiment.is_personal:
        return held_out.tally(Shelf(MODELS), new), held_out.tally(Shelf(MODELS), live)
    scorers = [node for node in nodes if node in fleet.clients]
    answers = fleet.ask(ask_nodes(scorers, f"query.{COMPARE}", run_info(experiment), name=new))
    of_new, of_live = (
        read_tallies(role, answers, experiment.task, fleet.task.classes)
        for role in ("new/", "live/")
    )
    both = [n for n in of_new if n in of_live and of_new[n]["count"] == of_live[n]["count"]]
    if not both or len(both) < QUORUM * len(nodes):
        problem = "".join([f": {read_reason(a)}" for a in answers.values() if a.has_error()][:1])
        raise InputError(f"Only {len(both)} of these devices could score both{problem}.")
    return add_tallies([of_new[n] for n in both]), add_tallies([of_live[n] for n in both])


def _switch(fleet: DeployedFleet, name: str, nodes: list[int]) -> dict[int, str]:
    live = {}
    for node, answer in fleet.ask([switch_message(node, name) for node in nodes]).items():
        if answer.has_error():
            fleet.discovery.warn(node, "model", f"did not switch to {name}: {read_reason(answer)}")
        else:
            live[node], _ = read_live(answer)
    return live
