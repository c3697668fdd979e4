import math

import pytest
import torch
from runs import TINY_CNN, model_bytes, read_metrics

import fedsys
from fedsys.aggregation import fltrust

ATTACKED = TINY_CNN | {"partition.clients": 8, "data.validation": 0.1, "aggregator.samples": 48}
ATTACKED |= {"aggregator.name": "fltrust", "attack.name": "sign-flip", "attack.scale": 50}


def run(settings, **options):
    return fedsys.run("quickstart", settings, engine="inprocess", **options)


def test_fltrust_on_an_example_worked_out_by_hand():
    updates = torch.tensor([[30.0, 40], [0, 7], [-1, 0], [0.5, 0], [0, 0]])
    step, trust = fltrust(updates, torch.tensor([2.0, 0]))
    assert trust.tolist() == pytest.approx([0.6, 0, 0, 1, 0])
    assert step.tolist() == pytest.approx([(0.6 * 1.2 + 2) / 1.6, 0.6 * 1.6 / 1.6])
    assert not fltrust(-updates[:1], torch.tensor([2.0, 0]))[0].any()


def test_trusted_caf_withstands_what_breaks_the_trusted_mean():
    def score(name):
        folder = run(ATTACKED | {"aggregator.name": name, "attack.scale": 5, "rounds": 3})
        return read_metrics(folder)[-1]["loss"]

    assert score("trusted-caf") < math.log(10) < score("trusted-mean")


def test_it_shuts_out_reversed_updates_and_resumes_with_the_servers_momentum():
    whole = run(ATTACKED | {"rounds": 3})
    assert [row["selected_attackers"] for row in read_metrics(whole)] == [0, 0, 0]
    assert all(len(row["selected"]) >= 4 for row in read_metrics(whole))
    constant = {"train.schedule": "constant"}
    run(ATTACKED | constant, out="run")
    resumed = run(ATTACKED | constant | {"rounds": 3}, out="run", resume=True)
    assert model_bytes(resumed) == model_bytes(run(ATTACKED | constant | {"rounds": 3}))


def test_it_needs_samples():
    with pytest.raises(fedsys.InputError, match="needs clean samples on the server"):
        run(ATTACKED | {"data.validation": 0})
