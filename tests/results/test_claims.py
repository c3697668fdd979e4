import pytest
from runs import ROOT

import fedsys
from fedsys.experiment.resolution import resolve
from results import figure, page, record, tables
from results.audits import Audit
from results.samples import Sample, Study, least
from results.verdicts import LAPTOP, OTHER_PHOTOS, Claim, about, gap, no_worse


@pytest.fixture
def study(monkeypatch, tmp_path):
    """The name of a study whose table is empty."""
    (tmp_path / "own.yaml").write_text(
        "extends: quickstart\nrounds: 2\nmodel.name: cnn\nmodel.width: 0.125\ntrain.batches: 1\n"
        "grid:\n  train.lr: [0.1, 0.2]\n"
    )
    monkeypatch.setattr(tables, "STUDIES", {tmp_path.name: tmp_path / "own.yaml"})
    monkeypatch.setattr(tables, "AUDITS", {})
    monkeypatch.setattr(tables, "FOLDER", tmp_path)
    return tmp_path.name


def test_the_page_and_the_readme_are_made_from_the_tables():
    for path, text in page.pages().items():
        assert text == path.read_text("utf-8")


def test_a_curve_is_averaged_over_the_rounds_that_every_seed_scored():
    assert figure.mean_curve(["2:0.1 5:0.25 10:0.5", "5:0.75 10:1.0"]) == ([5, 10], [50, 75])


def test_the_figure_can_be_drawn(tmp_path):
    figure.draw(tmp_path / "claims.png")
    assert (tmp_path / "claims.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("path", sorted(tables.FOLDER.glob("*.csv")), ids=lambda path: path.stem)
def test_every_result_is_of_a_setting_as_it_stands_today(path):
    settings = tables.settings(path.stem)
    found = {row["setting"]: row["config"] for row in tables.read(path.stem)}
    assert found == {label: tables.digest(settings[label]) for label in found}


def test_the_digest_follows_what_decides_a_result():
    def digest(*overrides):
        return tables.digest(resolve(ROOT / "configs" / "traffic-signs.yaml", overrides))

    assert digest() == digest("seed=4", "rounds=2", "eval.every=9", "data.path=x", "train.zoom=0")
    changes = ["train.zoom=0.1", "encoder.name=gaussian", "act.enabled=true", "attack.name=ipm"]
    assert len({digest(), *map(digest, changes)}) == 5


def test_runs_are_filed_under_their_setting_and_only_equal_lengths_compare(study, tmp_path):
    def run(lr, seed, rounds):
        settings = {"model.name": "cnn", "model.width": 0.125, "train.batches": 1, "train.lr": lr}
        settings |= {"seed": seed, "rounds": rounds}
        return fedsys.run("quickstart", settings, engine="inprocess")

    full, stranger, *short = run(0.1, 0, 2), run(0.3, 0, 2), run(0.1, 1, 1), run(0.2, 1, 1)
    record.main("Any", [full.path, stranger.path])
    accuracy = pytest.approx(100 * full.metrics["accuracy"], abs=1e-3)
    assert Study(study)("train.lr=0.1").values == {0: accuracy}
    record.main("Any", [full.path, *(each.path for each in short)])
    assert len(tables.read(study)) == 3
    assert Study(study).command == f"fedsys sweep {study} rounds=1"
    assert list(Study(study)("train.lr=0.1").values) == [1]


def test_an_audits_worst_case_is_the_untargeted_attack_that_loses_most_on_its_own_seeds(
    monkeypatch,
):
    scores = {"reference": {0: 0.5, 1: 0.7}, "alie": {0: 0.45}, "ipm": {1: 0.6}}
    scores |= {"no attack": {0: 0.1}, "backdoor": {0: 0.1}}
    rows = [
        {"setting": name, "seed": seed, "rounds": 300, "images": 100, "accuracy": accuracy}
        for name, by_seed in scores.items()
        for seed, accuracy in by_seed.items()
    ]
    monkeypatch.setattr(tables, "read", lambda study: rows)
    audit = Audit("audit-robust")
    assert audit.ranked == ["ipm", "alie"]
    assert audit.lost(audit.worst).mean == pytest.approx(10)


def test_differences_pair_the_seeds():
    difference = Sample({0: 50, 1: 60, 2: 70}) - Sample({1: 59, 2: 67, 3: 0})
    assert difference.values == {1: 1, 2: 3}
    assert difference.text("+.1f") == "+2.0 ± 1.4"
    assert difference.error == pytest.approx(1)
    assert not least(difference, Sample({}))


@pytest.mark.parametrize(
    ("test", "ours", "differs", "verdict"),
    [
        (gap(4), Sample({0: 3, 1: 3.2}), "", "**Holds**"),
        (gap(40), Sample({0: 3, 1: 3.2}), "", "**Does not hold**"),
        (gap(), Sample({0: 1, 1: 5}), "", "**Does not hold**"),
        (gap(), Sample({0: 1}, variance=1), "", "**Too close to call**"),
        (gap(), Sample({0: -1}, variance=1), "", "**Does not hold**"),
        (no_worse(), Sample({0: -1, 1: -1, 2: -1}, variance=1), "", "**Holds**"),
        (about(90), Sample({0: 96}), "", "**Does not hold**"),
        (about(90), Sample({0: 50}), LAPTOP, "Needs a GPU"),
        (gap(), Sample({0: 1}), LAPTOP, "Needs a GPU. Holds at laptop size"),
        (gap(), Sample({0: 1}), OTHER_PHOTOS, "Holds on other photos"),
        (gap(), Sample({}), "", "Not run"),
    ],
)
def test_verdicts(study, test, ours, differs, verdict):
    assert Claim("", test, ours, Study(study), differs).verdict == verdict
