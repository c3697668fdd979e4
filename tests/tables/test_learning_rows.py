"""From a table to a model in use, in a simulation and on devices."""

import json
import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from devices import Site
from hypothesis import given
from hypothesis import strategies as st
from runs import ROOT, model_bytes
from sklearn.preprocessing import StandardScaler

import fedsys
from fedsys.data import Images
from fedsys.data.table import Table
from fedsys.models import MLP, Model, Task
from fedsys.models.scaling import add_up, derive_scaling, pool_robustly

BASE = {"data.path": "flats.csv", "data.owner": "agent", "rounds": 5, "workers": 1}
BASE |= {"eval.every": 100, "train.epochs": 4}
PRICE = {"data.target": "price", "task.name": "regression", "data.ignore": ["dear", "large"]}
DEAR = {"data.target": "dear", "data.ignore": ["price", "large"]}
FEATURES = ["area", "city=Oslo", "city=Rome", "floors"]


@pytest.fixture(autouse=True)
def flats():
    rng = np.random.default_rng(0)
    area, city = rng.uniform(30, 200, 240).round(1), rng.choice(["Oslo", "Rome"], 240)
    price = 1e6 + 4000 * area + 3e5 * (city == "Oslo")
    frame = pd.DataFrame({"area": area, "city": city, "floors": 1, "price": price})
    frame = frame.assign(dear=np.where(price > 1.6e6, "yes", "no"), large=area > 100)
    frame = frame.assign(agent=rng.choice(["a", "b", "c"], 240))
    frame.loc[::60, "area"] = None
    frame.to_csv("flats.csv", index=False)
    return frame


def run(settings, preset="table", **more):
    return fedsys.run(preset, BASE | settings, engine="inprocess", **more)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("start", [["table"], ["quickstart", "model.name=mlp"]], ids=" ".join)
def test_five_clients_come_close_to_a_central_linear_model(task, start):
    compare = runpy.run_path(str(ROOT / "benchmarks" / "tables.py"))["compare"]
    ours, linear = compare(task, 0, start[0], start[1:], validation=False)
    assert ours > linear - (0.02 if task == "classification" else 0.05)


@pytest.mark.parametrize("settings", [PRICE, DEAR], ids=["price", "dear"])
def test_a_table_goes_to_predict_and_onnx_with_raw_values(settings, cli):
    result = run(settings)
    assert result.metrics["r2" if settings is PRICE else "accuracy"] > 0.85
    assert json.loads((result.path / "summary.json").read_text())["owners"] == ["a", "b", "c"]
    Path("new.csv").write_text("note;floors;CITY;area\nx;1;oslo;180,5\n;9;Rome;40\n;1;Paris;?\n")
    printed = cli("predict", result.path, "new.csv")[1].splitlines()[-3:]
    lines = [line.split("\t") for line in printed]
    assert [line[0] for line in lines] == ["new.csv:2", "new.csv:3", "new.csv:4"]

    assert fedsys.export(result, "model.onnx")["agreement"] == 1
    session = onnxruntime.InferenceSession("model.onnx")
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    assert columns[1] == {"name": "city", "categories": ["Oslo", "Rome"]}
    rows = np.array([[180.5, 1, 0, 1], [40, 0, 1, 1], [np.nan, np.nan, np.nan, 1]], np.float32)
    (outputs,) = session.run(None, {"rows": rows})
    if settings is PRICE:
        assert outputs[:, 0] == pytest.approx([float(line[1]) for line in lines], rel=1e-5)
        assert outputs[:, 0] == pytest.approx([2.022e6, 1.16e6, 1.61e6], rel=0.06)
    else:
        assert [line[1] for line in lines[:2]] == ["yes", "no"]
        assert outputs.argmax(1)[:2].tolist() == [1, 0]
    np.savez("rows.npz", x=rows)
    again = cli("predict", result.path, "rows.npz")[1].splitlines()[-3:]
    assert [line.split("\t")[1:] for line in again] == [line[1:] for line in lines]


