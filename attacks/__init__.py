"""Byzantine attacks, as plain functions on tensors."""

from attacks.backdoor import Backdoor
from attacks.base import CollusiveAttack, LocalAttack
from attacks.formulas import (
    adaptive_minmax,
    alie,
    decoy,
    drift,
    ipm,
    label_flip,
    minmax,
    minsum,
    noise,
    sign_flip,
    split,
)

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
