"""Secure sums and differential privacy on devices, which take no server's word for either."""

import json
import os
import time
from pathlib import Path

import pytest
import torch
from devices import SETTINGS, Site, paint, three
from flwr.app import Context, Error, Message, RecordDict
from safetensors.torch import load_file

from fedsys.app import client
from fedsys.errors import InputError
from fedsys.experiment.resolution import resolve
from fedsys.privacy.account import Account, add_up
from fedsys.privacy.protocol import CONFIRM, MASK, SHARE, UNMASK
from fedsys.provision.keys import device_key
from fedsys.runtime import signatures
from fedsys.runtime.device import supernode
from fedsys.runtime.joining import JOINED, join, split
from fedsys.runtime.nodes import node, secure
from fedsys.runtime.nodes.discovery import Discovery

SAMPLE = "privacy.level=sample privacy.epsilon=2 train.batches=1"
CLIENT = "privacy.level=client privacy.epsilon=2 train.batches=1"


def fleet(folder, names="abc", **options):
    site = Site(folder, **options)
    site.knows_keys = True
    for place, name in enumerate(names):
        site.add(name, 5 + 3 * place)
    return site


def tap(site, change=lambda name, kind, content: None):
    """Notes each reply's content. `change` may alter a question, or return True to lose it."""
    deliver, heard = site.deliver, []

    def tapping(message):
        name, kind = (
            site.configs[message.metadata.dst_node_id]["client-name"],
            message.metadata.message_type,
        )
        content = split(message.content)
        is_lost = change(name, kind, content)
        if JOINED in message.content:
            message.content = join(content)
        if is_lost:
            message.metadata.__dict__["_message_id"] = id_ = str(next(site._ids))
            site.replies[id_] = Message(Error(5, "node unavailable"), reply_to=message)
            return id_
        id_ = deliver(message)
        if site.replies[id_].has_content():
            heard.append((name, kind, split(site.replies[id_].content)))
        return id_

    site.deliver = tapping
    return heard


def load_model(site, out="run"):
    return load_file(site.folder / out / "model.safetensors")


def public_data(folder):
    paint(folder / "public", 4)
    return f"data.path={folder / 'public'}"


@pytest.mark.parametrize("step", [SHARE, MASK, CONFIRM, UNMASK])
def test_a_device_that_dies_is_in_the_sum_only_if_it_had_masked(tmp_path, step):
    site = fleet(tmp_path / "secure", "abcde")
    tap(site, lambda name, _, content: name == "e" and content["config"].get("step", 0) >= step)
    (row,) = site.run("rounds=1 partition.clients=5")
    assert "only the sum" in (site.folder / "run/run.log").read_text()

    fault = "crash" if step <= MASK else None
    plain = fleet(tmp_path / "plain", "abcde", fault=lambda name, _: name == "e" and fault)
    (expected,) = plain.run("rounds=1 partition.clients=5 privacy.secure_sum=false")
    torch.testing.assert_close(load_model(site), load_model(plain), atol=1e-6, rtol=1e-6)
    assert row["rejected"] == expected["rejected"] == bool(fault)
    assert row["train_loss"] == pytest.approx(expected["train_loss"])


def test_a_device_sends_neither_its_loss_nor_anything_plain_and_keeps_no_secret(tmp_path):
    heard = tap(site := fleet(tmp_path))
    site.run("rounds=1 strategy.name=randk")
    sent = [content for _, kind, content in heard if kind in ("train", "query.sum")]
    assert len(sent) == 3 * 5
    assert {name for content in sent for name in content["arrays"]} == {"fedsys-secure"}
    assert not any(content["metrics"].get("train_loss") for content in sent)
    assert not list(tmp_path.rglob("member.json"))


@pytest.mark.parametrize(
    ("names", "words", "why"),
    [
        ("abc", "aggregator.name=median", "aggregator.name=median compares them"),
        ("abc", "aggregator.before=clip", "aggregator.before=clip compares them"),
        ("abc", "strategy.name=topk", "strategy.name=topk codes each"),
        ("ab", "partition.clients=2", "a round has 2 client(s)"),
        ("abc", "privacy.secure_sum=false", "privacy.secure_sum=false"),
    ],
)
def test_a_run_with_no_secure_sum_says_so_and_why(tmp_path, names, words, why):
    (row,) = fleet(tmp_path, names).run(f"rounds=1 {words}")
    assert f"the server sees single updates: {why}" in (tmp_path / "run/run.log").read_text()
    assert not row["rejected"]


