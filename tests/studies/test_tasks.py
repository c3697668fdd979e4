"""Sweeps, audits and reports of each task, and of personal models."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from runs import read_metrics
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from torch import nn

import fedsys
from fedsys.models import Model
from fedsys.runs.confusion import pack_confusion, unpack_confusion
from fedsys.runtime import launch
from fedsys.studies.figures import FIGURES
from fedsys.studies.overview import describe_ending
from fedsys.studies.results import read_all, split_by_task
from fedsys.studies.tables import ReportTable, format_latex, list_tables
from fedsys.tasks import Objective
from fedsys.training import Algorithm


class Linear(Model):
    def build(self, task, encoder=None):
        if task.targets == "masks":
            return nn.Conv2d(3, task.classes, 1)
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 8), nn.Linear(8, task.classes))


class Closeness(Objective):
    """Its headline is negative, and another of its scores is undefined."""

    targets = "numbers"
    headline = "../close"

    def loss(self, outputs, targets):
        return (outputs - targets).abs().mean(1)

    def tally(self, outputs, targets):
        errors = (outputs - targets).abs()
        return {"error": errors.sum(), "within": (errors < torch.tensor([0.1, 0.5, 1])).sum(0)}

    def scores(self, tally):
        close = -tally["error"] / tally["count"]
        return {"../close": close, "within": tally["within"], "never": None}


class Logging(Algorithm):
    def finish(self, local):
        self.log("age", self.round)
        if self.round == 1:
            self.log("early", 7)


BASE = {"data.name": "folder", "data.path": "data.npz", "data.image_size": 8, "rounds": 2}
BASE |= {"partition.kind": "iid", "partition.clients": 4, "workers": 1, "train.lr": 0.02}
BASE |= {"model.name": f"{__name__}:Linear", "train.batch_size": 10}


@pytest.fixture(autouse=True)
def no_ray(monkeypatch):
    monkeypatch.setattr(launch, "find_spec", lambda name: None)


def save(task):
    """Each of two corners is lit or not."""
    rng = np.random.default_rng(0)
    lit = rng.integers(2, size=(200, 2))
    masks = np.zeros((200, 8, 8), int)
    masks[:, :3, :3], masks[:, 5:, 5:] = lit[:, 0, None, None], 2 * lit[:, 1, None, None]
    pixels = rng.integers(40, size=(200, 8, 8, 3)) + 200 * np.eye(3)[masks] * [0, 1, 1]
    targets = {"multilabel": lit, "segmentation": masks, "classification": lit @ [1, 2]}
    np.savez("data.npz", x=pixels.astype(np.uint8), y=targets.get(task, lit @ [1.0, -0.5]))
    settings = BASE | {"task.name": task}
    Path("base.yaml").write_text("".join(f"{key}: {value}\n" for key, value in settings.items()))
    return "base.yaml"


def sweep(task, variants, more=""):
    Path("study.yaml").write_text(
        f"extends: {save(task)}\nvariants: {json.dumps(variants)}\n{more}"
    )
    return fedsys.sweep("study.yaml", out="sweep")


def read_csv():
    with Path("sweep/results.csv").open(encoding="utf-8", newline="") as file:
        return {row["setting"]: row for row in csv.DictReader(file)}


def draw(groups):
    return {shown.name: shown.figure.axes[0] for one in FIGURES for shown in one(groups)}


def list_hparams_metrics():
    board = EventAccumulator("sweep/tensorboard").Reload()
    (content,) = board.PluginTagToContent("hparams").values()
    return [info.name.tag for info in metadata.parse_experiment_plugin_data(content).metric_infos]


@pytest.mark.parametrize(
    ("task", "headline", "scale", "figure"),
    [
        ("regression", "r2", 1, "predictions-1"),
        ("multilabel", "mean_average_precision", 100, "labels-1"),
        ("segmentation", "iou", 100, "iou-by-class-1"),
        (f"{__name__}:Closeness", "../close", 1, "within-1"),
    ],
)
def test_a_task_is_ranked_and_drawn_by_its_headline(task, headline, scale, figure, capsys):
    rate = 2 if task == "segmentation" else 0.05
    sweep(task, {"slow": {"train.lr": 1e-6}, "fast": {"train.epochs": 3, "train.lr": rate}})
    slow, fast = (read_metrics(f"sweep/{name},seed=0") for name in ("slow", "fast"))
    assert fast[-1][headline] > slow[-1][headline]
    rows = read_csv()
    assert float(rows["slow"][f"{headline}_mean"]) == slow[-1][headline]
    assert (rows["fast"]["rank"], rows["slow"]["rank"]) == ("1", "2")
    assert re.search(r"fast +1 +1 \(best\)", capsys.readouterr().out)
    assert [row[row["headline"]] for row in fedsys.table("sweep", last=True)] == [
        own[-1][headline] for own in (slow, fast)
    ]
    assert list_hparams_metrics()[0] == headline
    board = EventAccumulator("sweep/fast,seed=0/tensorboard").Reload()
    assert board.Scalars("total_bytes_up")[-1].value == sum(row["bytes_up"] for row in fast)

    axes = draw(read_all([Path("sweep")]))
    assert list(axes[headline].lines[0].get_ydata()) == [scale * row[headline] for row in slow]
    if task == "regression":
        assert axes[figure].collections[0].get_offsets().tolist() == slow[-1]["predictions"]
    else:
        by_class = [100 * v for k, v in slow[-1].items() if re.match(r"(iou|average_\w+)/", k)]
        heights = [bar.get_height() for bar in axes[figure].patches]
        assert heights == (by_class or slow[-1]["within"])


def test_a_personalised_method_is_never_ranked_by_its_global_model(capsys):
    variants = {
        "unscored": {"train.epochs": 5, "train.lr": 0.1},
        "plain": {"personal.score": True, "train.lr": 0.1},
        "tuned": {"train.lr": 1e-6, "personal.finetune": 10, "personal.lr": 0.1},
        "head": {"personal.weights": "head", "train.lr": 1e-6},
    }
    sweep("classification", variants)
    last = {name: read_metrics(f"sweep/{name},seed=0")[-1] for name in variants}
    assert last["tuned"]["accuracy"] < last["plain"]["accuracy"] <= last["unscored"]["accuracy"]
    assert [row["rank"] for row in read_csv().values()] == ["", "2", "1", "3"]
    assert "need personal.score=true to be compared: unscored." in capsys.readouterr().out
    assert list_hparams_metrics()[:2] == ["personal_accuracy", "accuracy"]

    groups = read_all([Path("sweep")])
    results = next(list_tables(groups))
    shown = {row[0]: dict(zip(results.rows[0], row, strict=True)) for row in results.rows}
    for title, metric in {
        "Personal accuracy %": "personal_accuracy",
        "Global accuracy %": "accuracy",
        "Worst client %": "worst_personal_accuracy",
        "Worst tenth %": "worst_tenth_personal_accuracy",
        "Spread %": "personal_accuracy_std",
    }.items():
        assert shown["tuned"][title] == f"{100 * last['tuned'][metric]:.2f}"
    assert (shown["head"]["Global accuracy %"], results.best) == ("-", [3])

    axes = draw(groups)
    own = sorted(100 * last["head"][f"client_personal_accuracy/{n}"] for n in range(4))
    assert list(axes["personal-clients"].lines[-1].get_ydata()) == own
    # Tuned is the second line of one figure and the third of the other.
    assert axes["personal_accuracy"].lines[1].get_color() == axes["accuracy"].lines[2].get_color()
    board = EventAccumulator("sweep/head,seed=0/tensorboard").Reload()
    assert sum(board.Histograms("client_personal_accuracy")[-1].histogram_value.bucket) == 4


@pytest.mark.filterwarnings("error")
def test_one_report_holds_several_tasks_and_runs_that_broke_off():
    with pytest.raises(fedsys.RunError, match="1 of 2 runs failed"):
        sweep("regression", {"wild": {"train.lr": 1e30}, "tame": {}}, "eval.every: 2")
    own = fedsys.run(save(f"{__name__}:Closeness"), out="halted", engine="inprocess")
    assert own.score == own.metrics["../close"] < 0
    (results, mine, *_) = list_tables(read_all([own.path]))
    assert (results.rows[0][2], mine.rows[1][1]) == ("../close", "undefined")
    (own.path / "summary.json").unlink()
    masks = fedsys.run(save("segmentation"), {"rounds": 1}, out="masks", engine="inprocess")
    Image.new("RGB", (64, 16)).save(masks.path / "masks.png")

    folders = [Path(name) for name in ("sweep", "halted", "masks")]
    assert [len(task) for task in split_by_task(read_all(folders))] == [2, 1, 1]
    page = fedsys.report(*folders).read_text("utf-8")
    assert "wild,seed=0 diverged" in page and "halted has not finished" in page
    names = re.findall(r'<section id="([^"]+)"', page)
    assert {"predictions-1", "_._close", "masks-1"} <= set(names)
    assert not {"r2", "iou", "accuracy"} & set(names)  # a curve needs two points
    assert sorted(names) == sorted(path.stem for path in Path().rglob("*.svg"))
    assert all(Path("sweep", link).exists() for link in re.findall(r'href="([^"]+)"', page))


def test_an_audit_ranks_negative_scores_and_the_report_says_who_was_let_in(capsys):
    settings = {"partition.clients": 8, "aggregator.name": ["mean", "multi-krum"]}
    folder = fedsys.audit(save("regression"), settings, attacks=["mimic", "sign-flip", "noise"])
    out = capsys.readouterr().out
    runs = {
        path.name.split(",")[1]: read_metrics(path)
        for path in folder.glob("*=mean,[msn][io][mgi]*")
    }
    clean = read_metrics(folder / "reference,seed=0")[-1]["r2"]
    scores = sorted((rows[-1]["r2"], name) for name, rows in runs.items())
    assert scores[0][0] < 0
    table = out[out.index("The worst case for mean") :].splitlines()[3:6]
    assert [line.split() for line in table] == [
        [name, f"{score:.4g}", f"{clean - score:.4g}"] for score, name in scores
    ]
    (flipped,) = folder.glob("*krum,sign-flip*")
    let_in = sum(row["selected_attackers"] for row in read_metrics(flipped))
    said = f"Under sign-flip, multi-krum let in {let_in} of 4 hostile updates."
    assert said in describe_ending(read_all([flipped]))


@pytest.mark.parametrize(
    ("task", "more", "left_out"),
    [
        ("regression", {}, {"label-flip", "backdoor", "scaled-backdoor"}),
        ("classification", {"personal.weights": "head"}, {"backdoor", "scaled-backdoor"}),
    ],
)
def test_an_audit_names_the_attacks_that_it_leaves_out(task, more, left_out, capsys):
    fedsys.audit(save(task), more, dry_run=True)
    out = capsys.readouterr().out
    assert set(re.findall(r"(\S+) is left out, as .* needs", out)) == left_out
    assert "sign-flip,seed" in out and "backdoor,seed" not in out
    with pytest.raises(fedsys.InputError, match=r"attack\.name=backdoor needs"):
        fedsys.audit("base.yaml", more, attacks=["backdoor"])
    with pytest.raises(fedsys.InputError, match="nothing to audit"):
        fedsys.audit("base.yaml", {"personal.weights": "all"})


def test_what_a_plug_in_logs_reaches_the_csv_the_terminal_and_the_report(capsys):
    sweep("classification", {"mine": {"algorithm.name": f"{__name__}:Logging"}})
    assert [read_csv()["mine"][f"{name}_mean"] for name in ("age", "early")] == ["2.0", "7.0"]
    assert re.search(r"age +early", capsys.readouterr().out)
    assert "Logged metrics: age 2, early 7." in Path("sweep/mine,seed=0/run.log").read_text()
    groups = read_all([Path("sweep")])
    assert list(list_tables(groups))[1].rows == [["Setting", "age", "early"], ["mine", "2", "7"]]
    assert list(draw(groups)["age"].lines[0].get_ydata()) == [1, 2]


def test_many_classes_take_little_room_and_read_back_whole():
    pixels = np.random.default_rng(0).integers(256, size=(600, 8, 8, 3), dtype=np.uint8)
    config, labels = save("classification"), np.arange(300)
    np.savez("data.npz", x_train=pixels[:300], y_train=labels, x_test=pixels[300:], y_test=labels)
    fedsys.run(config, {"rounds": 1}, out="run", engine="inprocess")
    run = fedsys.run(config, out="run", engine="inprocess", resume=True)
    assert Path("run/metrics.jsonl").stat().st_size < 2 * 300 * 30
    assert run.metrics["confusion"] == fedsys.evaluate(run)["confusion"]
    assert [np.sum(row["confusion"], 1).tolist() for row in fedsys.table(run)] == [[1] * 300] * 2


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), max_size=20))
def test_a_confusion_matrix_survives_packing(pairs):
    rows = [[0] * 101 for _ in range(101)]
    for true, answer in pairs:
        rows[true][answer] += 1
    metrics = {"round": 1, "confusion": rows}
    assert unpack_confusion(json.loads(json.dumps(pack_confusion(metrics)))) == metrics


def test_a_name_stays_text_in_latex():
    rows = [["Setting", "F1 %"], [r"[a] \input{x} & $_#~^", "1 ± 2"]]
    assert format_latex(ReportTable("", "", rows)).splitlines()[2:5:2] == [
        r"Setting & F1 \% \\",
        r"{[}a{]} \textbackslash{}input\{x\} \& \$\_\#\textasciitilde{}\textasciicircum{}"
        r" & 1 $\pm$ 2 \\",
    ]
