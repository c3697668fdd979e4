from pathlib import Path

import pytest

import fedsys
from fedsys.experiment.config import read_overrides
from fedsys.studies.plan import plan
from fedsys.system.files import list_bundled


def planned(text, *overrides):
    Path("study.yaml").write_text(f"extends: quickstart\n{text}", "utf-8")
    return plan(Path("study.yaml"), read_overrides(overrides))


def test_every_variant_meets_every_point_and_seed():
    runs = planned(
        "seeds: [3, 4]\nrounds: 7\ngrid:\n  train: {lr: [1e-3, 0.5]}\n"
        "variants:\n  SNN:\n  CNN: {model.name: cnn}\n"
    )
    assert [(e.seed, e.model.name, e.train.lr, e.rounds) for _, e in runs] == [
        (seed, model, lr, 7)
        for seed in (3, 4)
        for model in ("spiking-cnn", "cnn")
        for lr in (0.001, 0.5)
    ]
    assert runs[0].name == "SNN,train.lr=1e-3,seed=3"


def test_a_run_that_does_not_read_an_axis_is_not_repeated_along_it():
    runs = planned("grid:\n  strategy.name: [fedavg, topk]\n  strategy.kappa: [0.1, 0.2]\n")
    assert [getattr(e.strategy, "kappa", None) for _, e in runs] == [None, 0.1, 0.2]


def test_the_command_line_replaces_axes_and_seeds_and_beats_variants():
    text = "seeds: [0, 1]\ngrid:\n  train.lr: [1, 2]\nvariants:\n  long: {rounds: 99}\n"
    runs = planned(text, "seeds=[5]", "train.lr=[3,4]", "rounds=2")
    assert [(e.seed, e.train.lr, e.rounds) for _, e in runs] == [(5, 3, 2), (5, 4, 2)]
    assert len(planned(text, "seed=1", "train.lr=9")) == 1


def test_a_part_of_a_study_runs_without_the_keys_that_only_the_rest_reads():
    text = "strategy.kappa: 0.3\ngrid:\n  strategy.name: [fedavg, topk]\n"
    assert [e.strategy.name for _, e in planned(text, "strategy.name=fedavg")] == ["fedavg"]
    with pytest.raises(fedsys.InputError, match=r"Nothing reads strategy\.kappa"):
        planned(text, "strategy.name=fedavg", "strategy.kappa=0.2")
    with pytest.raises(fedsys.InputError, match="Did you mean"):
        planned(text.replace("kappa", "kapa"), "strategy.name=fedavg")


def test_any_name_gets_a_folder_of_its_own_inside_the_sweep():
    names = ["../up", "a/b", "a_b", "a b", "a,b", "κ", "λ", "x" * 300, "x" * 301, "-rf", "."]
    runs = planned("variants:\n" + "".join(f'  "{name}":\n' for name in names))
    assert len({run.name for run in runs}) == len(names)
    assert all(len(run.name) < 200 and "/" not in run.name for run in runs)
    assert not any(run.name.startswith((".", "-")) for run in runs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid:\n  strategy.kapa: [0.1]", "Did you mean 'strategy.kappa'"),
        ("grid:\n  strategy.kappa: [0.1]", "Nothing reads strategy.kappa"),
        ("grid:\n  train.lr: [0.1, nan]", "train.lr cannot be"),
        ("grid:\n  train.lr: []", "train.lr has no values"),
        ("grid: [a, b]", "line 2: grid takes"),
        ("grid:\n  rounds: [1]\n  rounds: [2]", "line 4: rounds is set twice"),
        ("variants:\n  a: cnn", "line 3: a takes settings"),
        ("variants:\n  snn:\n  SNN:", "but for case"),
        ("seeds: [0, x]", "seed cannot be 'x'"),
        ("grid:\n" + "".join(f"  k{i}: [0,1,2,3,4,5,6,7,8,9]\n" for i in range(30)), "the limit"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(fedsys.InputError, match=message):
        planned(text)


@pytest.mark.parametrize("name", list_bundled("configs/studies"))
def test_a_bundled_study_compares_settings_that_differ(name):
    runs = plan(list_bundled("configs/studies")[name], {})
    assert len({repr(run.experiment) for run in runs}) == len(runs) > 1
