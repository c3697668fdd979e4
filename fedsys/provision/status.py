"""Who is connected, who has answered, and which model is live."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from fedsys.errors import InputError
from fedsys.runs.devices import Attendance, Attendee, FleetRecord
from fedsys.system.terminal import format_table, printable

HEADER = ("device", "connection", "client", "last round", "final model")


def find_newest_run(server: Path) -> Path | None:
    records = server.glob(f"runs/*/{Attendance.file}")
    newest = max(records, key=lambda path: path.stat().st_mtime, default=None)
    return newest and newest.parent


def format_status(states: dict[str, str], run: Path | None) -> str:
    """`states` has each device's connection. The other columns are from `run`."""
    if run is None:
        return format_table([HEADER[:2], *states.items()])
    if not (run / Attendance.file).exists():
        raise InputError(
            f"{run} has no {Attendance.file}. Give a deployed run that has done a round."
        )
    attendance = Attendance.load(run)
    rows: list[tuple[str, ...]] = [HEADER]
    for name in sorted(states.keys() | attendance.devices.keys()):
        part = _describe_attendance(attendance.devices.get(name), attendance.round)
        rows.append((name, states.get(name, "no key of that name"), *part))
    return f"{printable(str(run))}, after round {attendance.round}:\n{format_table(rows)}"


def describe_fleet(server: Path, devices: Collection[str]) -> list[str]:
    """Which model is live where, and what is amiss with each of these devices."""
    record = FleetRecord.load(server)
    holders: dict[str, list[str]] = defaultdict(list)
    for device, model in sorted(record.live.items()):
        holders[model] += [device] * (device in devices)
    lines = [f"{model} is live on: {', '.join(own)}" for model, own in holders.items() if own]
    if record.delivered:
        lines.append(f"The newest model is {record.newest()}.")
    for device in sorted(record.warnings.keys() & devices):
        lines += [f"Warning: {device} {text}" for text in record.warnings[device].values()]
    return list(map(printable, lines))


def _describe_attendance(attendee: Attendee | None, last_round: int) -> tuple[str, str, str]:
    if attendee is None:
        return "-", "not in the run", "no"
    answer = "answered"
    if attendee.answered != last_round:
        answer = "no answer" if attendee.asked == last_round else "not asked"
        answer += f" (last in {attendee.answered})" if attendee.answered else ""
    return str(attendee.client), answer, "yes" if attendee.has_model else "no"
