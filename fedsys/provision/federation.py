"""Lays out a folder for the server and one for each device."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fedsys.errors import InputError
from fedsys.provision import keys, scripts
from fedsys.provision.keys import SIGNER, write_new
from fedsys.provision.link import RECORD, Link, parse_link, read_link
from fedsys.runtime.patches import speaks_grpc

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
    earlier = read_link(out) if (out / RECORD).exists() else None
    installed = "grpc" if speaks_grpc() else "https"
    transport = transport or (earlier.transport if earlier else installed)
    link = parse_link(address, transport, control_port)
    if earlier and earlier[:3] != link[:3]:
        raise InputError(
            f"{out} is for {earlier.address} over {earlier.transport}. Give that address to add "
            "devices, or another --out."
        )
    if earlier and earlier.control_port != earlier.port:  # devices must never reach control
        link = earlier
    server = out / "server"
    refuse_unsafe(server)
    check_names(devices, server)

    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority = keys.make_certificates(out / "authority", server, link.host, first=not earlier)
    if earlier and not (server / SIGNER).exists():  # a second key would sign for no device
        for known in sorted(out.glob(f"devices/*/{SIGNER}")):
            write_new(server / SIGNER, known.read_bytes())
    keys.make_signer(server)
    write_new(out / RECORD, link.to_json())
    write_files(server, scripts.render_server(link))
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
    write_files(folder, scripts.render_device(link, name, (server / SIGNER).read_bytes()))


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_new(folder / name, content, 0o755 if name.endswith(".sh") else 0o644)


def refuse_unsafe(server: Path) -> None:
    if (server / "flwr.sh").exists() and not (server / SIGNER).exists():
        raise InputError(
            f"The fleet of {server.absolute()} has no {SIGNER}, so its devices would run anyone's "
            "code. Run `fedsys fleet upgrade` in that folder, which keeps every key."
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
