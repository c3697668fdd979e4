"""What a process keeps while it serves the clients of one run."""

import threading

import torch
from torch import nn

from clients import Client, Memory, SemanticClient, SpikingClient
from fedsys.config.experiment import Experiment
from fedsys.config.task import task_of
from fedsys.data import Dataset, Images
from fedsys.hardware import keep_freed_memory

CLIENTS = {"conventional": Client, "spiking": SpikingClient, "semantic": SemanticClient}


class Workspace:
    """The data, and a network for each thread. A device's data is not `partitioned`."""

    def __init__(self, experiment: Experiment, dataset: Dataset, partitioned: bool) -> None:
        self.experiment = experiment
        self.dataset = dataset
        self._shares = experiment.shares(dataset) if partitioned else None
        self._networks: dict[int, nn.Module] = {}
        keep_freed_memory()

    def images(self, number: int) -> Images:
        if self._shares is None:
            return self.dataset.train.subsampled(self.experiment.partition.max_samples)
        return self.dataset.train.view(self._shares[number])

    def network(self) -> nn.Module:
        thread = threading.get_ident()
        if thread not in self._networks:
            torch.set_num_threads(self.experiment.train.threads)
            self._networks[thread] = self.experiment.network(task_of(self.dataset))
        return self._networks[thread]

    def client(self, number: int, memory: Memory, simulated: bool) -> Client:
        experiment = self.experiment
        return CLIENTS[experiment.model.kind](
            self.network(),
            self.images(number),
            experiment.train,
            memory,
            number,
            experiment.seed,
            experiment.rounds,
            simulated,
        )
