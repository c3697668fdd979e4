"""Brings the folders of a provisioned fleet up to this fedsys, with the keys that they have.

What an older release's folders lack is made up for here, and the other commands refuse them.
"""

from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path

from fedsys.errors import InputError
from fedsys.provision import scripts
from fedsys.provision.federation import write_files
from fedsys.provision.keys import REPLACED, make_signer, write_new
from fedsys.provision.link import RECORD, choose_control_port, read_link


def upgrade(server: Path, control_port: int | None) -> Iterator[str]:
    """It says what is left to do. A device whose folder is not here gets one with no key in it."""
    server = server.resolve()
    if not (server / "server.crt").exists() and (server / "server/server.crt").exists():
        server /= "server"
    if not (server / "server.crt").exists():
        raise InputError(f"{server} is no server's folder. Give that as --server.")
    # It may still lie where it was provisioned. The oldest folders have their record only there.
    homes = [server.parent, server] if (server.parent / RECORD).exists() else [server]
    link = read_link(server if (server / RECORD).exists() else homes[0])
    if control_port or link.control_port == link.port:  # older fleets on HTTPS have only one port
        control_port = choose_control_port(link.port, link.transport, control_port)
        link = link._replace(control_port=control_port)

    _replace(homes[0], {RECORD: link.to_json()})
    _replace(server, scripts.render_server(link))
    signer = make_signer(server)
    folders = []
    for name in sorted(key.stem for key in server.glob("keys/*.pub")):
        places = [home / "devices" / name for home in homes]
        folders.append(next((own for own in places if (own / "node.key").exists()), places[0]))
        _replace(folders[-1], scripts.render_device(link, name, signer))

    install = "run `venv/bin/pip install -r requirements.txt`, and restart start.sh or the service"
    yield f"Runs, keys and logs are now on the server's loopback, at port {link.control_port}."
    yield f"1. In {server}, {install}. Until then the old server runs on."
    yield f"2. Copy the files in each of these into that device's folder. There, {install}."
    yield from (f"   {folder}" for folder in folders)
    yield "3. See `fedsys fleet status` for keys that were not yours."


def _replace(folder: Path, files: Mapping[str, bytes]) -> None:
    """What the operator may have edited is kept."""
    for name, content in files.items():
        path = folder / name
        if path.exists() and (old := path.read_bytes()) != content:
            write_new(folder / REPLACED / f"{sha256(old).hexdigest()[:8]}-{name}", old)
            path.unlink()
    write_files(folder, files)
