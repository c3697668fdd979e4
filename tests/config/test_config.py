from pathlib import Path

import pytest
import yaml

from fedsys.errors import InputError
from fedsys.experiment.resolution import resolve
from fedsys.system.files import list_bundled


@pytest.mark.parametrize("preset", list_bundled("configs"))
def test_a_resolved_config_resolves_to_itself(preset):
    experiment = resolve(preset)
    Path("config.yaml").write_text(yaml.safe_dump(experiment.as_config()))
    assert resolve("config.yaml") == experiment


def test_traffic_signs_has_the_papers_settings():
    e = resolve("traffic-signs")
    assert (e.partition.clients, e.partition.alpha, e.strategy.fraction) == (20, 0.5, 0.5)
    assert (e.train.epochs, e.train.batch_size, e.train.lr, e.train.momentum) == (2, 8, 0.1, 0)
    assert (e.model.steps, e.model.leak, e.model.alpha, e.model.threshold) == (10, 0.9, 0.3, 1)


def test_overrides_come_as_words_a_line_or_a_dict():
    expected = resolve("quickstart", {"rounds": 2, "train": {"lr": 0.001}, "data.path": "a b"})
    assert resolve("quickstart", ["rounds=2", "train.lr=1e-3", "data.path=a b"]) == expected
    assert resolve("quickstart", "rounds=2 train.lr=1e-3 data.path='a b'") == expected
    assert expected.data.path == Path.cwd() / "a b"


def test_changing_a_component_drops_only_what_it_no_longer_reads():
    experiment = resolve("traffic-signs", ["model.name=cnn", "partition.kind=iid"])
    assert experiment.encoder is None
    assert experiment.partition.clients == 20
    assert "epochs" not in resolve("traffic-signs", "train.batches=1").as_config()["train"]
    assert "weights" not in resolve("byzantine", "aggregator.before=nnm").as_config()["aggregator"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.lrr=1", "Unknown key 'train.lrr'. Did you mean 'train.lr'?"),
        ("encoder.name=nfre", "Did you mean 'nrfe'?"),
        ("data.name=belgium", "Did you mean 'belgiumts'?"),
        ("model.name=zzz", "Choose from: cnn"),
        ("model.name=cnn encoder.name=rate", "Nothing reads encoder.name when model.name is cnn"),
        ("partition.alpha=1", "Nothing reads partition.alpha when partition.kind is iid"),
        ("model=cnn", "such as model.name"),
        ("rounds=-3", "rounds cannot be '-3'"),
        ("rounds=2.5", "rounds cannot be"),
        ("train.lr=nan", "train.lr cannot be 'nan'"),
        ("strategy.fraction=50", "less than or equal to 1"),
        ("train.precision=fp16", "'auto', 'fp32' or 'bf16'"),
        ("eval.split=validation", "set data.validation"),
        ("attack.name=alie attack.fraction=25", "attack.fraction cannot be '25'"),
        ("strategy.kappa=0.1", "Nothing reads strategy.kappa when strategy.name is fedavg"),
        ("strategy.kapa=0.1", "Did you mean 'strategy.kappa'?"),
        ("aggregator.name=median aggregator.assumed=0.1", "Nothing reads aggregator.assumed"),
        ("train.batches=1 train.epochs=2", "Nothing reads train.epochs"),
        ("act.clusters=2", "Nothing reads act.clusters when act.enabled is false"),
        ("act.enabled=maybe", "act.enabled cannot be 'maybe'"),
        ("act.enabled=yes act.deadline=2 act.clusters=2", "Nothing reads act.clusters"),
        ("delay.cpu_hz=[1e9,-1]", "delay.cpu_hz cannot be '-1'"),
        ("rounds", "Expected KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(overrides, message):
    with pytest.raises(InputError) as error:
        resolve("quickstart", overrides)
    assert message in str(error.value)


CLEAN = "# données\nrounds: 10\ntrain:\n  lr: 0.001\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        b"---\nrounds: 010  # ten\ntrain.lr: 1e-3\nmodel:\n",
        b'{"rounds": "10", "train": {"lr": 1E-3}}',
    ],
)
def test_a_file_as_people_save_it_equals_a_clean_one(content):
    Path("clean.yaml").write_text(CLEAN, "utf-8")
    Path("theirs.yaml").write_bytes(content)
    assert resolve("theirs.yaml") == resolve("clean.yaml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"rounds: 1\nseed: 2\nrounds: 3", "line 3: rounds is set twice"),
        (b"train:\n\tlr: 1", "line 2.*Indent with spaces"),
        (b"train:\n  lr:\n    value: 1", "line 2: train.lr takes one value"),
        (b"rounds: 1\n<<: 3", "line 2: << takes settings"),
        ("rounds:\xa01\nseed: 2".encode(), "no-break spaces"),
        (b"- rounds", "key: value"),
        (b"", "key: value"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (b"#" * 70_000, "too large"),
        (b"a: " + b"[" * 5000, "nested too deeply"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    Path("broken.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        resolve("broken.yaml")


def test_a_path_in_a_file_starts_from_that_file(tmp_path):
    (tmp_path / "mine.yaml").write_text("data:\n  name: belgiumts\n  path: 标志 2024", "utf-8")
    assert resolve(tmp_path / "mine.yaml").data.path == tmp_path.resolve() / "标志 2024"


def test_the_merge_key_gives_the_keys_that_a_mapping_lacks():
    merged = "train:\n  lr: 0.5\n  <<: [{lr: 9, <<: {epochs: 3}}, {epochs: 9, momentum: 0.25}]\n"
    Path("merged.yaml").write_text(f"<<: &top {{rounds: 9, seed: 4}}\nrounds: 2\n{merged}")
    Path("plain.yaml").write_text("rounds: 2\nseed: 4\ntrain: {lr: 0.5, epochs: 3, momentum: 0.25}")
    assert resolve("merged.yaml") == resolve("plain.yaml")


def test_an_error_spells_a_plug_in_as_it_was_given():
    Path("spelling.py").write_text(
        "from fedsys.data.partitions import Partition\n"
        "class ByHand(Partition):\n"
        "    def deal(self, labels, rng): ...\n"
    )
    with pytest.raises(InputError, match=r"partition\.kind is spelling:ByHand\."):
        resolve("quickstart", "partition.kind=spelling:ByHand partition.alpha=1")
