"""Private runs as a user starts them: their noise, their budget, and all that they save."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from runs import model_bytes, read_metrics
from safetensors.torch import load_file
from second_opinion import bound_from_below

import fedsys
from fedsys.errors import InputError
from fedsys.experiment import serving
from fedsys.experiment.resolution import resolve
from fedsys.parts import randomness
from fedsys.privacy import clients, samples
from fedsys.privacy.account import Account

LINEAR = "model.name=mlp model.depth=0 train.momentum=0 workers=1 eval.every=1000 rounds=4"
SAMPLE = "privacy.level=sample privacy.epsilon=2"
CLIENT = "privacy.level=client privacy.epsilon=2"


def run(words, out="run", **options):
    return fedsys.run("quickstart", words.split(), out=out, engine="inprocess", **options)


def save_pictures(path, seed=0, count=200, side=32, value=None):
    rng = np.random.default_rng(seed)
    x = rng.integers(256, size=(count, side, side), dtype=np.uint8)
    x = x if value is None else np.full_like(x, value)
    test = np.random.default_rng(9).integers(256, size=(20, side, side), dtype=np.uint8)
    y = rng.permutation(np.arange(count) % 10)
    np.savez(path, x_train=x, y_train=y, x_test=test, y_test=np.arange(20) % 10)
    return f"data.name=folder data.path={path} data.image_size={side}"


def measure_noise(words, out="run"):
    """On black pictures, a linear model's weights have no gradient, and so move by noise alone."""
    words = f"{LINEAR} {save_pictures('black.npz', value=0)} {words}"
    result = run(words, out)
    experiment = resolve("quickstart", words.split())
    start = experiment.initial_state(experiment.load_data())["readout.weight"]
    return float((load_file(result.path / "model.safetensors")["readout.weight"] - start).std())


def test_the_noise_in_a_saved_model_keeps_a_samples_promise_by_a_second_accountant(monkeypatch):
    sizes, add_gradients = [], samples.PrivateDescent._add_gradients

    def counting(self, local, hooks, drawn):
        sizes.append(len(drawn))
        return add_gradients(self, local, hooks, drawn)

    monkeypatch.setattr(samples.PrivateDescent, "_add_gradients", counting)
    words = "partition.clients=1 train.batch_size=20 train.batches=50 train.lr=0.1 privacy.clip=3"
    deviation = measure_noise(f"{SAMPLE} {words}")
    # Each of the 200 steps adds lr·σ·C/B of noise.
    noise = deviation / math.sqrt(len(sizes)) / (0.1 * 3 / 20)
    ((rate, _, steps),) = Account.read(Path("run/checkpoint/clients/0/privacy.json")).releases
    assert steps == len(sizes) == 200
    # The batches are as a coin for each sample would have them.
    assert np.mean(sizes) == pytest.approx(200 * rate, abs=6 * math.sqrt(rate))
    assert 0.5 < np.var(sizes) / (200 * rate * (1 - rate)) < 2 or rate == 1
    assert 1.55 < bound_from_below(rate, noise, steps, 1e-5) <= 2 * 0.97
    assert 1.98 < read_metrics("run")[-1]["epsilon"] <= 2


@pytest.mark.parametrize(
    ("fraction", "more"), [(1, ""), (0.05, ""), (1, "privacy.secure_sum=true")]
)
def test_the_noise_in_a_saved_model_keeps_a_clients_promise_by_a_second_accountant(fraction, more):
    count, rounds = 20 if fraction < 1 else 4, 40 if fraction < 1 else 3
    words = f"partition.clients={count} strategy.fraction={fraction} rounds={rounds} {more}"
    deviation = measure_noise(f"{CLIENT} privacy.clip=0.5 {words}")
    # Each round adds σ·C/(q·N) of noise, also one of the third in which nobody is drawn.
    noise = deviation / math.sqrt(rounds) / (0.5 / (fraction * count))
    assert 1.35 < bound_from_below(fraction, noise, rounds, 1e-5) <= 2
    spent = [row["epsilon"] for row in read_metrics("run")]
    assert spent == sorted(set(spent))
    assert 1.98 < spent[-1] <= 2


def test_clients_are_drawn_by_coins_that_no_seed_repeats():
    selection, rng = clients.Poisson(rate=0.3), np.random.default_rng
    draws = [selection.choose(range(100), 30, rng(0)) for _ in range(300)]
    assert len(set(map(tuple, draws))) == 300
    assert np.mean([len(own) for own in draws]) == pytest.approx(30, abs=2)
    assert np.var([len(own) for own in draws]) == pytest.approx(21, rel=0.6)


@pytest.mark.parametrize("level", [SAMPLE, CLIENT])
@pytest.mark.parametrize("model", ["spiking-cnn", "cnn", "semantic"])
def test_with_the_clip_at_nearly_0_nothing_in_the_model_depends_on_the_data(level, model):
    words = f"{level} model.name={model} model.width=0.25 rounds=1 partition.clients=2 workers=1"
    models = []
    for seed, clip in ((0, 1e-12), (1, 1e-12), (1, 1)):
        data = save_pictures(f"{seed}.npz", seed, 20 + 10 * seed, side=16)
        result = run(f"{words} {data} privacy.clip={clip} train.batches=2", f"{seed}-{clip}")
        models.append(load_file(result.path / "model.safetensors"))
    for name in models[0]:
        torch.testing.assert_close(models[0][name], models[1][name], atol=1e-9, rtol=0)
        assert not torch.allclose(models[1][name], models[2][name])


