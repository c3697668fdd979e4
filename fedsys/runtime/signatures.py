"""The operator's signature over a run: its app's bundle, and its run config. It needs no torch."""

import json
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from fedsys.errors import InputError

SIGNATURE = "signature"
SETTINGS = "signed-settings"
"""What the run config's `preset` and `overrides` stood for, as a config file is on no device."""
PEERS = "signed-peers"
"""The devices' public keys by name, by which they know each other in a secure sum."""
NONCE = "signed-nonce"
"""Sets apart two signatures over the same app and settings."""
CAP = Path("privacy.yaml")
"""A device with this in its folder runs its own fedsys, and none that comes with a run."""
VERIFIED = "signature-verified"
"""A device's SuperNode adds this to the run config that the app sees."""


def sign(key: Ed25519PrivateKey, bundle: bytes, config: Mapping[str, object]) -> str:
    return key.sign(_statement(bundle, config)).hex()


def verify(key: Ed25519PublicKey, bundle: bytes, config: Mapping[str, object]) -> None:
    if not config.get(SIGNATURE):
        raise InputError("The run is not signed. Start it with the server's flwr.sh.")
    try:
        key.verify(bytes.fromhex(str(config[SIGNATURE])), _statement(bundle, config))
    except (InvalidSignature, ValueError):
        raise InputError(
            "The run's signature does not hold: its app or its settings were changed after they "
            "were signed, or the key was not that of this device's signing.pub."
        ) from None


def _statement(bundle: bytes, config: Mapping[str, object]) -> bytes:
    settings = {key: value for key, value in config.items() if key != SIGNATURE}
    return json.dumps(["fedsys run", sha256(bundle).hexdigest(), settings], sort_keys=True).encode()
