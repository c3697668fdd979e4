"""A large confusion matrix in metrics.jsonl, where it has at most a cell for each sample."""

from typing import Any

MAX_WHOLE = 100
"""With up to so many classes it stays a list of rows."""
SPARSE = "confusion/sparse"


def pack_confusion(metrics: dict[str, Any]) -> dict[str, Any]:
    rows = metrics.get("confusion", ())
    if len(rows) <= MAX_WHOLE:
        return metrics
    cells = [[true, given, n] for true, row in enumerate(rows) for given, n in enumerate(row) if n]
    others = {name: value for name, value in metrics.items() if name != "confusion"}
    return others | {SPARSE: {"shape": [len(rows), len(rows[0])], "cells": cells}}


def unpack_confusion(metrics: dict[str, Any]) -> dict[str, Any]:
    if SPARSE not in metrics:
        return metrics
    height, width = metrics[SPARSE]["shape"]
    rows = [[0] * width for _ in range(height)]
    for true, given, count in metrics[SPARSE]["cells"]:
        rows[true][given] = count
    return {name: value for name, value in metrics.items() if name != SPARSE} | {"confusion": rows}
