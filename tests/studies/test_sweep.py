import csv
import statistics
from pathlib import Path

import psutil
import pytest
from runs import TINY_CNN, model_bytes, read_metrics, start_cli, started_by_this_test
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams import metadata

import fedsys
from fedsys.runtime import launch

SETTINGS = TINY_CNN | {"rounds": 4, "checkpoint.every": 1, "eval.every": 4}
GRID = (
    "seeds: [0, 1, 2]\ngrid:\n  aggregator.name: [mean, median]\n  attack.name: [none, sign-flip]\n"
)


def study(text):
    settings = "".join(f"{key}: {value}\n" for key, value in SETTINGS.items())
    Path("study.yaml").write_text(f"extends: quickstart\n{settings}{text}", "utf-8")
    return "study.yaml"


def results(folder):
    with Path(folder, "results.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def no_ray(monkeypatch):
    """A sweep then stays in this process, and starts at once."""
    monkeypatch.setattr(launch, "find_spec", lambda name: None)


def test_a_killed_sweep_repeats_no_finished_run_and_ends_as_an_unbroken_one(
    cli, subprocesses, no_ray
):
    with start_cli("sweep", study(GRID), "--out=sweep") as process:
        assert any(line.startswith("[6/12]") for line in process.stdout), process.stderr.read()
        members = started_by_this_test()
        process.kill()
    psutil.wait_procs(members, timeout=20)
    assert not started_by_this_test()
    finished = {path.parent: read_metrics(path.parent) for path in Path().glob("*/*/summary.json")}
    assert 6 <= len(finished) < 12

    code, out, _ = cli("sweep", "study.yaml", "--out=sweep")
    assert code == 0
    assert {run: read_metrics(run) for run in finished} == finished  # their timings too
    rows = results("sweep")
    assert len(rows) == 4
    for row in rows:
        choices = {key: row[key] for key in ("aggregator.name", "attack.name")}
        alone = [
            fedsys.run("quickstart", SETTINGS | choices | {"seed": seed}, engine="inprocess")
            for seed in range(3)
        ]
        losses = [run.metrics["loss"] for run in alone]
        assert float(row["loss_mean"]) == statistics.fmean(losses)
        assert float(row["loss_std"]) == statistics.stdev(losses)
        assert f"{statistics.fmean(losses):.3f} ± {statistics.stdev(losses):.3f}" in out

    last = Path("sweep/aggregator.name=median,attack.name=sign-flip,seed=2")
    assert model_bytes(last) == model_bytes(alone[2])
    *_, event = LegacyEventFileLoader(str(next(last.glob("tensorboard/*.hparams")))).Load()
    content = event.summary.value[0].metadata.plugin_data.content
    shown = metadata.parse_session_start_info_plugin_data(content).hparams
    assert {key: value.string_value for key, value in shown.items()} == choices

    code, _, err = cli("sweep", "study.yaml", "train.lr=0.3", "--out=sweep")
    assert (code, "train.lr was 0.1" in err) == (2, True)


def test_a_run_that_fails_stops_no_other_and_names_stay_text(cli, no_ray):
    variants = 'variants:\n  wild: {train.lr: 1e30, train.epochs: 3}\n  "=1+1 [red]":\n'
    code, out, err = cli("sweep", study(variants), "--jobs=1")
    assert code == 1
    assert "1 of 2 runs failed" in err
    assert "wild,seed=0: " in err
    assert "NaN" in err
    assert "=1+1 [red]" in out
    rows = results("runs/study")
    assert [(row["variant"], row["seeds"]) for row in rows] == [("wild", "0"), ("'=1+1 [red]", "1")]


def test_every_run_is_checked_before_the_first_starts(cli):
    grid = "grid:\n  aggregator.name: [mean, krum]\n  partition.clients: [8, 4]\n"
    code, _, err = cli("sweep", study(grid))
    assert code == 2
    assert "aggregator.name=krum,partition.clients=4,seed=0: krum needs" in err
    assert not Path("runs").exists()


def test_a_dry_run_lists_the_runs_and_writes_nothing(cli):
    code, out, _ = cli("sweep", study(GRID), "--dry-run")
    assert (code, out.count("to run")) == (0, 12)
    assert not Path("runs").exists()


def test_a_folder_with_other_files_is_left_alone():
    with pytest.raises(fedsys.InputError, match="is no sweep"):
        fedsys.sweep(study(GRID), out=".")
