import gc
import os
import runpy
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

# Flower and Ray read these as they are imported.
os.environ |= {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "SPT_NOENV": "1",  # Ray's workers would overwrite their environment with their title
}

import hypothesis
import psutil
import pytest
import torch
from runs import ROOT, started_by_this_test

from fedsys.app import cli as command_line
from fedsys.runtime.patches import allow_messages

SUPPORT = Path(__file__).parent / "support"
runpy.run_path(str(SUPPORT / "sitecustomize.py"))
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read as Triton is imported
allow_messages()
# No test cuts the power, and a small run spends a third of its time waiting for the disk.
os.fsync = lambda descriptor: None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts Ray or Flower is slow. The slow go first, so that no worker ends alone."""
    for item in items:
        if "subprocesses" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collectstart():
    gc.disable()  # it would look through all that is imported, again and again, and find nothing


def pytest_collection_finish():
    gc.freeze()
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Each test has a working directory of its own, and fails if anything calls out."""
    # Numbered folders would have pytest list those of all earlier tests, each time.
    scratch, cwd = (tmp_path_factory.mktemp(uuid4().hex[:8], numbered=False) for _ in range(2))
    calls_out = scratch / "calls-out"
    monkeypatch.chdir(cwd)
    monkeypatch.setenv("XDG_CACHE_HOME", str(scratch))
    monkeypatch.setenv("FEDSYS_TEST_CALLS_OUT", str(calls_out))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(SUPPORT), str(ROOT)]))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    torch.manual_seed(0)
    yield
    assert not calls_out.exists(), calls_out.read_text()


@pytest.fixture
def subprocesses(monkeypatch, tmp_path):
    """Marks the processes that a test starts, and ends any that are left."""
    monkeypatch.setenv("FEDSYS_TEST_MARKER", uuid4().hex)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    # A file in the real home could hide Ray's metadata probe from the guard.
    monkeypatch.setenv("HOME", str(tmp_path))
    # Ray joins whatever cluster its folder names. pytest's folders are too long for its sockets.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as for_ray:
        monkeypatch.setenv("RAY_TMPDIR", for_ray)
        yield
        for process in started_by_this_test():
            with suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def app(tmp_path):
    """The checkout without its environments, which Flower would walk through to build a bundle."""
    return shutil.copytree(ROOT, tmp_path / "app", ignore=shutil.ignore_patterns(".*", "venv"))


@pytest.fixture
def cli(monkeypatch, capsys):
    """Calls the `fedsys` command in this process: gives its exit code, stdout and stderr."""

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["fedsys", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            command_line.main()
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def real_data():
    """Finds a file of the real data sets, or skips the test."""

    def find(name):
        path = Path(os.environ.get("FEDSYS_TEST_DATA", ROOT.parent / "shared" / "data"), name)
        if not path.exists():
            pytest.skip(f"{name} is not under FEDSYS_TEST_DATA")
        return path

    return find
