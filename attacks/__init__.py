"""Byzantine attacks, as plain functions on tensors."""

from attacks.colluding import adaptive_minmax, alie, ipm, minmax, minsum
from attacks.local import label_flip, noise, sign_flip
from attacks.settings import CollusiveAttack, LocalAttack

__all__ = [
    "CollusiveAttack",
    "LocalAttack",
    "adaptive_minmax",
    "alie",
    "ipm",
    "label_flip",
    "minmax",
    "minsum",
    "noise",
    "sign_flip",
]
