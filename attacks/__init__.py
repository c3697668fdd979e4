"""Byzantine attacks, as plain functions on tensors."""

from attacks.backdoor import Backdoor
from attacks.base import CollusiveAttack, LocalAttack
from attacks.colluding import adaptive_minmax, alie, decoy, ipm, minmax, minsum, split
from attacks.local import drift, label_flip, noise, sign_flip

__all__ = [
    "Backdoor",
    "CollusiveAttack",
    "LocalAttack",
    "adaptive_minmax",
    "alie",
    "decoy",
    "drift",
    "ipm",
    "label_flip",
    "minmax",
    "minsum",
    "noise",
    "sign_flip",
    "split",
]
