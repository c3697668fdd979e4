"""Keeps a running SuperLink in step with the keys in the server's folder."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import httpx

from fedsys.errors import InputError, RunError, unknown
from fedsys.provision.federation import RECORD, REVOKED, check_names, read_link, write_device
from fedsys.provision.keys import public_key, read_certificate
from fedsys.runtime.patches import Control, Registration

STATES = {"registered": "never seen", "unregistered": "revoked"}
"""Our words for Flower's. The other two are online and offline."""
UNKNOWN = "not registered"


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
        """Register what the SuperLink lacks, and unregister the revoked. It says what it did."""
        allowed, revoked = self._keys()
        changes = []
        with self._reaching():
            nodes = self._nodes(wait)
            for key, name in revoked.items():
                if key in nodes and nodes[key].status != "unregistered":
                    self.control.unregister(nodes[key].node)
                    changes.append(f"{name} is revoked.")
            for key, name in allowed.items():
                if key not in nodes:
                    self.control.register(key)
                    changes.append(f"{name} is registered.")
                elif nodes[key].status == "unregistered":
                    changes.append(f"{name} was unregistered for good. Revoke it, and add it anew.")
        return changes

    def states(self) -> dict[str, str]:
        """Of each device, by name. A name that was revoked and added anew has its new key's."""
        allowed, revoked = self._keys()
        with self._reaching():
            nodes = self._nodes()
        states = {}
        for key, name in revoked.items():
            pending = key in nodes and nodes[key].status != "unregistered"
            states[name] = "revoked, but still registered" if pending else "revoked"
        for key, name in allowed.items():
            status = nodes[key].status if key in nodes else UNKNOWN
            states[name] = STATES.get(status, status)
        return dict(sorted(states.items()))

    def add(self, name: str, folder: Path) -> None:
        """Write a new device's folder, and its public key into the server's."""
        check_names([name], self.server)
        if (self.server / "keys" / f"{name}.pub").exists():
            raise InputError(f"There is a device named {name}. To replace it, revoke it first.")
        if folder.exists():
            raise InputError(f"{folder} exists. Move it away, or choose another --out.")
        # A folder of the first release has the record only beside it.
        link = read_link(self.server) or read_link(self.server.absolute().parent)
        if not link:
            raise InputError(f"Copy {RECORD}, which `fedsys provision` wrote, into {self.server}.")
        write_device(name, folder, self.server, link, (self.server / "ca.crt").read_bytes())

    def revoke(self, name: str) -> None:
        """Move its key to revoked/, where it outlasts the SuperLink's database."""
        paths = {path.stem: path for path in self.server.glob("keys/*.pub")}
        if name in paths:
            digest = sha256(paths[name].read_bytes()).hexdigest()[:8]
            (self.server / REVOKED).mkdir(exist_ok=True)
            paths[name].replace(self.server / REVOKED / f"{name}-{digest}.pub")
        elif name not in self._keys()[1].values():
            raise unknown("device", name, paths)

    def _keys(self) -> tuple[dict[bytes, str], dict[bytes, str]]:
        """The names of the allowed keys, and of the revoked. One that is in both is revoked."""
        revoked = {
            public_key(path): path.stem.rpartition("-")[0] or path.stem
            for path in sorted(self.server.glob(f"{REVOKED}/*.pub"))
        }
        listed = {public_key(path): path.stem for path in sorted(self.server.glob("keys/*.pub"))}
        return {key: name for key, name in listed.items() if key not in revoked}, revoked

    def _nodes(self, wait: float = 0) -> dict[bytes, Registration]:
        deadline = time.monotonic() + wait
        while True:
            try:
                return self.control.nodes()
            except httpx.ConnectError as error:
                if time.monotonic() >= deadline or "CERTIFICATE" in str(error):
                    raise
            time.sleep(0.25)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPStatusError as error:
            raise RunError(f"The SuperLink refused: {error.response.text:.300}") from None
        except httpx.HTTPError as error:
            raise RunError(
                f"Cannot reach the SuperLink at {self.address} ({error}). Start it with start.sh, "
                "and then run register.sh."
            ) from None
