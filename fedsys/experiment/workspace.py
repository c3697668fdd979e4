"""What a process keeps while it serves the clients of one run."""

import threading

import torch
from torch import nn

from clients import Client, Memory, SemanticClient, SpikingClient
from fedsys.data import Dataset, Images
from fedsys.experiment.schema import Experiment
from fedsys.models.snapshot import Snapshot
from fedsys.parts.layout import Sharing
from fedsys.system.hardware import keep_freed_memory, pick_device
from fedsys.system.plugins import is_own
from fedsys.tasks.base import derive_task

CLIENTS = {"conventional": Client, "spiking": SpikingClient, "semantic": SemanticClient}


def choose_client(experiment: Experiment) -> type[Client]:
    """A user's conventional model may hold our spiking layers."""
    if experiment.train.tet or experiment.train.firing_penalty:
        return SpikingClient
    return CLIENTS[experiment.model.kind]


class Workspace:
    """The data, and a network for each thread. A device's data is not `partitioned`."""

    def __init__(self, experiment: Experiment, dataset: Dataset, partitioned: bool) -> None:
        self.experiment = experiment
        self.dataset = dataset
        self._shares = experiment.shares(dataset) if partitioned else None
        self.sharing = Sharing()
        """As the server has it."""
        self._networks: dict[int, tuple[nn.Module, Snapshot | None]] = {}
        keep_freed_memory()

    def images(self, number: int) -> Images:
        if self._shares is None:
            return self.dataset.train.subsampled(self.experiment.partition.max_samples)
        return self.dataset.train.view(self._shares[number])

    def network(self) -> nn.Module:
        """This thread's network, without a trace of the last client but in its state dict."""
        experiment = self.experiment
        thread = threading.get_ident()
        if thread not in self._networks:
            torch.set_num_threads(experiment.train.threads)
            network = experiment.network(derive_task(self.dataset))
            network.to(pick_device(experiment.train.device))
            foreign = is_own(experiment.model.name) or is_own(experiment.algorithm.name)
            self._networks[thread] = network, Snapshot(network) if foreign else None
        network, as_built = self._networks[thread]
        if as_built:
            as_built.restore()
        return network

    def client(self, number: int, memory: Memory, simulated: bool) -> Client:
        experiment = self.experiment
        return choose_client(experiment)(
            self.network(),
            self.images(number),
            experiment.train,
            memory,
            number,
            experiment.seed,
            experiment.rounds,
            simulated,
            sharing=self.sharing,
            objective=experiment.objective,
        )
