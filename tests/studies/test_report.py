import json
import re
import shutil
from base64 import b64decode
from html import unescape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from runs import ROOT, TINY, read_metrics

import fedsys
from fedsys.experiment.config import flatten
from fedsys.experiment.resolution import resolve
from fedsys.studies import figures
from fedsys.studies.columns import COLUMNS
from fedsys.studies.gallery import draw_galleries
from fedsys.studies.results import Run, read_all
from fedsys.studies.tables import tabulate
from fedsys.system import sheets

ALWAYS = {"accuracy", "loss", "bytes", "delay", "time", "confusion-1", "classes-1"}


def run(out, overrides=(), preset="quickstart"):
    return fedsys.run(preset, TINY | dict(overrides), out=out, engine="inprocess")


def list_figures(folder):
    groups = read_all([Path(folder)])
    return {shown.name for draw in figures.FIGURES for shown in draw(groups)}


@pytest.mark.slow
def test_a_report_shows_only_what_its_runs_have():
    assert list_figures(run("cnn", {"model.name": "cnn"})) == ALWAYS
    page = fedsys.report(run("snn", {"strategy.name": "topk"})).read_text("utf-8")
    sections = set(re.findall(r'<section id="([^"]+)"', page))
    assert sections == ALWAYS | {"energy", "energy-by-layer", "retention"}
    assert {path.stem for path in Path("snn/figures").glob("*.svg")} == sections
    assert Path("snn/figures/energy.pdf").read_bytes().startswith(b"%PDF")

    semantic = {"data.name": "digits", "data.image_size": 16, "rounds": 2, "partition.clients": 3}
    semantic |= {"partition.max_samples": 24, "eval.every": 1, "eval.max_samples": 32}
    fire = fedsys.run("fire", semantic | {"act.fisher_samples": 2}, engine="inprocess")
    assert list_figures(fire) == ALWAYS | {"metrics", "devices", "esc-1"}
    (heatmaps,) = draw_galleries(Run.read(fire.path))
    texts = [text.get_text() for text in heatmaps.figure.axes[0].texts]
    assert texts.count("All the evidence") == sum("True class: " in text for text in texts) == 3


@pytest.mark.parametrize(
    "notes",
    [
        None,
        "{",
        "[1]",
        '[["a", {}]]',
        '[["a", {"b": [0, 0, 65, 8]}]]',
        '[["a", {"b": [0.5, 0, 8, 8]}]]',
    ],
)
def test_a_sheet_from_an_earlier_release_or_with_unsound_captions_is_shown_whole(notes):
    folder = shutil.copytree(ROOT / "tests/app/format-1", Path("saved"))
    sheet = Image.new("RGB", (64, 16))
    sheet.info |= {sheets.KEY: notes} if notes else {}
    (folder / "heatmaps.png").write_bytes(sheets.encode_png(sheet))
    (shown,) = draw_galleries(Run.read(folder))
    assert (shown.samples, shown.figure.axes[0].images[0].get_size()) == ([], (16, 64))


def test_seeds_share_a_curve_with_their_mean_and_band():
    runs = [run(f"all/{seed}", {"seed": seed}) for seed in range(3)]
    losses = np.array([[row["loss"] for row in read_metrics(one)] for one in runs])
    axes = {e.name: e.figure.axes[0] for e in figures.draw_curves(read_all([Path("all")]))}
    (line,), (band,) = axes["loss"].lines, axes["loss"].collections
    assert line.get_ydata() == pytest.approx(losses.mean(0))
    top = band.get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((losses.mean(0) + losses.std(0, ddof=1)).max())
    per_round = runs[0].metrics["bytes_up"]
    assert list(axes["bytes"].lines[0].get_xdata()) == [per_round, 2 * per_round]


