"""`fedsys fleet`: the commands that look after a provisioned federation."""

import os
import subprocess
import sys
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from fedsys.errors import InputError, RunError
from fedsys.system.files import expand_home

fleet = typer.Typer(help="Look after a provisioned federation.", no_args_is_help=True)

Server = Annotated[
    Path, typer.Option(help="The server's folder.", parser=expand_home, metavar="DIR")
]
Device = Annotated[str, typer.Argument(metavar="DEVICE", help="The device's name.")]
Devices = Annotated[
    list[str] | None, typer.Argument(metavar="[DEVICE]...", help="By default all of them.")
]
Wait = Annotated[float, typer.Option(min=1, help="Seconds for the devices to answer.")]
ControlPort = Annotated[
    int | None,
    typer.Option(min=1, max=65535, help="The server's loopback port for runs, keys and logs."),
]
PASSES_ON = {"allow_extra_args": True, "ignore_unknown_options": True}


@fleet.command()
def register(
    server: Server = Path(),
    wait: Annotated[float, typer.Option(min=0, help="Seconds for the SuperLink to start.")] = 60,
) -> None:
    """Tell the running server the keys that it lacks, and those that have been revoked."""
    from fedsys.provision.registry import Registry

    warn_of_expiry(server)
    print("\n".join(Registry(server).register(wait)) or "The SuperLink is up to date.")


@fleet.command()
def add(
    device: Device,
    server: Server = Path(),
    out: Annotated[Path | None, typer.Option(help="Its folder. By default devices/DEVICE.")] = None,
) -> None:
    """Make a new device's folder and key, and register it with the running server."""
    from fedsys.provision.registry import Registry

    registry = Registry(server)
    folder = expand_home(out or Path("devices", device))
    registry.add(device, folder)
    print(f"Move {folder} to the device, install its requirements.txt, and run its start.sh.")
    print("\n".join(registry.register()))


@fleet.command()
def revoke(device: Device, server: Server = Path()) -> None:
    """Shut a device out at once, and for good."""
    from fedsys.provision.registry import Registry

    registry = Registry(server)
    registry.revoke(device)
    print("\n".join(registry.register()) or f"{device} is revoked.")


@fleet.command()
def status(
    run: Annotated[
        Path | None,
        typer.Argument(metavar="[RUN]", help="By default the server's newest in runs/."),
    ] = None,
    server: Server = Path(),
) -> None:
    """Show who is connected, who answered the last round, what is live, and what is amiss."""
    from fedsys.provision.registry import Registry
    from fedsys.provision.status import describe_fleet, find_newest_run, format_status

    warn_of_expiry(server)
    states = Registry(server).states()
    print(format_status(states, expand_home(run) if run else find_newest_run(server)))
    for line in describe_fleet(server, {name for name in states if states[name] != "revoked"}):
        print(line)


@fleet.command()
def promote(
    devices: Devices = None,
    model: Annotated[
        str,
        typer.Option(metavar="NAME", help="A model's name, or its run's. By default the newest."),
    ] = "",
    server: Server = Path(),
    wait: Wait = 120,
) -> None:
    """Make a model that the devices hold their live one, whatever it scores."""
    from fedsys.app.switching import send_order

    send_order(server, devices or [], model, wait)


@fleet.command()
def rollback(devices: Devices = None, server: Server = Path(), wait: Wait = 120) -> None:
    """Have the devices go back to the model that was live before their present one."""
    from fedsys.app.switching import send_order

    send_order(server, devices or [], None, wait)


@fleet.command()
def upgrade(server: Server = Path(), control_port: ControlPort = None) -> None:
    """Bring a fleet's folders up to this fedsys. Every key and certificate stays as it is."""
    from fedsys.provision.upgrade import upgrade

    print("\n".join(upgrade(server, control_port)))


@fleet.command(context_settings=PASSES_ON, hidden=True)
def serve(
    context: typer.Context, devices_host: str = "127.0.0.1", devices_port: int = 8000
) -> None:
    """Run the server, as its start.sh does. It also takes flower-superlink's flags."""
    from fedsys.provision.registry import GUARDED
    from fedsys.runtime.patches.superlink import run_superlink

    os.environ[GUARDED] = "1"
    run_superlink(devices_host, devices_port, context.args)


@fleet.command(context_settings=PASSES_ON, hidden=True)
def flwr(context: typer.Context, server: Server = Path()) -> None:
    """Run flwr, and sign each run that it starts, as flwr.sh does."""
    from fedsys.provision.signing import run_signed

    run_signed(server, context.args)


@fleet.command()
def renew(
    authority: Annotated[
        Path, typer.Argument(metavar="AUTHORITY", help="The folder that holds ca.key.")
    ],
    server: Server = Path(),
) -> None:
    """Give the server a new certificate, which the devices trust as they are."""
    from fedsys.provision import keys

    keys.renew(expand_home(authority), server)
    end = keys.read_certificate(server / "server.crt").not_valid_after_utc
    print(f"The new certificate lasts until {end:%Y-%m-%d}. Restart the server to use it.")
    for earlier in sorted(server.glob(f"{keys.REPLACED}/ca-*.crt")):
        end = keys.read_certificate(earlier).not_valid_after_utc
        remedy = keys.HAND_OUT.format(earlier)
        print(f"The devices trust the authority only until {end:%Y-%m-%d}. {remedy}")


@fleet.command()
def fetch(
    source: Annotated[str, typer.Argument(metavar="[USER@]HOST:RUN", help="A run on the server.")],
    out: Annotated[Path | None, typer.Option(help="By default runs/NAME.")] = None,
) -> None:
    """Copy a run's folder from the server to this machine, over SSH."""
    # A stock SuperLink has nothing for `flwr pull`.
    host, _, path = source.rpartition(":")
    name = PurePosixPath(path).name
    if not host or name in ("", ".."):
        raise InputError(f"{source!r} should be like server.example.org:/opt/fedsys/runs/fire.")
    out = expand_home(out) if out else Path("runs", name)
    if out.exists():
        raise InputError(f"{out} exists. Choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    # The folder appears whole, or not at all.
    with TemporaryDirectory(prefix=".partial-", dir=out.parent) as scratch:
        copy = Path(scratch, "run").absolute()
        if subprocess.run(["scp", "-r", "-p", "--", source, copy]).returncode:
            raise RunError(f"scp could not copy {source}. Its reason is above.")
        if not (copy / "config.yaml").exists():
            raise InputError(f"{source} is no run's folder: it has no config.yaml.")
        copy.rename(out)
    print(f"The run is in {out}")


def warn_of_expiry(folder: Path) -> None:
    from fedsys.provision.keys import check_expiry

    for warning in check_expiry(folder):
        print(f"Warning: {warning}", file=sys.stderr)
