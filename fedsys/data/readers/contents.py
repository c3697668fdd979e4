"""Sorts the files of a folder or zip into samples and the rest."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fedsys.data.names import find_side
from fedsys.data.readers import pictures, recordings, tables
from fedsys.data.readers.base import Request
from fedsys.data.readers.listing import File, list_files, list_zips, sort_files

# These are not opened, to save time. Any other file is judged by its first bytes.
TEXT_SUFFIXES = {".csv", ".json", ".md", ".txt", ".xml", ".yaml"}
SYSTEM_FILES = {"thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
SAMPLE_SUFFIXES = pictures.SUFFIXES | recordings.SUFFIXES


class Contents(NamedTuple):
    samples: list[File]
    are_recordings: bool
    texts: list[File]
    """Annotations, licences and the like."""
    unread: list[File]
    """Binary files that are no samples."""
    folders: Counter[str]
    """The number of samples in each."""


def list_contents(request: Request) -> Contents:
    root, ignores = request.require_path(), request.ignores
    contents = _sort_out([file for file in list_files(root) if not ignores(file.name)])
    # Zips that lie beside samples are, as a rule, what those were unpacked from.
    if root.is_dir() and not any(file.folder for file in contents.samples) and list_zips(root):
        zips = (path for path in list_zips(root) if not ignores(path.name))
        zipped = [file for path in zips for file in _list_zip(path) if not ignores(file.name)]
        workbooks = [file for file in contents.unread if file.suffix in tables.SUFFIXES]
        return _sort_out(sort_files([*zipped, *contents.texts, *workbooks]))
    return contents


def list_unpacked(root: Path) -> list[File]:
    """The files of a folder or zip, or else, if no picture lies beside them, those of its zips."""
    files = list_files(root)
    if root.is_file() or any(file.suffix in pictures.SUFFIXES for file in files):
        return files
    return sort_files(file for path in list_zips(root) for file in list_files(path))


def _list_zip(path: Path) -> list[File]:
    """In cat.zip or test.zip, the zip's own name may be all that tells the class or the split."""
    files = list_files(path)
    folders = {file.folder for file in files if file.suffix in SAMPLE_SUFFIXES}
    if find_side(path.stem) or folders == {""}:
        return [file._replace(name=f"{path.stem}/{file.name}") for file in files]
    return files


def _sort_out(files: list[File]) -> Contents:
    suffixes = Counter(file.suffix for file in files if file.folder)
    suffixes = suffixes or Counter(file.suffix for file in files)
    picture_count = sum(suffixes[suffix] for suffix in pictures.SUFFIXES)
    # A picture may have a mask or a depth map beside it, and a recording a preview.
    are_recordings = sum(suffixes[suffix] for suffix in recordings.SUFFIXES) > 2 * picture_count
    wanted = recordings.SUFFIXES if are_recordings else pictures.SUFFIXES
    contents = Contents([], are_recordings, [], [], Counter())
    for file in files:
        if file.suffix in wanted:
            contents.samples.append(file)
        elif file.path.name.lower() in SYSTEM_FILES:
            continue
        elif file.suffix in TEXT_SUFFIXES:
            contents.texts.append(file)
        elif not are_recordings and pictures.is_picture(file):
            contents.samples.append(file)
        elif file.suffix != ".svg" and _is_text(file):
            contents.texts.append(file)
        else:
            contents.unread.append(file)
    contents.folders.update(file.folder for file in contents.samples)
    return contents


def _is_text(file: File) -> bool:
    try:
        with file.open() as stream:
            return not any(byte < 9 for byte in stream.read(512))
    except Exception:  # zipfile raises errors of many kinds
        return False
