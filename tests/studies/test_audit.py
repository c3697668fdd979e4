import re
import sys
from pathlib import Path

import pytest
from runs import ROOT, TINY_CNN, read_metrics

import fedsys
from attacks import CollusiveAttack
from attacks.settings import ATTACKS as BUILT_IN
from fedsys.experiment.config import find_config
from fedsys.experiment.registry import selector
from fedsys.studies.audit import plan_audit
from fedsys.studies.findings import draw_attacks
from fedsys.studies.results import read_all

SMALL = TINY_CNN | {"partition.clients": 8, "partition.max_samples": 16, "eval.every": 2}


class Wrecker(CollusiveAttack):
    def forge(self, benign, malicious, kappa):
        return 1e30 * benign[0].sign()


def wrecker():
    """As a notebook's class, which keeps an audit in this process."""
    return type("Wrecker", (Wrecker,), {"__module__": "__main__"})


def test_every_built_in_attack_is_in_the_set_beside_a_clean_plain_mean():
    overrides = {"seeds": [0, 1], "attack.fraction": 0.2, "aggregator.before": "clip"}
    runs = plan_audit(
        find_config("byzantine-cpu"),
        {"strategy.name": "topk", "aggregator.name": "screening"} | overrides,
        quick=True,
    )
    reference, clean, *attacked = (run.experiment for run in runs if run.experiment.seed == 1)
    assert {e.attack.name for e in [clean, *attacked]} == {selector(k)[1] for k in BUILT_IN}
    assert {(e.attack.fraction, e.rounds, e.aggregator.name) for e in attacked} == {
        (0.2, 30, "screening")
    }
    assert {e.attack.from_round for e in attacked} == {1, 16}
    assert (reference.aggregator.name, reference.aggregator.before) == ("mean", "none")
    assert (reference.strategy.name, reference.train) == ("fedavg", clean.train)


def test_a_users_rule_is_audited_with_its_worst_case_first(monkeypatch, capsys):
    monkeypatch.setenv("FEDSYS_PROJECT", str(ROOT / "examples"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = SMALL | {"aggregator.name": ["mean", "own_rule:Nearest"]}
    attacks = ["mimic", wrecker(), "backdoor"]
    folder = fedsys.audit("quickstart", settings, attacks=attacks, quick=True)
    out = capsys.readouterr().out
    assert "The worst case for mean is __main__:Wrecker: diverged, against" in out
    assert "only a guide" in out

    runs = {path.name: read_metrics(path) for path in folder.glob("*Nearest*")}
    (mimic,) = (rows for name, rows in runs.items() if "mimic" in name)
    let_in = sum(row["selected_attackers"] for row in mimic)
    section = out[out.index("The worst case for own_rule:Nearest") :]
    table = [re.split(r"\s{2,}", line) for line in section.splitlines()[3:7]]
    by_attack = {row[0]: row[1:] for row in table}
    # In two rounds of 2 attackers and 6 honest clients, the rule keeps 6 each time.
    assert by_attack["mimic"][2:] == [f"{100 * let_in / 4:.1f}", f"{100 * let_in / 12:.1f}"]
    assert by_attack["mimic"][0] == f"{100 * mimic[-1]['accuracy']:.1f}"
    assert by_attack["__main__:Wrecker"][2:] == ["0.0", "0.0"]
    assert float(table[0][1]) <= float(table[1][1])
    assert [row[0] for row in table[2:]] == ["no attack", "reference"]

    grid, _, backdoors = draw_attacks(read_all([folder]))
    down, _, mean, _ = zip(*grid.table, strict=True)
    assert down == ("Attack", "no attack", "mimic", "__main__:Wrecker", "Worst case")
    assert mean[-2:] == ("diverged", "diverged")
    assert len(backdoors.table[0]) == 3

    fedsys.audit("quickstart", settings, attacks=attacks, quick=True)
    assert runs == {path.name: read_metrics(path) for path in folder.glob("*Nearest*")}


@pytest.mark.parametrize(
    ("overrides", "attacks", "message"),
    [
        ({"attack.name": "ipm"}, None, "sets attack.name itself"),
        ({}, ["decoi"], "Did you mean 'decoy'"),
        ({"seeds": []}, None, "no values"),
    ],
)
def test_a_mistake_is_named_before_any_run(overrides, attacks, message):
    with pytest.raises(fedsys.InputError, match=message):
        fedsys.audit("quickstart", overrides, attacks=attacks)
    assert not Path("runs").exists()


def test_the_command_lists_the_runs_of_the_attacks_that_it_is_given(cli):
    code, out, _ = cli("audit", "quickstart", "--attack=decoy", "--attack=split", "--dry-run")
    assert code == 0
    assert re.findall(r"to run +(?:\S+=mean,)?(\S+),seed=0", out) == [
        *("reference", "no,attack", "decoy", "split")
    ]
