"""A released commit's files, for the benchmarks that compare the working tree with it."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE = "04f3212"
ROOT = Path(__file__).absolute().parents[1]


@contextmanager
def checked_out(commit=RELEASE):
    with TemporaryDirectory() as scratch:
        archive = Path(scratch, "tree.zip")
        subprocess.run(["git", "-C", ROOT, "archive", "-o", archive, commit], check=True)
        shutil.unpack_archive(archive, Path(scratch, "tree"))
        yield Path(scratch, "tree")
