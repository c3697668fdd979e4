"""What is known of a data set before it is read, from its card in datasets/, and fetching it."""

import hashlib
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import is_zipfile

import httpx
import yaml
from pydantic import Field
from rich.progress import DownloadColumn, Progress

from fedsys.data.readers.cache import find_cache_folder
from fedsys.errors import InputError, unknown
from fedsys.parts.settings import Settings
from fedsys.system.files import list_bundled
from fedsys.system.plugins import is_own

PAUSES = (1, 4)
"""The seconds before the second and the third attempt."""


class Card(Settings):
    title: str
    source: str
    downloads: dict[str, str | None] = Field(default_factory=dict)
    """Each file's address, and its checksum where one is known, as in `sha256:DIGEST`."""
    layout: str
    image_size: int
    classes: int | tuple[str, ...]
    """Their names, or their number where they have none."""
    credit: str
    terms: str
    samples: str = ""
    """Those of a data set that is small enough to be built in."""

    @property
    def class_names(self) -> tuple[str, ...]:
        classes = self.classes
        return tuple(map(str, range(classes))) if isinstance(classes, int) else classes


@cache
def load_card(name: str) -> Card:
    name = "folder" if is_own(name) else name
    cards = list_bundled("datasets")
    if name not in cards:
        raise unknown("data.name", name, cards)
    return Card(**yaml.safe_load(cards[name].read_bytes()))


def explain_absence(name: str, path: Path, what: str = "images", hint: str = "") -> InputError:
    cause = f"data.path: {path} holds no {what} for data.name={name}. {hint}"
    return InputError(f"{cause.rstrip()} Its layout: {load_card(name).layout}")


def fetch(name: str) -> list[Path]:
    """The files that a data set's card lists. Those that the cache lacks are downloaded."""
    targets = []
    for url, checksum in load_card(name).downloads.items():
        target = find_cache_folder(name) / url.rsplit("/", 1)[1]
        try:
            if checksum and target.exists() and not _has_checksum(target, checksum):
                target.replace(target.with_name(f"{target.name}.damaged"))
            if not target.exists():
                _download_with_retries(url, target, checksum)
        except (OSError, httpx.HTTPError) as error:
            cause = str(error).partition("\n")[0]
            if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
                cause = "no connection"
            raise InputError(
                f"Could not download {url}: {cause}. Check the network, or fetch that file "
                f"elsewhere and save it as {target}, or set data.path to a copy of the data."
            ) from None
        targets.append(target)
    return targets


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, digest = checksum.split(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == digest


def _download_with_retries(url: str, target: Path, checksum: str | None) -> None:
    for pause in PAUSES:
        try:
            return _download(url, target, checksum)
        except httpx.HTTPError as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 500
            if 400 <= status < 500 and status not in (408, 429):  # asking again would not help
                raise
        time.sleep(pause)
    return _download(url, target, checksum)


def _download(url: str, target: Path, checksum: str | None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Only a whole archive gets the target's name, so a broken download is never taken for one.
    with (
        httpx.stream("GET", url, follow_redirects=True, timeout=30) as response,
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
            for chunk in response.iter_bytes():
                progress.advance(task, file.write(chunk))
        if checksum and not _has_checksum(partial, checksum):
            raise OSError("the answer was not the official file")
        if target.suffix == ".zip" and not is_zipfile(partial):
            raise OSError("the answer was not a zip file")
        partial.replace(target)