def test_only_training_rows_scale_and_another_table_is_scored_as_it_is(flats):
    result = run(PRICE | {"data.validation": 0.2, "rounds": 2})
    table = Table(path="flats.csv", target="price", features=FEATURES, validation=0.2)
    train, model = table.load(0, targets="numbers").train, fedsys.load(result)
    scaler = StandardScaler().fit(train.pixels.astype(float))
    np.testing.assert_allclose(model.feature_mean, scaler.mean_, 1e-6)
    np.testing.assert_allclose(model.feature_gain, [1 / scaler.scale_[0], 1, 1, 0], 1e-6)
    np.testing.assert_allclose(model.target_scale, train.labels.std(), 1e-5)
    assert fedsys.evaluate(result)["r2"] == pytest.approx(result.metrics["r2"])

    other = flats[flats.city == "Rome"]
    other[["price", "floors", "city", "area"]].to_parquet("other.parquet")
    rows = torch.tensor([[area, 0, 1, 1] for area in other.area])
    error = np.abs(model(rows).detach().numpy()[:, 0] - other.price).mean()
    scores = fedsys.evaluate(result, {"data.path": "other.parquet"}, whole=True)
    assert scores["mean_absolute_error"] == pytest.approx(error, rel=1e-4)


@given(st.integers(0, 1000), st.integers(1, 5), st.floats(-1e4, 1e4))
def test_the_clients_sums_give_the_mean_and_deviation_of_all_rows(seed, clients, offset):
    rng = np.random.default_rng(seed)
    x = np.where(rng.random((50, 3)) < 0.2, np.nan, offset + rng.normal(size=(50, 3)))
    shares = [Images(own, np.zeros(len(own))) for own in np.array_split(x, clients)]
    sums = sum(add_up(share, True, False) for share in shares)
    np.testing.assert_allclose(derive_scaling(sums), [np.nanmean(x, 0), np.nanstd(x, 0)], 1e-5)


def test_one_device_cannot_spoil_robust_sums():
    rng = np.random.default_rng(0)
    parts = [*rng.normal(5, 2, (4, 200, 1)), rng.normal(1e9, 1e9, (200, 1))]
    sums = pool_robustly([add_up(Images(x, np.zeros(200)), True, False) for x in parts])
    np.testing.assert_allclose(derive_scaling(sums), [[5], [2]], 0.1)


class Linear(Model):
    def build(self, task, encoder=None):
        return torch.nn.Sequential(torch.nn.Linear(task.channels, task.classes))


@pytest.mark.parametrize(
    ("settings", "score"),
    [
        ({"model.name": Linear}, "r2"),
        (
            {"model.name": "spiking-mlp", "model.width": 0.25, "model.steps": 4, "train.tet": True},
            "r2",
        ),
        ({"personal.weights": "head"}, "personal_r2"),
        ({"data.test_owners": ["c"], "strategy.name": "fedpaq"}, "r2"),
    ],
    ids=["own", "spiking", "personal", "unseen"],
)
def test_prices_are_learnt_by_other_models_and_methods(settings, score):
    assert run(PRICE | settings).metrics[score] > 0.75


def test_several_labels_and_resuming():
    settings = {"data.target": ["dear", "large"], "data.ignore": "price", "task.name": "multilabel"}
    settings |= {"train.schedule": "constant", "rounds": 2}
    run(settings | {"rounds": 1}, out="parts")
    resumed = run(settings, out="parts", resume=True)
    assert model_bytes(resumed) == model_bytes(run(settings))
    assert resumed.metrics["mean_average_precision"] > 0.85


def test_a_backdoor_is_scored_and_a_run_starts_from_one_with_its_columns():
    first = run(DEAR | {"attack.name": "backdoor", "attack.fraction": 0.34, "rounds": 1})
    start = PRICE | {"model.init": first.path, "rounds": 1}
    assert fedsys.load(run(start)).target_mean > 1e6
    with pytest.raises(fedsys.InputError, match="takes other columns"):
        run(start | {"data.features": ["city", "area", "floors"]})


def test_a_model_for_pictures_is_refused_and_a_table_is_previewed(cli):
    with pytest.raises(fedsys.InputError, match=r"Set model\.name=mlp"):
        run(DEAR | {"data.name": "table"}, "quickstart")
    code, out, _ = cli("data", "flats.csv", "data.target=dear", "data.owner=agent")
    assert code == 0 and "city=Oslo" in out and "natural gives 3 client(s)" in out


