"""The table of the time and the bytes to a target."""

from itertools import takewhile
from pathlib import Path

import pytest
from runs import read_metrics

import fedsys
from fedsys.errors import InputError
from fedsys.studies.figures import draw_curves
from fedsys.studies.pace import tabulate_target
from fedsys.studies.results import read_all

WORDS = "model.name=mlp rounds=12 eval.every=1 strategy.name=topk timing.name=buffered"
WORDS += " timing.buffer=2 partition.clients=6 delay.spread=10 train.lr=0.2"


def test_a_buffered_run_is_charged_what_it_has_spent_by_the_target():
    run = fedsys.run("quickstart", WORDS.split(), out="run", engine="inprocess")
    rows, groups = read_metrics(run.path), read_all([Path("run")])
    target = rows[6]["accuracy"]
    spent = rows[: 1 + len(list(takewhile(lambda row: row["accuracy"] < target, rows)))]
    (table,) = tabulate_target(groups, target)
    head, (_, seeds, rounds, *costs) = table.rows
    assert (head[1], seeds, int(rounds)) == (f"Seeds that reach {target:.2%}", "1 of 1", len(spent))
    up, down = (sum(row[name] for row in spent) / 1e6 for name in ("bytes_up", "bytes_down"))
    assert up < down / 2
    expected = [spent[-1]["modelled_total_delay"], up, down]
    assert list(map(float, costs)) == pytest.approx(expected, rel=0.005)

    drawn = {figure.name for figure in draw_curves(groups)}
    assert "delay" in drawn and "time" not in drawn
    assert "measured_seconds" not in groups[0].finals[0]
    with pytest.raises(InputError, match=r"90% is 0\.9"):
        list(tabulate_target(groups, 90))