@pytest.mark.parametrize(
    "words", [SAMPLE, f"{CLIENT} strategy.fraction=0.5 strategy.name=topk train.momentum=0.9"]
)
def test_but_for_its_noisy_releases_a_run_saves_the_same_whatever_its_data(words, monkeypatch):
    """The noise is made so large that it hides the data in every digit, and is made to repeat."""
    monkeypatch.setattr(randomness.Secret, "normal", lambda _, n: torch.full((n,), 1e25).double())
    if "sample" in words:
        monkeypatch.setattr(samples, "COUNTING", 1e-9)  # which leaves no trace of the count either
        monkeypatch.setattr(randomness.Secret, "uniform", lambda _, n: torch.linspace(0.1, 0.9, n))
    saved = []
    for seed in range(2):
        data = save_pictures("data.npz", seed, 60 + 30 * seed, side=8)
        folder = run(f"{LINEAR} {data} {words} privacy.clip=1e-20 train.batches=2").path
        files = {}
        for path in sorted(p for p in folder.rglob("*") if p.is_file()):
            name = path.relative_to(folder).as_posix()
            if path.suffix == ".safetensors":
                files[name] = {key: t.tolist() for key, t in load_file(path).items()}
            elif path.suffix == ".jsonl":
                files[name] = [without_clocks(row) for row in read_metrics(folder)]
            elif path.suffix == ".json":
                files[name] = without_clocks(json.loads(path.read_text()))
            elif name not in ("run.log", "config.yaml") and "tensorboard" not in name:
                files[name] = path.read_bytes()
        saved.append(files)
        shutil.rmtree(folder)
    assert saved[0] == saved[1]
    assert "checkpoint/server.safetensors" in saved[0]


def without_clocks(value):
    if not isinstance(value, dict):
        return value
    return {key: without_clocks(own) for key, own in value.items() if key != "round_seconds"}


@pytest.mark.parametrize("level", [SAMPLE, CLIENT])
def test_no_seed_repeats_a_private_run(level):
    first, second = (run(f"{LINEAR} {level} rounds=1 train.batches=1", out) for out in "ab")
    assert model_bytes(first) != model_bytes(second)


@pytest.mark.parametrize("level", [SAMPLE, CLIENT, f"{CLIENT} strategy.fraction=0.5"])
def test_rounds_that_are_lost_stay_paid_for(level, monkeypatch):
    words = f"{LINEAR} {level} rounds=6 checkpoint.every=100 train.batches=1"
    releases, normal = [], randomness.Secret.normal
    monkeypatch.setattr(
        randomness.Secret, "normal", lambda s, n: releases.append(1) or normal(s, n)
    )

    def stop_after_four(state, *_):
        if state.round == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(serving, "_check_progress", stop_after_four)
        run(words)
    before = read_metrics("run")[-1]["epsilon"]
    run(words, resume=True)
    spent = [row["epsilon"] for row in read_metrics("run")]
    assert before < spent[0] < spent[1] == spent[-1] <= 2
    assert len(spent) == 6
    for path in Path("run").rglob("privacy.json"):
        assert [own.count for own in Account.read(path).releases] == [6]
    assert len(releases) == 4 * 6 or "client" in level
    with pytest.raises(InputError, match="rounds cannot be raised"):
        run(f"{words} rounds=7", resume=True)
    with pytest.raises(InputError, match=r"privacy\.epsilon was 2"):
        run(f"{words} privacy.epsilon=3", resume=True)


@pytest.mark.parametrize("level", [SAMPLE, CLIENT])
def test_a_run_that_has_lost_its_account_does_not_go_on(level, monkeypatch):
    def stop(state, *_):
        if state.round == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(serving, "_check_progress", stop)
        run(f"{LINEAR} {level} train.batches=1")
    next(Path("run").rglob("privacy.json")).unlink()
    with pytest.raises(InputError, match="how much of the privacy budget is left"):
        run(f"{LINEAR} {level} train.batches=1", resume=True)


def test_a_client_that_is_seldom_drawn_spends_its_budget_on_those_rounds():
    run(f"{LINEAR} {SAMPLE} strategy.fraction=0.5 rounds=7 train.batches=1")
    accounts = [Account.read(path) for path in Path("run").rglob("privacy.json")]
    assert sum(account.releases[0].count for account in accounts) == 14
    assert all(1.98 < account.measure(1e-5) <= 2 for account in accounts)


@pytest.mark.parametrize(
    "words",
    [
        f"{SAMPLE} train.batch_size=64 train.lr=1",
        f"{SAMPLE} train.batch_size=64 train.lr=1 strategy.name=topk strategy.kappa=0.5 "
        "attack.name=ipm aggregator.name=geometric-median algorithm.name=fedprox",
        f"{CLIENT} privacy.epsilon=30 partition.clients=100 privacy.clip=0.3 train.lr=1",
    ],
)
def test_a_private_run_learns(words):
    assert run(f"{LINEAR} {words} rounds=6 data.image_size=8").metrics["accuracy"] > 0.4


