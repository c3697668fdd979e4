"""The files in a folder or a zip."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

from fedsys.errors import InputError

SYSTEM_FOLDERS = ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir", "lost+found")


class File(NamedTuple):
    """A file in a folder or in a zip. It holds little, as each process lists all of them."""

    name: str
    """From the top of the folder or zip, with / between its parts."""
    root: Path
    """The folder or zip."""
    stamp: int = 0
    """Changes when the file does."""
    member: tuple[ZipFile, ZipInfo] | None = None

    @classmethod
    def on_disk(cls, path: Path) -> "File":
        return cls(path.name, path.parent)

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()  # noqa: PTH122  (pathlib is far slower)

    @property
    def location(self) -> str:
        """Where a person would look for it."""
        if self.member:
            return f"{self.root}/{self.member[1].filename}"
        return str(self.root / self.name)

    def open(self) -> IO[bytes]:
        if self.member:
            archive, entry = self.member
            return archive.open(entry)
        return (self.root / self.name).open("rb")


def list_files(root: Path) -> list[File]:
    """The files in a folder or a zip, in order and without system files."""
    return sort_files(_walk_zip(root) if root.is_file() else _walk(root, ""))


def list_zips(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.zip"))


def sort_files(files: Iterable[File]) -> list[File]:
    # A null sorts before every letter, so this is the order of the paths' parts.
    return sorted(files, key=lambda file: file.name.replace("/", "\0"))


def explain_bad_archive(path: Path, kind: str) -> InputError:
    """The error for a file that cannot be opened as a zip, which an .npz is too."""
    with path.open("rb") as file:
        start = file.read(2)
    if b"PK".startswith(start):
        return InputError(f"{path} is damaged or cut short. Fetch it again.")
    return InputError(
        f"{path} is not {kind}, but in a format that fedsys does not read. If it is an archive, "
        "unpack it and give the folder; otherwise see docs/data.md for the forms that are read."
    )


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _walk(root: Path, prefix: str, above: tuple[Path, ...] = ()) -> Iterator[File]:
    """Linked folders are followed, unless they lead back up."""
    above = (*above, (root / prefix).resolve())
    with os.scandir(root / prefix) as entries:
        for entry in entries:
            if _is_hidden(entry.name):
                continue
            if not entry.is_dir():
                yield File(prefix + entry.name, root, _make_stamp(entry))
            elif Path(entry.path).resolve() not in above:
                yield from _walk(root, f"{prefix}{entry.name}/", above)


def _make_stamp(entry: os.DirEntry[str]) -> int:
    try:
        status = entry.stat()
    except OSError:  # a broken link, which is named when it is read
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def _walk_zip(path: Path) -> Iterator[File]:
    try:
        archive = ZipFile(path, metadata_encoding="utf-8")
    except UnicodeError:
        raise InputError(
            f"The names in {path} are not UTF-8. Unpack it, and give the folder."
        ) from None
    except (BadZipFile, NotImplementedError, EOFError):
        raise explain_bad_archive(path, "a zip file") from None
    for entry in archive.infolist():
        name = entry.filename.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if parts and not name.endswith("/") and not any(map(_is_hidden, parts)):
            yield File("/".join(parts), path, hash((entry.CRC, entry.file_size)), (archive, entry))