def test_devices_with_no_provisioned_keys_sum_securely_only_if_asked(tmp_path):
    site = three(tmp_path)
    site.run("rounds=1", out="plain")
    assert "no provisioned keys" in (tmp_path / "plain/run.log").read_text()
    site.run("rounds=1 privacy.secure_sum=true")
    assert (1, "a", "query.sum") in site.sent
    torch.testing.assert_close(load_model(site), load_model(site, "plain"), atol=1e-6, rtol=1e-6)


def test_a_run_that_was_signed_without_the_keys_is_refused(tmp_path):
    site = fleet(tmp_path)
    site.keys.clear()
    with pytest.raises(InputError, match="Copy the server's keys/"):
        site.run("rounds=1")


def test_no_server_can_talk_a_device_out_of_the_secure_sum(tmp_path):
    def ask_for_plain(name, kind, content):
        if kind == "train":
            del content["config"][secure.BY_EXAMPLES]
            config = json.loads(content["config"]["experiment"])
            config["partition"]["clients"] = 2  # which a server may set
            content["config"]["experiment"] = json.dumps(config)

    tap(site := fleet(tmp_path), ask_for_plain)
    with pytest.raises(InputError, match="asks for a single update"):
        site.run("rounds=1")


def test_a_device_that_was_given_other_settings_is_in_no_sum(tmp_path):
    def single_out(name, kind, content):
        if (name, kind) == ("a", "train"):
            config = json.loads(content["config"]["experiment"])
            config["partition"]["clients"] = 9
            content["config"]["experiment"] = json.dumps(config)

    tap(site := fleet(tmp_path), single_out)
    assert site.run("rounds=1")[0]["rejected"] == 1
    assert "another round or model" in (tmp_path / "run/run.log").read_text()


def test_a_device_with_another_key_or_one_added_later_is_in_no_sum(tmp_path):
    site = fleet(tmp_path, "abcde")
    site.keys["d"] = device_key(tmp_path / "other.key").decode()
    del site.keys["e"]
    (row,) = site.run("rounds=1 partition.clients=5")
    log = (tmp_path / "run/run.log").read_text()
    assert "not one that the run was signed with" in log
    assert "e cannot take part: the others do not know its key" in log
    assert row["rejected"] == 1


def test_two_of_three_devices_go_on_and_one_alone_sends_nothing(tmp_path):
    away = {(2, "a"), (3, "a"), (3, "b")}
    heard = tap(site := fleet(tmp_path, fault=lambda name, n: (n, name) in away and "crash"))
    rows = site.run("rounds=3")
    assert [row["rejected"] for row in rows] == [0, 1, 3]
    assert sum(kind == "query.sum" for _, kind, _ in heard) == 4 * (3 + 2)


@pytest.mark.parametrize("level", [SAMPLE, CLIENT])
def test_a_private_device_tells_no_count_loss_or_score_and_keeps_its_own_account(tmp_path, level):
    heard = tap(site := fleet(tmp_path))
    rows = site.run(f"{level} rounds=2 {public_data(tmp_path)}")
    assert 1.98 < rows[-1]["epsilon"] <= 2
    assert {kind for _, kind, _ in heard} == {"query", "train", "query.sum", "query.deliver"}
    for _, kind, content in heard:
        if kind == "query":
            member = json.loads(content["member"]["json"])
            assert (member["examples"], {"skipped", "sums"} & member.keys()) == (1, set())
        elif kind == "train":
            assert set(content["metrics"]) <= {"num-examples", "samples", "epsilon"}
    accounts = [Account.read(path) for path in tmp_path.glob("*/fedsys/*/*/privacy.json")]
    assert [1.98 < account.measure(1e-5) <= 2 for account in accounts] == [True] * 3


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (SAMPLE, "data.path=null"),
        (f"{SAMPLE} data.path=x partition.max_samples=9", "partition.max_samples=9"),
        (f"{CLIENT} data.path=x strategy.fraction=0.9", "strategy.fraction=0.9"),
    ],
)
def test_what_devices_could_not_keep_private_is_refused(tmp_path, words, named):
    with pytest.raises(InputError, match=named):
        fleet(tmp_path).run(words)


