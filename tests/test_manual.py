"""The contract with users' programs is the manual, so its Python runs here as it is written."""

import doctest
import inspect
import re
import subprocess
import sys
import threading
from importlib import import_module

import pytest
import timm
import torch
from federation import Federation
from runs import ROOT, TINY, TINY_CNN

import fedsys
from strategies import TopK

PACKAGES = re.findall(r"^::: (.*)", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
CLASSES = [
    getattr(package, name)
    for package in map(import_module, PACKAGES)
    for name in package.__all__
    if inspect.isclass(getattr(package, name))
]


def run_page(name, **given):
    """The names that the page's blocks define, each after those before it."""
    names = {"__name__": __name__, **given}
    page = (ROOT / "docs" / f"{name}.md").read_text("utf-8")
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    return names


@pytest.fixture
def small(monkeypatch):
    """The manual's runs, on less data and in this process."""
    run = fedsys.run

    def run_small(preset, overrides, **options):
        return run(preset, TINY | overrides, **options | {"engine": "inprocess"})

    monkeypatch.setattr(fedsys, "run", run_small)


def test_the_timing_and_the_selection_of_the_manual_train(small):
    page = run_page("timing")
    settings = {"timing.name": page["Ticking"], "selection.name": page["HighestLoss"], "rounds": 4}
    settings |= {"strategy.fraction": 0.5, "delay.cpu_hz": [1e12, 1, 1e12, 1e12]}
    run = fedsys.run("quickstart", TINY_CNN | settings)
    rows = fedsys.table(run)
    assert [row["modelled_total_delay"] for row in rows] == [10, 20, 30, 40]
    assert all(row[f"model_share/{c}"] == 1 for row, c in zip(rows, (0, 2, 3), strict=False))
    page = fedsys.report(run, target=0.01).read_text("utf-8")
    assert all(text in page for text in ("first reaches 1.00%", "Staleness", "share in the model"))


def test_every_part_on_the_page_of_plugins_trains(small, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    page = run_page("extending", timm=timm)
    assert [row["round"] for row in fedsys.table(page["run"])] == [1, 2]
    searched = {"algorithm.name": page["LineSearch"], "data.validation": 0.01}
    metrics = fedsys.run("quickstart", TINY_CNN | searched).metrics
    assert metrics["expected_loss"] == pytest.approx(metrics["validation_loss"], abs=1e-5)
    assert metrics["experience"] == 2
    together = {"algorithm.name": [page["FedCM"], page["FedDyn"]], "strategy.name": page["Signs"]}
    together |= {"aggregator.name": page["Nearest"], "attack.name": page["Saboteur"]}
    metrics = fedsys.run("quickstart", TINY_CNN | together).metrics
    assert (metrics["rejected"], metrics["attackers"], len(metrics["selected"])) == (0, 1, 3)


@pytest.mark.parametrize(
    ("name", "weights"), [("MLP", 65 * 64 + 65 * 10), ("Tuned", 513 * 10), ("Probe", 513 * 10)]
)
def test_its_models_upload_what_they_train(monkeypatch, name, weights):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **rest: create(name, **rest))
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    page += (ROOT / "docs" / "pretrained.md").read_text("utf-8")
    names = {"__name__": __name__, "timm": timm}
    for block in re.findall(r"```python\n([^`]*\(Model\)[^`]*)```", page):
        exec(block, names)
    settings = {key: value for key, value in TINY.items() if key != "model.width"}
    result = fedsys.run("quickstart", settings | {"model.name": names[name]}, engine="inprocess")
    assert result.metrics["bytes_up"] == pytest.approx(4 * 4 * weights, rel=0.05)


def test_its_task_finds_the_quantile():
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    names = {"__name__": __name__, "torch": torch}
    exec(re.search(r"```python\n([^`]*\(Objective\)[^`]*)```", page)[1], names)
    y = torch.rand(1000)
    own = names["Quantile"](name="own")
    guesses = torch.linspace(0, 1, 51)
    scores = [own.judge(guess.expand(1000, 1), y[:, None]) for guess in guesses]
    best = max(scores, key=lambda each: each[own.headline])
    assert best["coverage"] == pytest.approx(0.9, abs=0.02)


def test_the_python_interface(small):
    page = run_page("running")
    assert list(page["rounds"]["round"]) == [1, 2, 3]
    assert page["model"](torch.rand(2, 1, 8, 8)).shape == (2, 10)


def test_a_semantic_models_two_halves(small):
    fedsys.run("quickstart", {"model.name": "semantic", "data.image_size": 16}, out="runs/fire")
    page = run_page("xsfl", fedsys=fedsys, images=torch.rand(3, 1, 16, 16))
    assert (page["symbols"].shape, page["logits"].shape) == ((3, 16), (3, 10))


def test_a_strategy_with_both_halves(tmp_path):
    metrics = Federation(run_page("algorithms")["strategy"], tmp_path).play()
    assert (metrics["rejected"], metrics["samples"]) == (0, 8 + 16 + 32)


def test_every_name_in_the_reference_can_be_imported_first():
    for package in map(import_module, PACKAGES):
        assert all(getattr(package, name) for name in package.__all__)
    forget = "[sys.modules.pop(m) for m in [*sys.modules] if m.split('.')[0] in OURS]"
    lines = ["import sys", "OURS = 'fedsys', 'strategies', 'clients', 'attacks'"]
    lines += [f"{forget}; import {package}" for package in PACKAGES]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_each_public_class_has_its_own_example_and_that_runs(kind):
    name = kind.__name__
    given = {"__name__": __name__, "torch": torch, name: kind}
    example = doctest.DocTestParser().get_doctest(kind.__doc__ or "", given, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example, clear_globs=False)
    assert attempted and not failed
    if settings := example.globs.get("settings"):
        assert fedsys.run("quickstart", TINY_CNN | settings, engine="inprocess").metrics["samples"]


def test_an_update_passes_the_files_that_the_architecture_lists(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    listed = re.findall(r"^\| `([\w/]+\.py)` \|", page, re.MULTILINE)
    entered = set()

    def note(frame, event, _):
        entered.add(frame.f_code.co_filename)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        fedsys.run("quickstart", TINY_CNN | {"strategy.name": "topk"}, engine="inprocess")
        Federation(TopK(), tmp_path).play()
    finally:
        threading.setprofile(None)
        sys.setprofile(None)
    assert len(listed) == 13
    assert {str(ROOT / file) for file in listed} <= entered


def test_the_core_names_no_papers_method():
    methods = r"\bACT\b|Fisher|FTTQ|[Tt]ernary|Top-?[Kkκ]|kappa|XSFL|BNTT|NRFE|[Ss]emantic|ESC"
    for path in (*ROOT.glob("fedsys/round/*.py"), *ROOT.glob("fedsys/training/*.py")):
        assert not re.findall(methods, path.read_text("utf-8")), path


def test_help_needs_none_of_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "fedsys", "--help"]
    helped = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "sweep" in helped.stdout
    assert not re.search(r"\| +(torch|flwr|ray|numpy|pydantic)$", helped.stderr, re.MULTILINE)
