"""Decodes a set of pictures once. On a device, every message starts a new process."""

import os
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from tempfile import NamedTemporaryFile
from zipfile import BadZipFile

import numpy as np
import PIL

from fedsys.data.download import cache_folder
from fedsys.data.pictures import File, read_picture, resized
from fedsys.errors import InputError


def decoded(root: Path, files: list[File], side: int) -> tuple[np.ndarray, list[str]]:
    """N x side x side x 3 pixels, and for each file why it could not be read, or "".

    The cache has one file for each root and side, which any change to a picture makes stale.
    """
    cached = cache_folder("decoded") / f"{_digest(root.resolve(), side)}.npz"
    signature = _digest(PIL.__version__, [(file.location, file.stamp) for file in files])
    with suppress(OSError, BadZipFile, EOFError, KeyError, ValueError), np.load(cached) as arrays:
        if arrays["signature"] == signature:
            return arrays["pixels"], arrays["problems"].tolist()

    pixels, problems = np.zeros((len(files), side, side, 3), np.uint8), [""] * len(files)
    for row, file in enumerate(files):
        try:
            pixels[row] = resized(read_picture(file), side)
        except InputError as problem:
            problems[row] = str(problem)
    with suppress(OSError):  # a cache that cannot be written only costs time
        cached.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=cached.parent) as partial:  # readable by its owner alone
            np.savez(partial, pixels=pixels, problems=problems, signature=signature)
            partial.flush()
            cached.unlink(missing_ok=True)
            os.link(partial.name, cached)
    return pixels, problems


def _digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()
