"""Fetches a data set from its official address, once."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import is_zipfile

import requests
from rich.progress import DownloadColumn, Progress

from fedsys.errors import InputError


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fedsys", name)


def fetch(urls: Iterable[str], folder: Path) -> Path:
    """Download the zips that `folder` lacks, and return it."""
    for url in urls:
        target = folder / url.rsplit("/", 1)[1]
        try:
            if not target.exists():
                _download(url, target)
        except OSError as error:
            raise download_failed(url, error) from None
    return folder


def download_failed(url: str, error: Exception) -> InputError:
    cause = "no connection" if isinstance(error, requests.ConnectionError) else error
    return InputError(
        f"Could not download {url}: {cause}. Check the network, or fetch the data elsewhere "
        "and set data.path to it."
    )


def _download(url: str, target: Path) -> None:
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
        if not is_zipfile(partial):
            raise OSError("the answer was not a zip file")
        partial.replace(target)