def test_an_attacker_cannot_get_past_the_clip():
    words = "attack.name=sign-flip attack.scale=1e6 strategy.name=fedpaq strategy.levels=1"
    result = run(f"{LINEAR} {CLIENT} privacy.epsilon=1e6 privacy.clip=0.001 rounds=1 {words}")
    experiment = resolve(result.path / "config.yaml")
    start, end = (
        experiment.initial_state(experiment.load_data()),
        load_file("run/model.safetensors"),
    )
    moved = torch.cat([(end[name] - start[name]).flatten() for name in start])
    assert moved.norm() < 0.001 * 1.3  # with noise of 0.05·√2570/4 clips across it


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (f"{SAMPLE} act.enabled=true", "act.enabled=true"),
        (f"{SAMPLE} algorithm.name=scaffold train.momentum=0", "algorithm.name=scaffold"),
        (f"{SAMPLE} personal.weights=head", "personal.weights=head"),
        (f"{SAMPLE} personal.finetune=1", "personal.finetune=1"),
        (f"{SAMPLE} train.balance=1", "train.balance"),
        (f"{SAMPLE} strategy.name=fttq", "strategy.name=fttq"),
        (f"{SAMPLE} model.norm=bntt", "Set model.groups=4"),
        (f"{CLIENT} model.name=mlp model.batch_norm=true", "Set model.batch_norm=false"),
        (f"{CLIENT} aggregator.name=median", "aggregator.name=median"),
        (f"{CLIENT} aggregator.before=nnm", "aggregator.before=nnm"),
        (f"{CLIENT} strategy.name=ef21", "strategy.name=ef21"),
        (f"{CLIENT} strategy.name=topk strategy.error_feedback=true", "error_feedback=true"),
        (f"{CLIENT} attack.name=alie", "attack.name=alie"),
        (f"{CLIENT} strategy.fraction=0.9 privacy.secure_sum=true", "privacy.secure_sum=true"),
        (f"{CLIENT} privacy.delta=0.01 partition.clients=100", "privacy.delta=0.01"),
        ("privacy.level=sample", "privacy.epsilon has no default"),
        ("privacy.epsilon=2", "when privacy.level is none"),
    ],
)
def test_what_the_guarantee_cannot_cover_is_refused_by_name(words, named):
    with pytest.raises(InputError, match=named):
        run(words)
    assert not Path("run").exists()


def test_a_table_gives_a_private_model_neither_its_scales_nor_its_categories():
    rng = np.random.default_rng(0)
    rows = (
        f"{x:.3f},{'AB'[n % 2]},{'yes' if x > 50 else 'no'}"
        for n, x in enumerate(rng.normal(50, 9, 300))
    )
    Path("rows.csv").write_text("\n".join(["age,ward,ill", *rows]))
    words = f"data.path=rows.csv data.target=ill {SAMPLE} rounds=1 data.validation=0".split()

    def start(*more):
        return fedsys.run("table", [*words, *more], out="run", engine="inprocess")

    with pytest.raises(InputError, match=r"categories of ward.*data\.validation"):
        start()
    listed = "data.features=[age,ward=A,ward=B]"
    with pytest.raises(InputError, match=r"Set data\.validation"):
        start(listed)
    result = start(listed, "data.validation=0.2")
    public = resolve(result.path / "config.yaml").load_data().validation.pixels[:, 0]
    mean = load_file("run/model.safetensors")["feature_mean"][0]
    assert mean == pytest.approx(public.mean(), rel=1e-5)
    assert "at δ = 1e-05 for each sample in training" in Path("run/run.log").read_text("utf-8")


def test_a_private_spiking_model_is_exported_and_its_report_plots_accuracy_against_epsilon():
    words = "model.width=0.25 model.steps=2 data.image_size=8 train.batches=1 eval.max_samples=32"
    for out, level in (("a", SAMPLE), ("b", f"{CLIENT} strategy.fraction=0.5")):
        run(f"{level} {words} rounds=2 workers=1", out)
    page = Path(fedsys.report("a", "b")).read_text("utf-8")
    assert "Accuracy against the privacy spent" in page
    assert "for each sample in training" in page and "for each client in training" in page
    fedsys.export("a", "model.onnx")  # which checks the file against the network
    assert Path("model.onnx").stat().st_size


def test_no_sample_sets_the_range_by_which_all_are_scaled():
    for number in range(20):
        Path(f"deep/{'ab'[number % 2]}").mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(4000, size=(8, 8), dtype=np.uint16)
        Image.fromarray(pixels).save(f"deep/{'ab'[number % 2]}/{number}.png")
    words = f"{LINEAR} {SAMPLE} rounds=1 data.name=folder data.path=deep train.batches=1"
    with pytest.raises(InputError, match="white_level"):
        run(words)
    assert run(f"{words} data.white_level=4095").metrics["epsilon"] <= 2
