"""What a process keeps while it serves the clients of one run."""

import threading
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import nn

from clients import Client, Memory, SemanticClient, SpikingClient
from clients.cohort import answer_together
from fedsys.data import Dataset, Images
from fedsys.evaluation.view import compute_outputs
from fedsys.experiment.embedding import Embedded
from fedsys.experiment.schema import Experiment
from fedsys.models.snapshot import Snapshot
from fedsys.parts.layout import Sharing
from fedsys.parts.state import State
from fedsys.system.hardware import CPU, keep_freed_memory, pick_device
from fedsys.system.plugins import is_own
from fedsys.tasks.base import Tally, derive_task
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

CLIENTS = {"conventional": Client, "spiking": SpikingClient, "semantic": SemanticClient}


def choose_client(experiment: Experiment) -> type[Client]:
    """A user's conventional model may hold our spiking layers."""
    if experiment.train.tet or experiment.train.firing_penalty or experiment.train.min_steps:
        return SpikingClient
    return CLIENTS[experiment.model.kind]


class Workspace:
    """The data, and a network for each thread. A device's data is not `partitioned`."""

    def __init__(
        self,
        experiment: Experiment,
        dataset: Dataset,
        partitioned: bool,
        sharing: Sharing | None = None,
    ) -> None:
        self.experiment = experiment
        self.dataset = dataset
        self._shares = experiment.shares(dataset) if partitioned else None
        self.sharing = sharing or Sharing()
        """As the server has it."""
        self._networks: dict[int, tuple[nn.Module, Snapshot | None]] = {}
        self._embedding = threading.Lock()
        self._embedded: tuple[Sharing, Embedded | None] | None = None
        keep_freed_memory()

    def images(self, number: int) -> Images:
        if self._shares is None:
            return self.dataset.train.subsampled(self.experiment.partition.max_samples)
        return self.dataset.train.view(self._shares[number])

    def score_own(
        self, number: int, memory: Memory, model: State, round: int
    ) -> tuple[Tally | None, State]:
        """Its own model's sums over its own samples, if it has any, and what sets that apart."""
        experiment = self.experiment
        is_last = round == experiment.rounds
        tuning = experiment.personal.plan_tuning(experiment.train) if is_last else None
        client = self.client(number, memory, simulated=False)
        own = client.load_own(model, round, tuning)
        embedded = self._embed()
        samples = embedded.held_out if embedded else self._scored
        if self._shares is not None:
            samples = samples[self._held_out[number]]
        if not samples:
            return None, own
        outputs = compute_outputs(client.model, samples, None)
        return experiment.task.add_up(outputs, torch.tensor(samples.labels)), own

    @cached_property
    def _scored(self) -> Images:
        """The samples among which clients have their own."""
        return self.experiment.eval.images(self.dataset) if self._shares else self.dataset.test

    @cached_property
    def _held_out(self) -> list[np.ndarray]:
        return self.experiment.deal_held_out(self.dataset)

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

    def _embed(self) -> Embedded | None:
        """None if clients train the whole network. Only the first thread to ask builds that."""
        experiment = self.experiment
        with self._embedding:
            if not self._embedded or self._embedded[0] is not self.sharing:
                network, embedded = self.network(), None
                if experiment.trains_on_features(network):
                    train = self.dataset.train if self._shares else self.images(0)
                    shares = self._shares or [np.arange(len(train))]
                    scored = self._scored if experiment.scores_clients else train[:0]
                    embedded = Embedded(experiment, network, self.sharing, train, shares, scored)
                self._embedded = self.sharing, embedded
            return self._embedded[1]

    def answer(
        self, cohort: Sequence[Job], memories: Sequence[Memory], home: torch.device = CPU
    ) -> list[Reply]:
        """For simulated clients, each with its memory."""
        clients: list[Client] = []
        for job, memory in zip(cohort, memories, strict=True):
            clients.append(
                self.client(job.client, memory, True, clients[0].model if clients else None)
            )
        if len(cohort) == 1:
            return [clients[0].answer(cohort[0], home)]
        return answer_together(clients, cohort, home)

    def client(
        self, number: int, memory: Memory, simulated: bool, network: nn.Module | None = None
    ) -> Client:
        experiment = self.experiment
        embedded = self._embed()
        if network is None:
            network = embedded.head() if embedded else self.network()
        samples = (
            embedded.features(number if self._shares else 0) if embedded else self.images(number)
        )
        sharing = embedded.sharing if embedded else self.sharing
        return choose_client(experiment)(
            network,
            samples,
            experiment.train,
            memory,
            number,
            experiment.seed,
            experiment.rounds,
            simulated,
            sharing=sharing,
            objective=experiment.task,
        )
