"""Lays out a folder for the server and one for each device."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from fedsys.errors import InputError, unknown
from fedsys.provision import keys, scripts
from fedsys.provision.keys import SIGNER, write_new
from fedsys.provision.scripts import Link
from fedsys.runtime.patches import speaks_grpc

DEFAULT_PORTS = {"grpc": 9092, "https": 8000}
RECORD = "federation.json"
REVOKED = "revoked"
"""The folder, in the server's, of the keys that it must never register again."""


def provision(
    address: str,
    devices: Sequence[str],
    out: Path,
    transport: str | None = None,
    control_port: int | None = None,
) -> Link:
    """Write what is missing under `out`, and change nothing that is there."""
    earlier = read_link(out)
    installed = "grpc" if speaks_grpc() else "https"
    link = _link(address, transport or (earlier.transport if earlier else installed), control_port)
    if earlier and earlier[:3] != link[:3]:
        raise InputError(
            f"{out} is for {earlier.address} over {earlier.transport}. Give that address to add "
            "devices, or another --out."
        )
    link = earlier or link
    if link.control_port == link.port:  # as a record of format 1 or 2 has it under HTTPS
        link = link._replace(control_port=control_port_for(link.port, link.transport, control_port))
    server = out / "server"
    refuse_unsafe(server)
    check_names(devices, server)

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority = keys.certificates(out / "authority", server, link.host, first=not earlier)
    if earlier and not (server / SIGNER).exists():  # a second key would sign for no device
        for known in sorted(out.glob(f"devices/*/{SIGNER}")):
            write_new(server / SIGNER, known.read_bytes())
    keys.make_signer(server)
    for folder in (out, server):
        write_new(folder / RECORD, record_of(link))
    write_files(server, scripts.machine(link, None))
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
    write_files(folder, scripts.machine(link, name) | {SIGNER: (server / SIGNER).read_bytes()})


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_new(folder / name, content, 0o755 if name.endswith(".sh") else 0o644)


def refuse_unsafe(server: Path) -> None:
    if (server / "flwr.sh").exists() and not (server / SIGNER).exists():
        raise InputError(
            f"The fleet of {server.absolute()} has no {SIGNER}, so its devices would run anyone's "
            "code. Run `fedsys fleet upgrade` in that folder, which keeps every key."
        )


def record_of(link: Link) -> bytes:
    return json.dumps(link._asdict(), indent=2).encode() + b"\n"


def control_port_for(port: int, transport: str, wanted: int | None) -> int:
    if wanted == port:
        raise InputError(f"Port {port} cannot serve both devices and control. Change one of them.")
    if wanted:
        return wanted
    if transport == "grpc" and port != DEFAULT_PORTS["https"]:
        return DEFAULT_PORTS["https"]
    return port + 1 if port < 65_535 else port - 1


def read_link(folder: Path) -> Link | None:
    if not (folder / RECORD).exists():
        return None
    try:
        return Link(**json.loads((folder / RECORD).read_bytes()))
    except (ValueError, TypeError):
        raise InputError(f"{folder / RECORD} is damaged. Copy it again.") from None


def link_of(server: Path) -> Link:
    # A folder of the first release has the record only beside it.
    link = read_link(server) or read_link(server.absolute().parent)
    if not link:
        raise InputError(f"Copy {RECORD}, which `fedsys provision` wrote, into {server}.")
    return link


def _link(address: str, transport: str, control_port: int | None) -> Link:
    if transport not in DEFAULT_PORTS:
        raise unknown("transport", transport, DEFAULT_PORTS)
    with suppress(ValueError):
        url = urlsplit(f"//{address}")
        host, port = url.hostname or "", url.port or DEFAULT_PORTS[transport]
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", host):
            ip_address(host)
        if re.fullmatch(r"[\w.:\[\]-]+", address) and host not in ("0.0.0.0", "::"):
            return Link(host, port, transport, control_port_for(port, transport, control_port))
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