@pytest.mark.parametrize("level", [SAMPLE, CLIENT])
def test_a_device_holds_a_server_to_the_promise(tmp_path, level):
    site, asked = fleet(tmp_path), []
    deliver = site.deliver
    site.deliver = lambda message: asked.append((message, message.content)) or deliver(message)
    site.run(f"{level} rounds=1 {public_data(tmp_path)} privacy.secure_sum=false")
    message, content = next(own for own in asked if own[0].metadata.message_type == "train")

    def ask_again(kind="train", change=lambda config: None):
        own = split(content)
        change(own["config"])
        again = Message(join(own), to := message.metadata.dst_node_id, kind)
        return split(
            client.app(again, Context(7, to, site.configs[to], RecordDict(), site.signed)).content
        )

    def drop_hook(config):
        del config["fedsys-hooks"], config["fedsys-owners"]

    def loosen(config):
        config["fedsys-hooks"] = [config["fedsys-hooks"][0].replace(":2.0", ":200.0")]

    for change in (drop_hook, loosen):
        with pytest.raises(InputError, match="lacks the privacy"):
            ask_again(change=change)
    with pytest.raises(InputError, match="served another private run"):
        ask_again(change=lambda config: config.update({"run": 5}))
    with pytest.raises(InputError, match="the round as 2"):
        ask_again(change=lambda config: config.update({"server-round": 2}))

    def add_act(config):
        config["fedsys-owners"] = ["act", *config["fedsys-owners"]]
        config["fedsys-hooks"] = ['{"name": "act"}', *config["fedsys-hooks"]]

    with pytest.raises(InputError, match="gives its act as"):
        ask_again("train.default", add_act)
    with pytest.raises(InputError, match="sends no scores"):
        ask_again("evaluate")
    if level == CLIENT:
        with pytest.raises(InputError, match="budget is spent"):
            ask_again()
    else:
        sent, given = ask_again()["arrays"], split(content)["arrays"]
        assert all((sent[name].numpy() == given[name].numpy()).all() for name in given)


def test_an_owners_cap_holds_over_all_runs_however_old(tmp_path):
    Path("privacy.yaml").write_text("epsilon: 3.5\n")
    site, words = fleet(tmp_path), f"{SAMPLE} rounds=1 {public_data(tmp_path)}"
    for out in ("first", "second"):  # together they spend about 3
        site.run(words, out=out)
    for state in tmp_path.glob("*/fedsys/[0-9]*/*"):
        os.utime(state, (time.time() - 2 * node.STATE_SECONDS,) * 2)
    with pytest.raises(
        InputError, match=r"ε = 3\.\d+ over all its runs, and its privacy.yaml allows"
    ):
        site.run(words, out="third")
    # The other two draw a smaller share of their samples, so they may have paid for a third run.
    accounts = [Account.read(path) for path in tmp_path.glob("a-*/fedsys/*/*/privacy.json")]
    assert sum(bool(account.releases) for account in accounts) == 2
    assert 2.5 < add_up(accounts, 1e-5) < 3.5


@pytest.mark.parametrize(
    ("cap", "words", "reason"),
    [
        ("epsilon: 3", "", "allows only runs with privacy.level=sample"),
        ("epsilon: 3", f"{CLIENT} data.path=x", "allows only runs with privacy.level=sample"),
        ("epsilon: 3", f"{SAMPLE} data.path=x model.name=capped:Net", "allows no code"),
        ("epsylon: 3", "", "privacy.yaml is wrong in epsilon"),
    ],
)
def test_a_capped_device_sits_out_of_other_runs(tmp_path, cap, words, reason):
    Path("privacy.yaml").write_text(cap)
    Path("capped.py").write_text("from fedsys.models import CNN\nclass Net(CNN):\n  name: str = ''")
    site = fleet(tmp_path)
    site.signed = {}
    discovery = Discovery(site, resolve("quickstart", f"{SETTINGS} {words}".split()))
    discovery.poll()
    assert not discovery.members
    assert reason in discovery.warnings["a", "joining"]


def test_a_capped_device_starts_none_of_flowers_own_processes():
    signatures.CAP.write_text("epsilon: 3")
    with pytest.raises(InputError, match="without --isolation"):
        supernode.run_device(["--isolation", "subprocess"], None)
