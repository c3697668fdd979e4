"""The tutorial, as it is written."""

import os
import re
import shlex
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from runs import ROOT, read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def check_what_it_promises():
    accuracy = {
        name: read_metrics(f"runs/{name}")[-1]["accuracy"]
        for name in ("clean", "attacked", "defended", "clipped")
    }
    assert accuracy.pop("attacked") < 0.25
    assert min(accuracy.values()) > 0.85
    assert Path("runs/figures/accuracy.pdf").read_bytes().startswith(b"%PDF")
    assert Path("digits.onnx").stat().st_size > 10_000
    topics = EventAccumulator("runs/clean/tensorboard").Reload().Tensors("custom_scalars__config__")
    assert all(topic in topics[0].tensor_proto.string_val[0] for topic in (b"Learning", b"Energy"))


@pytest.mark.slow
def test_the_commands(cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8").replace("\\\n", " ")
    for name, text in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', page, re.DOTALL):
        Path(name).write_text(text)
    for command in re.findall(r"```sh\nfedsys (.*)\n```", page):
        code, _, errors = cli(*shlex.split(command))
        assert code == 0, errors
    check_what_it_promises()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not os.environ.get("FEDSYS_TEST_FULL"), reason="needs FEDSYS_TEST_FULL=1")
def test_the_notebook(subprocesses):
    NotebookClient(nbformat.read(ROOT / "docs" / "tutorial.ipynb", as_version=4)).execute()
    check_what_it_promises()
