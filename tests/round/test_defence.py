"""No robust rule turns into the plain mean."""

import pytest
import torch
from devices import Site
from runs import TINY_CNN, words

import fedsys
from fedsys.aggregation import CAF, LASA, Mean, MultiKrum, Screening, TrimmedMean


def updates(count, seed):
    """Honest ones that agree, and last one that goes far the other way."""
    noise = torch.randn(count, 200, generator=torch.Generator().manual_seed(seed))
    return (1 + 0.3 * noise) * torch.tensor([1.0] * (count - 1) + [-10])[:, None]


@pytest.mark.parametrize(
    "rule",
    [Screening(), CAF(), MultiKrum(), MultiKrum(keep=7), TrimmedMean(), Mean(before="arc"), LASA()],
    ids=repr,
)
@pytest.mark.parametrize(("count", "assumed"), [(3, 0.25), (7, 0.1)])
def test_one_attacker_is_stopped_where_the_share_rounds_to_nobody(rule, count, assumed):
    rule = rule.model_copy(update={"assumed": assumed})
    for seed in range(20):
        rows = updates(count, seed)
        assert rows.mean() < 0 < 0.25 < rule(rows, torch.ones(count)).step.mean()


def test_mixing_leaves_out_the_farthest_of_three():
    rows = torch.tensor([[0.0], [2], [10]])
    assert Mean(before="nnm")(rows, torch.ones(3)).step == pytest.approx((1 + 1 + 6) / 3)


def test_lasa_keeps_the_least_odd_where_all_are_odd():
    rows = updates(4, 0)
    assert LASA(length_radius=1e-9)(rows, torch.ones(4)).step.mean() > 0.5


def test_a_round_with_two_replies_leaves_the_model_as_it_was(tmp_path):
    def fault(name, number):
        return "crash" if (name, number) == ("c", 2) else None

    site = Site(tmp_path, fault).add("a", 5).add("b", 5).add("c", 5)
    first, second, third = site.run("rounds=3 aggregator.name=screening")
    assert first["loss"] == second["loss"] != third["loss"]
    assert ("selected" in second, len(third["selected"])) == (False, 2)


def run(overrides):
    settings = [*words(TINY_CNN), "rounds=1", *overrides.split()]
    return fedsys.run("quickstart", settings, engine="inprocess")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("aggregator.name=median partition.clients=2", "needs 3 clients"),
        ("aggregator.name=geometric-median strategy.fraction=0.5", "needs 3 clients"),
        ("aggregator.before=clip partition.clients=1", "mean after clip needs 3"),
        ("aggregator.name=multi-krum partition.clients=3", "2f . 3 = 5"),
        ("aggregator.name=multi-krum partition.clients=5 aggregator.keep=5", "leaves out none"),
        ("aggregator.name=caf aggregator.assumed=0", "would stop nobody"),
        ("aggregator.before=nnm aggregator.assumed=0", "would stop nobody"),
        ("aggregator.name=median strategy.name=topk", "under topk most"),
        ("aggregator.name=trimmed-mean strategy.name=stc", "under stc most"),
        ("aggregator.name=median strategy.name=fedpaq strategy.levels=1", "under fedpaq most"),
        ("aggregator.name=median strategy.name=ef21 strategy.kappa=0.001", "under ef21 most"),
        (
            "aggregator.name=median act.enabled=true partition.kind=unequal partition.ratio=30 "
            "partition.max_samples=null act.clusters=4",
            "under ACT most",
        ),
    ],
)
def test_a_rule_that_could_not_work_is_refused(overrides, message):
    with pytest.raises(fedsys.InputError, match=message):
        run(overrides)


@pytest.mark.parametrize("strategy", ["ef21", "fedpaq", "fttq"])
def test_a_median_goes_with_codecs_that_fill_the_update(strategy):
    assert not run(f"aggregator.name=median strategy.name={strategy}").metrics["rejected"]
