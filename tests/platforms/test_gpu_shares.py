"""How Ray's workers share GPUs, with a mocked count. None of it has run on a GPU."""

import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from fedsys.errors import InputError
from fedsys.experiment.fleet import run_info
from fedsys.experiment.resolution import resolve
from fedsys.runtime.engines import pool
from fedsys.runtime.engines.actors import Workers, plan_cluster
from fedsys.runtime.engines.worker import Trainer
from fedsys.runtime.parcels import pack


@pytest.fixture
def having(monkeypatch):
    """An experiment of 20 clients, on a machine with so many GPUs."""

    def make(gpus, settings):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return resolve("quickstart", {"partition.clients": 20} | settings)

    return make


@pytest.mark.parametrize(
    ("gpus", "settings", "workers"),
    [
        (1, {}, 1),
        (1, {"gpus_per_worker": 0.25}, 4),
        (2, {"gpus_per_worker": 0.3}, 6),
        (1, {"gpus_per_worker": 0.25, "workers": 2}, 2),
        (4, {"gpus_per_worker": 0.1}, 20),
    ],
)
def test_a_share_of_a_gpu_sets_the_number_of_workers(having, gpus, settings, workers):
    orders = []
    own = Workers(SimpleNamespace(send=orders.append), on_cluster=False)
    own.hire(having(gpus, settings), is_checked=True)
    assert orders == [("hire", workers, 0, 0)]  # Ray is asked for no GPU, whatever it counts


def test_our_own_ray_deals_out_the_gpus_that_torch_counts(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", ray := MagicMock())
    for name in ("print_into", "Thread"):
        monkeypatch.setattr(pool, name, MagicMock())
    own = pool.Pool(None)
    own.hire(5, 0, 0)
    own.begin(tmp_path, None, gpus=2)
    begun = ray.remote()().remote().begin.remote.call_args_list
    assert [call.args[-1] for call in begun] == [0, 1, 0, 1, 0]

    monkeypatch.setattr(torch.cuda, "set_device", chosen := MagicMock())
    Trainer(pack([run_info(resolve("quickstart")), {}], [{}]), gpu=1)
    chosen.assert_called_once_with(1)


@pytest.mark.parametrize(
    ("gpus", "settings", "plan"),
    [
        (0, {}, (14, 0)),
        (0, {"train.threads": 4}, (3, 0)),
        (0, {"workers": 5}, (5, 0)),
        (1, {}, (3, 1)),
        (1, {"workers": 6}, (6, 0.5)),
        (0, {"gpus_per_worker": 0.25}, (8 + 2, 0.25)),
        (1, {"train.device": "cpu"}, (14, 0)),
    ],
)
def test_a_cluster_gets_the_workers_that_fit_on_each_host(having, gpus, settings, plan):
    assert plan_cluster(having(gpus, settings), [(8, 2), (2, 1), (4, 0)]) == plan


@pytest.mark.parametrize(
    ("gpus", "settings", "message"),
    [
        (1, {}, "--num-gpus=N"),
        (0, {"gpus_per_worker": 0.5}, "the cluster has no GPU"),
        (0, {"train.threads": 8}, "Lower train.threads"),
    ],
)
def test_a_cluster_on_which_no_worker_fits_is_refused(having, gpus, settings, message):
    with pytest.raises(InputError, match=message):
        plan_cluster(having(gpus, settings), [(4, 0), (4, 0)])


# In a process of its own: to import Flower's simulation is to tell fedsys that it is in one.
FLOWER = """
import flwr.simulation, ray
from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend
from flwr.simulation.ray_transport.ray_actor import pool_size_from_resources
from fedsys.runtime.patches import share_gpus

host = {}  # of 8 cores, on which Ray's own count of GPUs fails
ray.init = lambda num_gpus=0, **_: host.update(CPU=8, GPU=num_gpus)
ray.cluster_resources = lambda: host
ray.nodes = lambda: [{"Resources": host}]
share_gpus(2)
for given in (0.0, 1.0):
    config = {"init_args": {}, "client_resources": {"num_cpus": 2, "num_gpus": given}}
    each = RayBackend(config).client_resources
    print(each["num_gpus"], pool_size_from_resources(each))
"""


@pytest.mark.slow
def test_flowers_workers_get_gpus_by_default_and_where_ray_counts_none():
    ran = subprocess.run([sys.executable, "-c", FLOWER], capture_output=True, text=True)
    assert ran.stdout.splitlines() == ["0.5 4", "1.0 2"], ran.stderr
