"""Lays out a folder for the server and one for each device."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from fedsys.errors import InputError, unknown
from fedsys.provision import keys, scripts
from fedsys.provision.keys import write_new
from fedsys.provision.scripts import Link
from fedsys.provision.wheel import wheel, wheel_name

DEFAULT_PORTS = {"grpc": 9092, "https": 8000}
RECORD = "federation.json"
REVOKED = "revoked"
"""The folder, in the server's, of the keys that it must never register again."""


def provision(
    address: str,
    devices: Sequence[str],
    out: Path,
    transport: str | None = None,
    control_port: int = DEFAULT_PORTS["https"],
) -> Link:
    """Write what is missing under `out`, and change nothing that is there."""
    earlier = read_link(out)
    installed = "grpc" if version("flwr").startswith("1.39.") else "https"
    link = _link(address, transport or (earlier.transport if earlier else installed), control_port)
    if earlier and earlier[:3] != link[:3]:
        raise InputError(
            f"{out} is for {earlier.address} over {earlier.transport}. Give that address to add "
            "devices, or another --out."
        )
    link = earlier or link
    server = out / "server"
    check_names(devices, server)

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority = keys.certificates(out / "authority", server, link.host, first=not earlier)
    for folder in (out, server):
        write_new(folder / RECORD, json.dumps(link._asdict(), indent=2) + "\n")
    _machine(server, link, scripts.server(link), "fedsys server", is_server=True)
    write_new(server / "flwr.sh", scripts.flwr(link), 0o755)
    write_new(server / "register.sh", scripts.REGISTER, 0o755)
    for name in devices:
        folder = out / "devices" / name
        # If the server has its key and the folder is gone, that has moved to its device.
        if folder.exists() or not (server / "keys" / f"{name}.pub").exists():
            write_device(name, folder, server, link, authority)
    return link


def write_device(name: str, folder: Path, server: Path, link: Link, authority: bytes) -> None:
    """Write what the device's folder lacks, and give the server its public key."""
    public = server / "keys" / f"{name}.pub"
    if not public.exists():
        key = keys.device_key(folder / "node.key")
        if key in (path.read_bytes() for path in server.glob(f"{REVOKED}/*.pub")):
            raise InputError(
                f"The key in {folder} is revoked. Move that folder away for a new one."
            )
        write_new(public, key)
    write_new(folder / "ca.crt", authority)
    _machine(folder, link, scripts.device(link, name), f"fedsys device {name}", is_server=False)


def read_link(folder: Path) -> Link | None:
    if not (folder / RECORD).exists():
        return None
    try:
        return Link(**json.loads((folder / RECORD).read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{folder / RECORD} is damaged. Copy it again.") from None


def _machine(folder: Path, link: Link, start: str, description: str, is_server: bool) -> None:
    write_new(folder / "start.sh", start, 0o755)
    write_new(folder / "fedsys.service", scripts.unit(description, is_server))
    write_new(folder / "requirements.txt", scripts.requirements(link, is_server))
    write_new(folder / wheel_name(), wheel())


def _link(address: str, transport: str, control_port: int) -> Link:
    if transport not in DEFAULT_PORTS:
        raise unknown("transport", transport, DEFAULT_PORTS)
    with suppress(ValueError):
        url = urlsplit(f"//{address}")
        host, port = url.hostname or "", url.port or DEFAULT_PORTS[transport]
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", host):
            ip_address(host)
        if re.fullmatch(r"[\w.:\[\]-]+", address) and host not in ("0.0.0.0", "::"):
            if transport == "grpc" and port == control_port:
                raise InputError(
                    f"Over gRPC, port {port} is for control. Change it, or --control-port."
                )
            return Link(host, port, transport, control_port if transport == "grpc" else port)
    raise InputError(
        f"{address!r} is no address at which devices can reach the server. Give HOST or "
        "HOST:PORT, such as server.example.org, 192.0.2.10:9092 or [2001:db8::1]."
    )


def check_names(devices: Sequence[str], server: Path) -> None:
    """Names go into file names and shell commands, so they are kept plain."""
    spelled = {key.stem.casefold(): key.stem for key in server.glob("keys/*.pub")}
    for position, name in enumerate(devices):
        if not re.fullmatch(r"\w[\w.-]{0,62}", name):
            raise InputError(
                f"{name!r} cannot name a device. Use up to 63 letters, digits, _, . and -."
            )
        if name in devices[:position] or spelled.setdefault(name.casefold(), name) != name:
            raise InputError(f"Two devices are named {name!r}, letter case aside. Rename one.")
