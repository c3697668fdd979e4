"""A resume from a folder that has lost something."""

import shutil
from pathlib import Path

import pytest
from runs import ROOT, TINY, model_bytes, read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import fedsys
from fedsys.experiment.resolution import resolve
from fedsys.experiment.resume import load_checkpoint
from fedsys.runs.folder import RunFolder
from fedsys.runs.recorder import Recorder

SETTINGS = TINY | {"model.name": "cnn", "partition.clients": 2, "rounds": 3}


@pytest.fixture
def run():
    return fedsys.run("quickstart", SETTINGS, out="run", engine="inprocess").path


@pytest.fixture
def released():
    return shutil.copytree(ROOT / "tests/app/format-1", Path("released"))


def resume(folder, rounds):
    return fedsys.run(folder, {"rounds": rounds}, engine="inprocess", resume=True)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize("damage", [cut, flip, Path.unlink, lambda p: shutil.rmtree(p.parent)])
def test_a_clients_lost_state_is_refused_by_name_and_nothing_is_changed(run, damage):
    damage(run / "checkpoint/clients/1/3.safetensors")
    with pytest.raises(fedsys.InputError, match=r"1.3\.safetensors is missing or damaged"):
        resume(run, 4)
    assert resume(run, 3).metrics["round"] == 3  # it is still a finished run


def test_a_client_that_has_not_been_asked_since_an_earlier_checkpoint_is_not_forgotten():
    settings = SETTINGS | {"partition.clients": 8, "strategy.fraction": 0.125, "rounds": 1}
    fedsys.run("quickstart", settings, out="run", engine="inprocess")
    (state,) = Path("run/checkpoint/clients").glob("*/1.safetensors")
    resume("run", 2)
    state.unlink()
    with pytest.raises(fedsys.InputError, match=r"1\.safetensors is missing"):
        resume("run", 3)


def test_lost_metrics_are_named_and_lost_curves_are_drawn_again(run, capsys):
    cut(run / "metrics.jsonl")
    cut(next(run.glob("tensorboard/*")))
    resume(run, 4)
    assert "metrics.jsonl lacks round(s) 2, 3." in capsys.readouterr().out
    whole = fedsys.run("quickstart", SETTINGS | {"rounds": 4}, engine="inprocess")
    assert model_bytes(run) == model_bytes(whole)
    board = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("loss")] == [1, 4]


def test_an_earlier_round_is_never_summed_up_as_the_last(run):
    cut(run / "metrics.jsonl")
    (run / "summary.json").unlink()
    with pytest.raises(fedsys.InputError, match="the run's result"):
        resume(run, 3)


def test_a_released_run_has_its_losses_named_too(released, capsys):
    rounds = len(read_metrics(released))
    resume(shutil.copytree(released, "whole"), rounds + 1)
    out = capsys.readouterr().out
    assert out.count("Warning") == out.count("no better than a guess")
    (state,) = released.glob("checkpoint/clients/1/*")
    cut(state)
    with pytest.raises(fedsys.InputError, match=state.name):
        resume(released, rounds + 1)
    state.unlink()
    with pytest.raises(fedsys.InputError, match=r"clients.1 is missing"):
        resume(released, rounds + 1)


def test_any_changed_byte_in_the_servers_checkpoint_is_refused_or_harmless(run):
    folder, file = RunFolder(run), run / "checkpoint/server.safetensors"
    whole, saved = file.read_bytes(), load_checkpoint(resolve(run), folder)
    header = 8 + int.from_bytes(whole[:8], "little")
    for place in [*range(0, header, 7), *range(header, len(whole), len(whole) // 50)]:
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            again = load_checkpoint(resolve(run), folder)
        except fedsys.InputError as error:
            assert "server.safetensors" in str(error)
        else:
            assert place < header
            assert_close(again.model, saved.model, rtol=0, atol=0)
            assert (again.round, again.clients, again.run) == (3, saved.clients, saved.run)
    with pytest.raises(fedsys.InputError, match=r"server\.safetensors is damaged"):
        resume(run, 4)


def test_a_changed_byte_in_the_model_is_refused(run):
    flip(run / "model.safetensors")
    with pytest.raises(fedsys.InputError, match=r"model\.safetensors is damaged"):
        fedsys.load(run)


def test_a_finished_model_stays_in_use_while_its_run_goes_further(run, monkeypatch):
    before = fedsys.evaluate(run)

    def stop(self, metrics, pictures):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "record", stop)
        for rounds in (50, 60):
            with pytest.raises(KeyboardInterrupt):
                resume(run, rounds)
    assert fedsys.evaluate(run) == before
    fedsys.run("quickstart", SETTINGS | {"model.init": run, "rounds": 1}, engine="inprocess")

    assert resume(run, 4).metrics["round"] == 4
    assert fedsys.evaluate(run)["loss"] != before["loss"]
    assert not (run / "earlier-summary.json").exists()
