"""A client's round, from the global model to its reply."""

import time
from copy import deepcopy
from dataclasses import replace

import torch
from flwr.app import Message

from fedsys.errors import InputError
from fedsys.flower.messages import read_job, write_reply
from fedsys.parts.context import Context
from fedsys.parts.layout import PERSONAL, Layout
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import State, same_bytes, select, snapshot
from fedsys.system.hardware import CPU, name_gpu_memory, to_device
from fedsys.training.descent import descend
from fedsys.training.hooks import Chain, Job
from fedsys.training.local_round import LocalRound, Trainer
from fedsys.training.settings import Training
from fedsys.updates.downlink import receive
from fedsys.updates.replies import EXAMPLES, LOGGED, Reply, count_bytes
from fedsys.updates.uplink import EXTRA, Uplink, without_extras
from strategies import CODECS, HOOKS


class Client(Trainer):
    """Trains a model with `forward(images, generator)` on its own images.

    Its random draws are keyed by `seed` and `number`. `rounds` is for the learning rate schedule.
    Only a `simulated` client shows a simulated attacker its uncompressed update.

    For example:

        >>> from pathlib import Path
        >>> from clients import Memory, Training
        >>> from fedsys.data import Data
        >>> from fedsys.models import CNN, Task
        >>> data = Data(name="digits", image_size=16).load(seed=0).train
        >>> network = CNN().build(Task(channels=1, side=16, classes=10))
        >>> client = Client(network, data, Training(lr=0.05), Memory(Path("state")), 0)
    """

    def train(self, message: Message) -> Message:
        """Answer a train message, from one of our strategies or from one of Flower's."""
        return write_reply(self.answer(read_job(message, CODECS, HOOKS)), to=message)

    def check(self) -> None:
        """Raises InputError if it cannot train its model as its settings say."""
        if self.training.tet or self.training.firing_penalty:
            raise InputError("train.tet and train.firing_penalty need a SpikingClient.")

    @name_gpu_memory()
    def answer(self, job: Job, home: torch.device = CPU) -> Reply:
        """Do a job, and remember what comes of it. `home` is where the server has its model."""
        self.check()
        started = time.perf_counter()
        network = self.model.to(self.device)
        local = self.open(job, home)
        own = select(PERSONAL, local.memory)
        personal = {name: own[name] for name in self.sharing.personal if own}
        self.sharing.load(network, local.layout.state | personal)
        network.zero_grad()  # the last client's hooks may have left some
        loss = self._run_hooks(local, job)

        trained = network.state_dict()
        local.memory |= snapshot({PERSONAL + n: trained[n] for n in self.sharing.personal}, home)
        model = snapshot(self.sharing.travelling(trained), home)
        return self.reply(job, local, model, loss, time.perf_counter() - started)

    def open(self, job: Job, home: torch.device, start: Layout | None = None) -> LocalRound:
        """It recalls its state, and reads the job's model unless that is given as `start`."""
        memory = self.memory.recall(job.round)
        # Our own counters stay on the CPU, which reads them.
        memory |= to_device({n: t for n, t in memory.items() if t.dim() or "/" in n}, home)
        if start is None:
            shapes = to_device(self.sharing.travelling(self.model.train().state_dict()), home)
            weights = without_extras(job.download)
            start = receive(weights, job.downlink, job.round, memory, shapes, self.sharing.roles)
        job.model = start.state
        context = Context(start, memory, job.round, (self.seed, job.round, self.number), job.client)
        uplink = Uplink(replace(context, key=(job.codec_key,)), deepcopy(job.codec))
        return LocalRound(self, context, uplink, received=select(EXTRA, job.download))

    def reply(
        self, job: Job, local: LocalRound, model: State, loss: float, seconds: float
    ) -> Reply:
        """It codes the trained `model`, and keeps its state."""
        arrays = model
        if (mask := local.upload_mask()) is not None or job.codec:
            arrays = local.uplink.pack(model, numpy_generator(*local.key, "codec"), mask)
        arrays = arrays | local.extras
        metrics = {EXAMPLES: len(self.data), "samples": local.samples, "train_loss": loss}
        metrics |= local.claims | {"train_seconds": seconds}
        if local.more_passes:
            metrics["passes"] = metrics.get("passes", 3 * local.samples) + local.more_passes
        metrics |= {LOGGED + name: value for name, value in local.context.logbook.means().items()}
        self.memory.keep(job.round, local.memory)
        shown = model if self.simulated and job.uncompressed else None
        return Reply(arrays, local.disclosed or metrics, count_bytes(arrays), shown)

    @torch.no_grad()
    def load_own(self, model: State, round: int, tuning: Training | None = None) -> State:
        """Give the network this client's own model after that round, and fine-tune it if asked.

        `model` is the global one. Returns the tensors in which the two differ.
        """
        network = self.model.to(self.device)
        self.sharing.load(network, model | select(PERSONAL, self.memory.recall(round + 1)))
        if tuning:
            network.zero_grad()
            start = Layout(
                snapshot(self.sharing.travelling(network.state_dict()), CPU), self.sharing.roles
            )
            context = Context(start, key=(self.seed, "tuning", self.number))
            local = LocalRound(replace(self, training=tuning), context, Uplink(context), {})
            descend(local.adopt_network(), Chain(local, []))
        whole, own = self.sharing.whole(network, model), network.train().state_dict()
        return snapshot({n: t for n, t in own.items() if not same_bytes(t, whole[n])}, CPU)

    @torch.no_grad()
    def _run_hooks(self, local: LocalRound, job: Job) -> float:
        """Around the descent, whose loss it returns. Other threads have the same job's parts."""
        local.adopt_network()
        with local.cleanup:
            hooks = Chain(local, [local.lend(deepcopy(h), owner) for owner, h in job.hooks.items()])
            hooks.begin()
            with self.sharing.holding_still(local.network.train()):
                loss = local.descend(hooks) if local.descend else descend(local, hooks)
            hooks.finish()
        return loss
