"""A device's warm worker, as a real process, with a small app in place of ours."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.cli.build import build_fab_from_disk

from fedsys.experiment.fleet import RunInfo
from fedsys.runtime.device import supernode

pytestmark = pytest.mark.usefixtures("subprocesses")
PROJECT = """
[project]
name = "fedsys"
version = "1.0"
[tool.flwr.app]
publisher = "tests"
[tool.flwr.app.components]
serverapp = "fedsys:app"
clientapp = "fedsys:app"
"""
# Its package has the name of the installed one, which must not be taken for it.
APP = """
import os
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

@app.query()
def answer(message, context):
    order = message.content["config"]["order"]
    if order == "die":
        os.kill(os.getpid(), 9)
    if order == "raise":
        raise ValueError("no such thing")
    context.state["seen"] = ConfigRecord({"last": order})
    about = ConfigRecord({"code": CODE, "process": os.getpid()})
    return Message(RecordDict({"about": about}), reply_to=message)
"""


def bundle(folder, code):
    (folder / "fedsys").mkdir(parents=True)
    (folder / "pyproject.toml").write_text(PROJECT)
    (folder / "fedsys" / "__init__.py").write_text(f"CODE = {code!r}\n{APP}")
    return build_fab_from_disk(folder)


def test_a_capped_devices_worker_runs_the_installed_fedsys_and_not_the_runs(tmp_path):
    Path("privacy.yaml").write_text("epsilon: 1")
    device = supernode.Device()
    run = RunInfo('{"privacy": {"level": "none"}}', "")._asdict()
    message = Message(RecordDict({"config": ConfigRecord(run | {"order": "answer"})}), 5, "query")
    own = {"client-name": "gate", "data-path": "data"}
    reply, _ = device.answer(bundle(tmp_path, "its"), message, Context(1, 5, own, RecordDict(), {}))
    device.end_worker()
    assert "allows only runs with privacy.level=sample" in reply.error.reason


def test_a_worker_lasts_for_a_run_and_a_crash_costs_one_reply(tmp_path):
    bundles = {1: bundle(tmp_path / "first", "first"), 2: bundle(tmp_path / "edited", "edited")}
    device = supernode.Device()

    def ask(run, order="answer"):
        message = Message(RecordDict({"config": ConfigRecord({"order": order})}), 5, "query")
        reply, context = device.answer(bundles[run], message, Context(run, 5, {}, RecordDict(), {}))
        if reply.has_error():
            return reply.error.reason
        assert context.state["seen"]["last"] == order
        return dict(reply.content["about"])

    first = ask(1)
    assert (first["code"], ask(1)) == ("first", first)
    assert ask(2)["code"] == "edited"
    with pytest.raises(ProcessLookupError):
        os.kill(first["process"], 0)
    assert "died with status -9" in ask(2, "die")
    assert ask(2)["code"] == "edited"
    assert ask(2, "raise") == "ValueError: no such thing"
    assert device.worker is None


@pytest.mark.parametrize(
    ("silence", "poll", "pause"),
    [(0.5, 0.01, 0.15), (10, 0.01, 1), (1, 0.1, 0.5), (600, 0.01, 3), (1000, 0.01, 3)],
)
def test_a_device_polls_less_when_idle_or_when_the_server_is_busy(
    monkeypatch, silence, poll, pause
):
    device, pauses = supernode.Device(), []
    device.worker = SimpleNamespace(end=lambda: None)
    device.last_message, device.last_pause = 0, silence - poll
    clock = SimpleNamespace(monotonic=lambda: silence, sleep=pauses.append)
    monkeypatch.setattr(supernode, "time", clock)
    device.pause()
    assert pauses == pytest.approx([pause])
    assert (device.worker is None) == (silence > 15 * 60)
