"""Keeps a running SuperLink in step with the keys in the server's folder."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import httpx
from flwr.app import Context

from fedsys.errors import InputError, RunError, unknown
from fedsys.provision.federation import REVOKED, check_names, refuse_unsafe, write_device
from fedsys.provision.keys import check_expiry, public_key, read_certificate
from fedsys.provision.link import read_link
from fedsys.runs.devices import FleetRecord
from fedsys.runtime.patches.control import Control, Registration
from fedsys.runtime.signatures import SIGNATURE
from fedsys.system.terminal import log

STATES = {"registered": "never seen", "unregistered": "revoked"}
"""Our words for Flower's. The other two are online and offline."""
UNKNOWN = "not registered"
GUARDED = "FEDSYS_GUARDED_SUPERLINK"
"""In the environment of the runs of a SuperLink that `fedsys fleet serve` has started."""


class Registry:
    """The folder is the truth: keys/ says who may connect, and revoked/ who may not."""

    def __init__(self, server: Path) -> None:
        script = server / "flwr.sh"
        found = script.exists() and re.search(r'^address = "(.+)"$', script.read_text(), re.M)
        if not found:
            raise InputError(f"{server.absolute()} is no server's folder. Give that as --server.")
        self.server = server
        self.address = found[1]
        read_certificate(server / "ca.crt")
        self.control = Control(self.address, (server / "ca.crt").read_bytes())

    def register(self, wait: float = 0) -> list[str]:
        """Register what the SuperLink lacks, and unregister all others. It says what it did."""
        with self._explain_failures():
            nodes = self._fetch_nodes(wait)
            changes = self._expel(nodes)
            allowed, _ = self._read_keys()
            for key, name in allowed.items():
                if key not in nodes:
                    self.control.register(key)
                    changes.append(f"{name} is registered.")
                elif nodes[key].status == "unregistered":
                    changes.append(f"{name} was unregistered for good. Revoke it, and add it anew.")
        return changes

    def states(self) -> dict[str, str]:
        """Of each device, by name. A name that was revoked and added anew has its new key's."""
        with self._explain_failures():
            nodes = self._fetch_nodes()
            self._expel(nodes)
        allowed, revoked = self._read_keys()
        strangers = nodes.keys() - allowed.keys() - revoked.keys()
        states = dict.fromkeys(map(_name_stranger, strangers), "not ours, so removed")
        states |= dict.fromkeys(revoked.values(), "revoked")
        for key, name in allowed.items():
            status = nodes[key].status if key in nodes else UNKNOWN
            states[name] = STATES.get(status, status)
        return dict(sorted(states.items()))

    def names(self) -> dict[int, str]:
        """The name that each node's key gives it. Any other node is unregistered."""
        with self._explain_failures():
            nodes = self._fetch_nodes()
            for change in self._expel(nodes):
                log.warning("Warning: %s", change)
        allowed, _ = self._read_keys()
        return {nodes[key].node: name for key, name in allowed.items() if key in nodes}

    def add(self, name: str, folder: Path) -> None:
        """Write a new device's folder, and its public key into the server's."""
        refuse_unsafe(self.server)
        check_names([name], self.server)
        if (self.server / "keys" / f"{name}.pub").exists():
            raise InputError(f"There is a device named {name}. To replace it, revoke it first.")
        if folder.exists():
            raise InputError(f"{folder} exists. Move it away, or choose another --out.")
        link = read_link(self.server)
        write_device(name, folder, self.server, link, (self.server / "ca.crt").read_bytes())

    def revoke(self, name: str) -> None:
        """Move its key to revoked/, where it outlasts the SuperLink's database."""
        paths = {path.stem: path for path in self.server.glob("keys/*.pub")}
        if name in paths:
            digest = sha256(paths[name].read_bytes()).hexdigest()[:8]
            (self.server / REVOKED).mkdir(exist_ok=True)
            paths[name].replace(self.server / REVOKED / f"{name}-{digest}.pub")
            with FleetRecord.editing(self.server) as record:  # its name may go to another device
                record.live.pop(name, None)
                record.warnings.pop(name, None)
        elif name not in self._read_keys()[1].values():
            raise unknown("device", name, paths)

    def _expel(self, nodes: dict[bytes, Registration]) -> list[str]:
        """The keys are read after the `nodes`, so that a device which is just added stays."""
        allowed, revoked = self._read_keys()
        changes = []
        for key, (node, status) in nodes.items():
            if key not in allowed and status != "unregistered":
                self._unregister(key, node)
                stranger = f"{_name_stranger(key)} is not ours, and is removed."
                changes.append(f"{revoked[key]} is revoked." if key in revoked else stranger)
        return changes

    def _unregister(self, key: bytes, node: int) -> None:
        try:
            self.control.unregister(node)
        except httpx.HTTPStatusError:
            # A run that is going on expels a revoked device too, and may have been first.
            if (now := self.control.nodes().get(key)) and now.status != "unregistered":
                raise

    def _read_keys(self) -> tuple[dict[bytes, str], dict[bytes, str]]:
        """The names of the allowed keys, and of the revoked. One that is in both is revoked."""
        if not (self.server / "keys").is_dir():  # or every device would be shut out for good
            raise InputError(f"{self.server.absolute()} has no folder keys/. Bring it back.")
        revoked = {
            public_key(path): path.stem.rpartition("-")[0] or path.stem
            for path in sorted(self.server.glob(f"{REVOKED}/*.pub"))
        }
        listed = {public_key(path): path.stem for path in sorted(self.server.glob("keys/*.pub"))}
        return {key: name for key, name in listed.items() if key not in revoked}, revoked

    def _fetch_nodes(self, wait: float = 0) -> dict[bytes, Registration]:
        deadline = time.monotonic() + wait
        while True:
            try:
                return self.control.nodes()
            except httpx.ConnectError as error:
                if time.monotonic() >= deadline or "CERTIFICATE" in str(error):
                    raise
            time.sleep(0.25)

    @contextmanager
    def _explain_failures(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPStatusError as error:
            raise RunError(f"The SuperLink refused: {error.response.text:.300}") from None
        except httpx.HTTPError as error:
            raise RunError(
                f"Cannot reach the SuperLink at {self.address} ({error}). Start it with start.sh, "
                "and then run register.sh."
            ) from None


def open_roster(context: Context) -> Callable[[], dict[int, str]] | None:
    """For a ServerApp, which works in the server's folder. A trial's stock SuperLink has none."""
    server = Path()
    if not (server / "flwr.sh").exists():
        return None
    refuse_unsafe(server)
    if GUARDED not in os.environ:
        raise InputError(
            "This SuperLink does not guard its port. After `fedsys fleet upgrade`, stop it and "
            "start it with start.sh."
        )
    if not context.run_config.get(SIGNATURE):
        raise InputError("The run is not signed, so no device would take it. Use flwr.sh.")
    for warning in check_expiry(server):
        log.warning("Warning: %s", warning)
    return Registry(server).names


def _name_stranger(key: bytes) -> str:
    """No device's name has a space."""
    return f"key {sha256(key).hexdigest()[:12]}"
