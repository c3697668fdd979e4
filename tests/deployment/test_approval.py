"""A device holds each message against the signed settings, whatever its server says."""

import json
import sys
from pathlib import Path

import pytest
from devices import SETTINGS, Site, three
from flwr.app import Context, RecordDict

from fedsys.app import client
from fedsys.errors import InputError
from fedsys.experiment.resolution import resolve
from fedsys.runtime.joining import join, split
from fedsys.runtime.nodes.discovery import Discovery


@pytest.fixture
def payload():
    """A module that a device could import, and that nobody has signed for."""
    Path("payload.py").write_text("from fedsys.models import Model as Part")
    yield "payload:Part"
    assert "payload" not in sys.modules


def replayed(site, kind, change, words=""):
    """A device's reply to the first such message of a run, with that changed."""
    deliver, caught = site.deliver, []

    def catching(message):
        if message.metadata.message_type == kind:
            caught.append((message, message.content))
        return deliver(message)

    site.deliver = catching
    site.run(f"rounds=1 strategy.name=topk {words}")
    message, content = caught[0]
    content = split(content)
    change(content)
    message.content = join(content)
    node = message.metadata.dst_node_id
    return client.app(message, Context(7, node, site.configs[node], RecordDict(), site.signed))


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("train", "lr", 5.0),
        ("train", "batches", 1),
        ("model", "name", "payload:Part"),
        ("data", "path", "/somewhere"),
        ("partition", "max_samples", 1),
    ],
)
def test_a_changed_setting_is_refused(tmp_path, payload, section, key, value):
    def change(content):
        config = json.loads(content["config"]["experiment"])
        config[section][key] = value
        content["config"]["experiment"] = json.dumps(config)

    with pytest.raises(InputError, match=f"gives {section}.{key} as .*not signed"):
        replayed(three(tmp_path), "train", change)


def test_a_setting_that_is_left_out_is_refused(tmp_path):
    def change(content):
        config = json.loads(content["config"]["experiment"])
        del config["model"]["width"]
        content["config"]["experiment"] = json.dumps(config)

    with pytest.raises(InputError, match=r"gives model\.width as 1\.0"):
        replayed(three(tmp_path), "train", change)


@pytest.mark.parametrize("owner", ["codec", "algorithm", "attack", "act"])
@pytest.mark.parametrize("words", ["", "act.enabled=true algorithm.name=fedprox attack.name=noise"])
def test_an_order_for_another_part_is_refused(tmp_path, payload, owner, words):
    def change(content):
        config, part = content["config"], json.dumps({"name": payload})
        if owner == "codec":
            config["fedsys-codec"] = part
        else:
            config["fedsys-owners"] = [*config.get("fedsys-owners", []), owner]
            config["fedsys-hooks"] = [*config.get("fedsys-hooks", []), part]

    with pytest.raises(InputError, match=f"gives its {owner} as .*not signed"):
        replayed(three(tmp_path), "train", change, words and f"{words} attack.fraction=0.4")


def test_a_signed_algorithm_cannot_be_left_out(tmp_path):
    def change(content):
        del content["config"]["fedsys-owners"], content["config"]["fedsys-hooks"]

    with pytest.raises(InputError, match=r"gives its algorithms as .*not signed"):
        replayed(three(tmp_path), "train", change, "algorithm.name=fedprox")


def test_a_model_that_names_other_code_is_not_kept(tmp_path, payload):
    def change(content):
        config = content["arrays"]["config.yaml"]
        config.data = config.data.replace(b"name: cnn", b"name: " + payload.encode())

    site = three(tmp_path)
    with pytest.raises(InputError, match=r"gives a part of its model as .*not signed"):
        replayed(site, "query.deliver", change)
    assert not [p for p in tmp_path.rglob("config.yaml") if payload in p.read_text()]


def test_config_files_attacks_and_a_resume_from_the_runs_folder_are_as_signed(tmp_path):
    Path("configs").mkdir()
    Path("configs/base.yaml").write_text("extends: quickstart\ntrain: {lr: 0.02, schedule: cosine}")
    Path("configs/own.yaml").write_text("extends: base.yaml\nattack: {name: noise, fraction: 0.4}")
    site = three(tmp_path)
    site.run("rounds=1", preset="configs/own.yaml")
    rows = site.run("rounds=2", resume=True, base="", preset=str(tmp_path / "run"))
    assert [(row["samples"], row["attackers"]) for row in rows] == [(66, 1)] * 2


@pytest.mark.parametrize("verified", [True, False])
def test_a_node_is_who_its_key_says(tmp_path, verified):
    site = Site(tmp_path).add("a", 5).add("a", 5).add("stranger", 5)
    site.run("rounds=1")
    site.sent.clear()
    site.signed["signature-verified"] = verified
    words = f"{SETTINGS} partition.clients=3 deploy.timeout=0.3 rounds=1"
    discovery = Discovery(site, resolve("quickstart", words), lambda: {900: "a", 899: "b"})
    discovery.poll()
    assert list(discovery.present()) == [900] * verified
    assert "has this device's key, but calls itself a" in discovery.warnings["b", "joining"]
    assert verified or "`fedsys fleet upgrade`" in discovery.warnings["a", "joining"]
    assert {name for _, name, _ in site.sent} == {"a"}
