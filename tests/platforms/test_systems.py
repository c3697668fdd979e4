"""Windows, a read-only install, and files that are in our way."""

import os
import subprocess
import sys
from pathlib import Path

import numba.core.caching
import psutil
import pytest
from runs import TINY, model_bytes

import fedsys
from fedsys.runtime import launch
from fedsys.runtime.patches import shorten_socket_paths
from fedsys.spiking.kernels import vectors


@pytest.fixture
def windows(monkeypatch):
    """Python's `os` as Windows has it, where it matters to us."""
    for name in ("getsid", "setsid", "getpgid", "killpg", "fork", "sched_getaffinity", "getuid"):
        monkeypatch.delattr(os, name)
    os_open, fsync, replace = os.open, os.fsync, os.replace

    def open_no_folder(path, *args, **kwargs):
        if Path(path).is_dir():
            raise PermissionError(13, "Permission denied", path)
        return os_open(path, *args, **kwargs)

    def flush_only_what_is_writable(descriptor):
        os.write(descriptor, b"")
        fsync(descriptor)

    def replace_nothing_that_is_open(source, target):
        in_use = {file.path for file in psutil.Process().open_files()}
        assert not in_use & {str(source), str(target)}
        replace(source, target)

    monkeypatch.setattr(os, "open", open_no_folder)
    monkeypatch.setattr(os, "fsync", flush_only_what_is_writable)
    monkeypatch.setattr(os, "replace", replace_nothing_that_is_open)


@pytest.mark.skipif(sys.platform != "linux", reason="it takes Linux's functions away")
def test_a_run_and_a_sweep_need_nothing_of_posix_and_no_ray(request, monkeypatch, capsys):
    expected = model_bytes(fedsys.run("quickstart", TINY, engine="inprocess"))
    request.getfixturevalue("windows")
    monkeypatch.setattr(launch, "find_spec", lambda name: None)
    fedsys.run("quickstart", TINY | {"rounds": 1}, out="run")
    assert model_bytes(fedsys.run("quickstart", TINY, out="run", resume=True)) == expected
    assert "Ray is not installed" in capsys.readouterr().out
    Path("study.yaml").write_text("extends: quickstart\nseeds: [0]")
    assert model_bytes(fedsys.sweep("study.yaml", TINY) / "seed=0") == expected


@pytest.mark.parametrize(("length", "kept"), [(30, True), (40, False)])
def test_ray_gets_a_short_folder_only_if_it_needs_one(monkeypatch, length, kept):
    monkeypatch.setattr(os, "environ", {"TMPDIR": "/" + "x" * length})
    shorten_socket_paths()
    assert ("RAY_TMPDIR" not in os.environ) == kept


def test_a_kernel_works_where_no_cache_can_be_written(monkeypatch):
    def read_only(locator):
        raise PermissionError

    for kind in numba.core.caching._CacheLocator.__subclasses__():
        monkeypatch.setattr(kind, "ensure_cache_path", read_only)
    monkeypatch.setattr(vectors, "uncached", [])
    assert vectors.kernel(lambda x: x + 1)(1) == 2
    assert vectors.uncached == ["<lambda>"]


@pytest.mark.parametrize("file", ["clients.py", "attacks/__init__.py", "strategies/__init__.py"])
def test_a_file_that_hides_one_of_our_packages_is_named(file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).touch()
    command = [sys.executable, "-m", "fedsys", "run", "quickstart"]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 2
    assert ran.stderr.startswith(f"Error: {Path(Path(file).parts[0]).absolute()} has the name of")