def test_the_plain_perceptron_is_torchs():
    network = MLP(depth=1).build(Task(3, 16, 10))
    plain = torch.nn.Sequential(torch.nn.Linear(768, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    plain.load_state_dict(dict(zip(plain.state_dict(), network.state_dict().values(), strict=True)))
    pictures = torch.rand(4, 3, 16, 16)
    assert torch.equal(network(pictures), plain(pictures.flatten(1)))


def test_time_series_are_flattened_and_predicted_in_their_targets_units(cli):
    x = np.random.default_rng(0).normal(size=(200, 4, 2))
    np.savez("series.npz", x=x, y=500 + 100 * x[:, 2, 0])
    result = run({"data.path": "series.npz", "data.owner": None, "task.name": "regression"})
    lines = cli("predict", result.path, "series.npz")[1].splitlines()[-200:]
    answers = np.array([float(line.split("\t")[1]) for line in lines])
    assert np.abs(answers - 500 - 100 * x[:, 2, 0]).mean() < 40


def deploy(tmp_path, tables, words):
    site = Site(tmp_path)
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        site.add(name, 0, [], **{"data-path": str(tmp_path / f"{name}.csv")})
    base = "data.target=price task.name=regression rounds=3 eval.every=3 train.epochs=4"
    return site, site.run(words, base=base, preset="table")[-1]


def test_devices_share_only_sums_and_encode_alike(flats, tmp_path):
    tables = {
        "a": flats[:80],
        "b": flats[80:160].iloc[:, ::-1],
        "c": flats[160:].query("city=='Rome'"),
    }
    site, metrics = deploy(tmp_path, tables, f"data.features=[{','.join(FEATURES)}]")
    assert metrics["r2"] > 0.7 and metrics["scored_by"] == 3
    own = (Table(path=tmp_path / f"{n}.csv", target="price", features=FEATURES) for n in tables)
    rows = np.vstack([table.load(0, targets="numbers").train.pixels for table in own])
    model = fedsys.load(site.models("c") / "latest")
    np.testing.assert_allclose(model.feature_mean, np.nanmean(rows, 0), 1e-5)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (["floors", "area"], "another order. List those that all devices have in data.features"),
        (["area", "city"], "'city' has categories. List all columns in data.features"),
        (["area", "stray"], "only in the device's own log"),
    ],
)
def test_a_device_with_other_columns_sits_out(flats, tmp_path, columns, cause):
    flats["stray"] = [*flats.price[1:], "Oslo"]
    usual = flats[["area", "floors", "price"]]
    tables = {"a": usual[:40], "b": usual[40:80], "c": flats[[*columns, "price"]]}
    assert deploy(tmp_path, tables, "rounds=1")[1]["scored_by"] == 2
    log = (tmp_path / "run" / "run.log").read_text()
    told = next(line for line in log.splitlines() if "cannot take part" in line)
    assert cause in told and "Oslo" not in told


def test_a_yes_or_no_gets_the_likelier_answer_unless_an_alarm_is_asked_for(cli):
    rng = np.random.default_rng(0)
    rows = (f"{x:.3f},{'yes' if x + rng.normal() > 0 else 'no'}" for x in rng.normal(size=400))
    Path("ill.csv").write_text("\n".join(["x,ill", *rows]))

    def find_least_probability(out, *more):
        words = ["data.path=ill.csv", "data.target=ill", "data.validation=0.2", "rounds=3", *more]
        fedsys.run("table", words, engine="inprocess", out=out)
        lines = cli("predict", out, "ill.csv")[1].splitlines()[-400:]
        return min(float(line.split("\t")[2]) for line in lines)

    assert find_least_probability("plain") >= 0.5
    assert find_least_probability("alarm", "eval.false_alarms=0.01") < 0.5


def test_gaps_that_nothing_would_fill_are_named(cli):
    rows = "x,y,ill\n" + "".join(f"{n % 9},{n % 7},{'yes' if n % 2 else 'no'}\n" for n in range(60))
    Path("whole.csv").write_text(rows)
    Path("gap.csv").write_text(rows + ",1,no\n")
    words = ["data.target=ill", "model.standardise=false", "rounds=1", "train.lr=0.001"]
    with pytest.raises(fedsys.InputError, match="have gaps"):
        fedsys.run("table", [*words, "data.path=gap.csv"], engine="inprocess")
    fedsys.run("table", [*words, "data.path=whole.csv"], engine="inprocess", out="run")
    code, _, said = cli("predict", "run", "gap.csv")
    assert code == 2 and "cannot fill gaps" in said
