"""Fetches a data set from its official address, once."""

import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import is_zipfile

import requests
from rich.progress import DownloadColumn, Progress

from fedsys.errors import InputError
from fedsys.system.files import expanded

PAUSES = (1, 4)
"""The seconds before the second and the third attempt."""
Check = Callable[[Path], None]
"""Raises OSError for a file that is not the one that was asked for."""


def cache_folder(name: str) -> Path:
    return expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "fedsys" / name


def must_be_a_zip(path: Path) -> None:
    if not is_zipfile(path):
        raise OSError("the answer was not a zip file")


def fetch(urls: Iterable[str], folder: Path, check: Check = must_be_a_zip) -> Path:
    """Download the files that `folder` lacks, and return it."""
    for url in urls:
        target = folder / url.rsplit("/", 1)[1]
        try:
            if not target.exists():
                _download_with_retries(url, target, check)
        except OSError as error:
            cause = "no connection" if isinstance(error, requests.ConnectionError) else error
            raise InputError(
                f"Could not download {url}: {cause}. Check the network, or fetch that file "
                f"elsewhere and save it as {target}, or set data.path to a copy of the data."
            ) from None
    return folder


def _download_with_retries(url: str, target: Path, check: Check) -> None:
    for pause in PAUSES:
        try:
            return _download(url, target, check)
        except requests.RequestException as error:
            status = 500 if error.response is None else error.response.status_code
            if 400 <= status < 500 and status not in (408, 429):  # asking again would not help
                raise
        time.sleep(pause)
    return _download(url, target, check)


def _download(url: str, target: Path, check: Check) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Only a whole archive gets the target's name, so a broken download is never taken for one.
    with (
        requests.get(url, stream=True, timeout=30) as response,
        TemporaryDirectory(prefix=".", dir=target.parent) as scratch,
    ):
        response.raise_for_status()
        partial = Path(scratch, target.name)
        size = int(response.headers.get("Content-Length", 0)) or None
        with (
            Progress(*Progress.get_default_columns(), DownloadColumn()) as progress,
            partial.open("wb") as file,
        ):
            task = progress.add_task(target.name, total=size)
            for chunk in response.iter_content(1 << 16):
                progress.advance(task, file.write(chunk))
        check(partial)
        partial.replace(target)
