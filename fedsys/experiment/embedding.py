"""What clients train where a network begins with a frozen part: its head, on stored features."""

import threading
from copy import deepcopy

import numpy as np
import torch
from torch import nn

from fedsys.data import Images
from fedsys.experiment.schema import Experiment
from fedsys.models.features import copy_head, embed
from fedsys.models.snapshot import Snapshot
from fedsys.parts.layout import Sharing
from fedsys.system.hardware import thread_pool


class Embedded:
    """A head with its sharing, and the clients' features. Nothing here holds the frozen part."""

    def __init__(
        self,
        experiment: Experiment,
        network: nn.Module,
        sharing: Sharing,
        train: Images,
        shares: list[np.ndarray],
        held_out: Images,
    ) -> None:
        network.load_state_dict(sharing.frozen, strict=False)  # which may not be this node's own
        self._head = copy_head(network)
        self._heads: dict[int, tuple[nn.Module, Snapshot]] = {}
        self._threads = experiment.train.threads
        self.sharing = sharing.restricted(self._head.state_dict())
        # In the data's order, so that runs with other partitions find them in the cache.
        used = np.unique(np.concatenate(shares))
        self._shares = [np.searchsorted(used, share) for share in shares]
        with thread_pool(experiment.worker_count(), experiment.train.threads) as pool:
            self._train = embed(network, train.view(used), pool)
            self.held_out = held_out and embed(network, held_out, pool)

    def features(self, share: int) -> Images:
        return self._train[self._shares[share]]

    def head(self) -> nn.Module:
        """This thread's, without a trace of the last client but in its state dict."""
        if (thread := threading.get_ident()) not in self._heads:
            torch.set_num_threads(self._threads)
            head = deepcopy(self._head)
            self._heads[thread] = head, Snapshot(head)
        head, as_built = self._heads[thread]
        as_built.restore()
        return head