def test_the_seeds_of_two_sweeps_are_averaged():
    for seed, sweep in enumerate(["a", "b"]):
        run(f"{sweep}/only", {"seed": seed})
        manifest = {"format": 1, "study": "s", "runs": [{"folder": "only", "choices": {}}]}
        Path(sweep, "sweep.json").write_text(json.dumps(manifest))
    assert [len(group.finals) for group in read_all([Path("a"), Path("b")])] == [2]


def test_the_attack_grid_has_each_defences_worst_case():
    scores = {"mean": [0.2, 0.5, 0.3], "median": [0.9, 0.7, 0.8]}
    for rule, accuracies in scores.items():
        for attack, accuracy in zip(["none", "ipm", "alie"], accuracies, strict=True):
            choices = {"aggregator.name": rule, "attack.name": attack, "rounds": 1}
            path = run(f"all/{rule}-{accuracy}", choices).path / "summary.json"
            summary = json.loads(path.read_text())
            summary["metrics"]["accuracy"] = accuracy
            path.write_text(json.dumps(summary))
    grid, lost = figures.draw_attacks(read_all([Path("all")]))
    assert grid.table == [
        ["Attack", "mean", "median"],
        ["no attack", "20.00", "90.00"],
        ["alie", "30.00", "80.00"],
        ["ipm", "50.00", "70.00"],
        ["Worst case", "30.00", "70.00"],
    ]
    assert grid.figure.axes[0].images[0].get_clim() == (20, 90)
    points = [text.get_text() for text in lost.figure.axes[0].texts]
    assert points == ["-10.0", "10.0", "-30.0", "20.0", "-10.0", "20.0"]


def test_accuracy_is_drawn_against_the_full_energy():
    runs = [run(f"all/{name}", {"model.name": name}) for name in ("cnn", "spiking-cnn")]
    (shown,) = figures.draw_score_by_energy(read_all([Path("all")]))
    assert [line.get_xydata().tolist() for line in shown.figure.axes[0].lines] == [
        [[own.metrics["full_energy_uj/int"], 100 * own.metrics["accuracy"]]] for own in runs
    ]


def test_a_number_that_varies_gets_an_axis():
    runs = {steps: run(f"all/{steps}", {"model.steps": steps}) for steps in (10, 2)}
    (shown,) = figures.draw_by_setting(read_all([Path("all")]))
    points = shown.figure.axes[0].lines[0].get_xydata().tolist()
    assert points == [[steps, 100 * runs[steps].metrics["accuracy"]] for steps in (2, 10)]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_names_stay_text_and_an_unfinished_run_is_called_so():
    name = "_<script>alert(1)<b> $\\frac$ & 火 {{7*7}}"
    shutil.copytree(run(name).path, "halted\x1b")
    Path("halted\x1b/summary.json").unlink()
    page = fedsys.report(name, "halted\x1b").read_text("utf-8")
    assert "<script" not in page
    assert name in unescape(page)
    assert "has not finished" in page
    svg = ElementTree.fromstring(b64decode(re.search(r'base64,([^"]+)', page)[1]))
    assert {name, "halted\\x1b"} <= set(svg.itertext())


def test_a_folder_without_runs_is_named(cli):
    code, _, err = cli("report", "nowhere")
    assert (code, "nowhere holds no run" in err) == (2, True)


def test_the_papers_count_of_the_energy_is_shown_only_for_the_papers_settings(capsys):
    own = run("snn", {})
    assert "paper's count" not in capsys.readouterr().out
    (group,) = read_all([own.path])
    drawn = {
        bars.title: sum(bar.get_height() for bar in bars.figure.axes[0].patches)
        for bars in figures.draw_energy([group])
    }
    in_full = pytest.approx(own.metrics["full_energy_uj/int"])
    assert drawn == {"Energy by operation": in_full, "Energy by layer": in_full}
    assert not list(figures.draw_papers_energy([group]))
    assert "paper's count" not in str(tabulate([group], list(COLUMNS)))

    group.runs[0].config |= flatten(resolve("traffic-signs").as_config())
    assert list(figures.draw_papers_energy([group]))
    assert "paper's count" in str(tabulate([group], list(COLUMNS)))
