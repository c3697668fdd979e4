"""`flwr`, with the operator's signature on each run that it starts."""

import io
import json
import os
import secrets
from collections.abc import Collection, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from zipfile import Path as ZipPath

from fedsys.errors import InputError
from fedsys.experiment.config import FlatConfig, find_config, read_overrides, read_yaml, to_layer
from fedsys.provision.keys import SIGNER, SIGNING_KEY, read_signer, read_signing_key
from fedsys.runtime.patches.control import Config, run_flwr
from fedsys.runtime.signatures import NONCE, PEERS, SETTINGS, SIGNATURE, sign
from fedsys.system.files import expand_home


def run_signed(server: Path, arguments: Sequence[str]) -> None:
    run_flwr(arguments, partial(sign_run, server), [SETTINGS, PEERS, NONCE, SIGNATURE])


def sign_run(server: Path, bundle: bytes, defaults: Config, given: Config) -> Config:
    """What a run config needs beside the `given` values, for devices to take the run."""
    path = expand_home(os.environ.get("FEDSYS_SIGNING_KEY") or server / SIGNING_KEY)
    key = read_signing_key(path)
    if (server / SIGNER).exists() and key.public_key() != read_signer(server / SIGNER):
        raise InputError(f"{path} is not the key of {server / SIGNER}. It is another fleet's.")
    config = defaults | given
    added = {}
    if {"preset", "overrides"} <= config.keys():  # or it is an app of the operator's own
        presets = [file.stem for file in ZipPath(io.BytesIO(bundle), "configs/").iterdir()]
        with chdir(server):  # where the run works
            added[SETTINGS] = read_settings(
                str(config["preset"]), str(config["overrides"]), presets
            )
        added |= {PEERS: list_peers(server), NONCE: secrets.token_hex(16)}
    return added | {SIGNATURE: sign(key, bundle, given | added)}


def list_peers(server: Path) -> str:
    keys = sorted(server.glob("keys/*.pub"))
    return json.dumps({key.stem: key.read_text("utf-8", "replace").strip() for key in keys})


def read_settings(name: str | None, overrides: str, presets: Collection[str]) -> str:
    """The preset that a config rests on, which is in the bundle, and each layer above it."""
    layers: dict[Path, FlatConfig] = {}
    folder = Path()
    while name and name not in presets:
        path = find_config(name, start=folder).resolve()
        if path in layers:
            raise InputError(f"{path} extends itself, directly or through another file.")
        layers[path] = to_layer(read_yaml(path), path)
        name, folder = layers[path].pop("extends", None), path.parent
    return json.dumps([name, [*reversed(layers.values()), read_overrides(overrides)]])
