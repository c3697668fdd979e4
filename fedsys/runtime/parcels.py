"""Simulated clients' jobs and replies, each cohort's as one row of bytes.

What all of a round's jobs have in common, which is the model as a rule, is packed only once.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedsys.experiment.fleet import RunInfo
from fedsys.experiment.workspace import Workspace
from fedsys.flower.messages import read_orders, write_orders
from fedsys.parts.state import State, view_bytes
from fedsys.runs.memory import Memory
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply
from strategies import CODECS, HOOKS

Parcel = np.ndarray
LENGTH = 8
"""The bytes that give the length of the header, which is JSON. The tensors' bytes follow that."""


def pack(about: Any, states: list[State]) -> Parcel:
    """Unlike safetensors, it keeps the order of the tensors, which is that of the flat weights."""
    index = [[(name, str(t.dtype), t.shape) for name, t in state.items()] for state in states]
    header = json.dumps([about, index]).encode()
    head = np.frombuffer(len(header).to_bytes(LENGTH) + header, np.uint8)
    rows = (view_bytes(tensor).numpy(force=True) for state in states for tensor in state.values())
    return np.concatenate([head, *rows])


def unpack(parcel: Parcel) -> tuple[Any, list[State]]:
    place = LENGTH + int.from_bytes(parcel[:LENGTH].tobytes())
    about, index = json.loads(parcel[LENGTH:place].tobytes())
    states: list[State] = []
    for entries in index:
        states.append({})
        for name, dtype, shape in entries:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype.removeprefix("torch.")))
            if size := tensor.nbytes:
                tensor.view(-1).view(torch.uint8).numpy()[:] = parcel[place : place + size]
            states[-1][name] = tensor
            place += size
    return about, states


# On the server.


def find_common(cohorts: list[list[Job]]) -> State:
    """The tensors that every job downloads."""
    downloads = {id(job.download): job.download for cohort in cohorts for job in cohort}.values()
    first = next(iter(downloads), {})
    return {name: t for name, t in first.items() if all(own.get(name) is t for own in downloads)}


def pack_jobs(cohort: list[Job], common: State) -> Parcel:
    downloads = {id(job.download): job.download for job in cohort}
    orders = [(write_orders(job), [*downloads].index(id(job.download))) for job in cohort]
    rest = [{n: t for n, t in own.items() if n not in common} for own in downloads.values()]
    return pack([orders, [list(own) for own in downloads.values()]], rest)


def unpack_replies(parcel: Parcel) -> list[Reply]:
    about, states = unpack(parcel)
    return [
        Reply(arrays, metrics, size, uncompressed if shows else None)
        for (metrics, size, shows), arrays, uncompressed in zip(
            about, states[::2], states[1::2], strict=True
        )
    ]


# On a worker.


def unpack_jobs(parcel: Parcel, common: State) -> list[Job]:
    """Jobs that shared one download on the server do so here, as a cohort then reads it once."""
    (orders, names), rest = unpack(parcel)
    downloads = [
        {name: (own if name in own else common)[name] for name in order}
        for order, own in zip(names, rest, strict=True)
    ]
    return [read_orders(own, downloads[place], CODECS, HOOKS) for own, place in orders]


def answer_parcel(workspace: Workspace, run: RunInfo, common: State, parcel: Parcel) -> Parcel:
    cohort = unpack_jobs(parcel, common)
    memories = [Memory(Path(run.memory, str(job.client)), run.checkpoint) for job in cohort]
    replies = workspace.answer(cohort, memories)
    about = [(own.metrics, own.bytes, own.uncompressed is not None) for own in replies]
    return pack(about, [state for own in replies for state in (own.arrays, own.uncompressed or {})])
