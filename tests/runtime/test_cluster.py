"""A Ray cluster of two nodes, both on this host."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from runs import TINY_CNN, model_bytes

import fedsys

ONLY_IN_FULL = pytest.mark.skipif(
    not os.environ.get("FEDSYS_TEST_FULL"), reason="needs FEDSYS_TEST_FULL=1"
)
CLUSTER = """
from fedsys.runtime.patches import keep_ray_private, lighten_ray
keep_ray_private()
lighten_ray()
from ray.cluster_utils import Cluster
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, object_store_memory=100 << 20, include_dashboard=False)
print(cluster.address, flush=True)
input()
"""
# An attack that changes nothing, and notes the node that it runs on. It waits for the other node,
# as one worker could finish so small a run while the other starts.
WITNESS = """
import time
from pathlib import Path
from attacks import LocalAttack

DEADLINE = time.time() + 120

class Witness(LocalAttack):
    def update(self, update, generator):
        import ray
        if ray.is_initialized():
            Path(__file__).with_name(f"node-{ray.get_runtime_context().get_node_id()}").touch()
            while len(list(Path(__file__).parent.glob("node-*"))) < 2 and time.time() < DEADLINE:
                time.sleep(0.1)
        return update
"""


@pytest.fixture
def address(subprocesses):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        yield cluster.stdout.readline().strip()
        cluster.communicate("\n")


def run(overrides, address):
    return fedsys.run("quickstart", overrides, ray_address=address)


def sweep(overrides, address):
    Path("study.yaml").write_text("extends: quickstart\nseeds: [0, 1]")
    return fedsys.sweep("study.yaml", overrides, ray_address=address) / "seed=0"


@pytest.mark.parametrize("train", [run, pytest.param(sweep, marks=ONLY_IN_FULL)])
def test_it_uses_both_nodes_and_gives_the_one_node_model(address, monkeypatch, train):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "witness", raising=False)
    Path("witness.py").write_text(WITNESS)
    overrides = TINY_CNN | {"attack.name": "witness:Witness", "attack.fraction": 1, "rounds": 4}
    del overrides["workers"]
    alone = model_bytes(fedsys.run("quickstart", overrides, engine="inprocess"))
    assert model_bytes(train(overrides, address)) == alone
    assert len(list(Path().glob("node-*"))) == 2


def test_a_cluster_that_is_not_there_is_named_at_once(cli):
    code, _, err = cli("run", "quickstart", "--ray-address=127.0.0.1:x")
    assert (code, "No Ray cluster answers" in err) == (2, True)
