"""A client with a conventional model."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from torch import Tensor, nn
from torch.func import functional_call

from attacks.settings import LOCAL_ATTACKS, LocalAttack
from fedsys.act import fisher as freezing
from fedsys.act.budgets import Budget
from fedsys.data import Images
from fedsys.hardware import autocast, pick_device, to_device
from fedsys.randomness import numpy_generator, torch_generator
from fedsys.runtime.records import device_of, to_record
from fedsys.settings import parse
from fedsys.training.augmentation import augmented
from fedsys.training.batches import batch_stream, capped, rebalanced
from fedsys.training.graphs import graph_of
from fedsys.training.memory import Memory
from fedsys.training.optimizers import SGD
from fedsys.training.settings import Training
from fedsys.training.ternary import TernaryWeights
from fedsys.updates import GlobalModel, State
from fedsys.updates.broadcast import receive
from fedsys.updates.codecs import Codec, TernaryCodec
from fedsys.updates.packing import DENSE_COPY, codec_in, pack


class Orders(NamedTuple):
    """What the strategy and its wrappers ask for in a train message."""

    round: int
    codec: Codec | None
    budget: Budget
    attack: LocalAttack | None

    @classmethod
    def of(cls, config: ConfigRecord) -> "Orders":
        return cls(
            cast(int, config["server-round"]),
            codec_in(config),
            Budget.model_validate_json(str(config.get("budget", "{}"))),
            parse(LOCAL_ATTACKS, str(config["attack"]), LocalAttack)
            if "attack" in config
            else None,
        )


@dataclass
class Client:
    """Trains a model with `forward(images, generator)` on its own images.

    Its random draws are keyed by `seed` and `number`. `rounds` is for the learning rate schedule.
    Only a `simulated` client shows a simulated attacker its uncompressed update.
    """

    model: nn.Module
    data: Images
    training: Training
    memory: Memory
    number: int = 0
    seed: int = 0
    rounds: int = 1
    simulated: bool = False

    @property
    def device(self) -> torch.device:
        return pick_device(self.training.device)

    def train(self, message: Message) -> Message:
        """Answer a train message: receive, freeze, train, and pack the reply."""
        started = time.perf_counter()
        config, arrays = (
            message.content.config_records["config"],
            message.content.array_records["arrays"],
        )
        orders = Orders.of(config)
        key = (self.seed, orders.round, self.number)
        home = device_of(arrays)  # where the server has its model, and wants the update
        remembered = to_device(self.memory.recall(orders.round), home)

        start = receive(arrays, orders.codec, orders.round, remembered, self._state(home))
        self.model.to(self.device).load_state_dict(start.state)
        trained = None
        if orders.budget.share < 1 and "fisher" in remembered:
            known = remembered["fisher"], remembered["local"]
            trained = freezing.trainable(*known, start.flat, orders.budget.share)

        metrics = self._fit(orders, start, trained, remembered)
        local = self._state(home)
        if trained is not None:  # a learnt ternary scale would reach the frozen weights too
            local |= start.unflatten(torch.where(trained, start.flatten(local), start.flat))
        metrics["fisher_samples"] = min(orders.budget.fisher_samples, len(self.data))
        if orders.budget.fisher_samples:
            remembered |= {"fisher": self._fisher(orders, start), "local": start.flatten(local)}
        if orders.attack:
            update = start.flatten(local) - start.flat
            generator = torch_generator(*key, "attack", device=home)
            local |= start.unflatten(start.flat + orders.attack.update(update, generator))

        if trained is None and orders.budget.first_upload < 1:
            trained = freezing.trainable(
                1, start.flatten(local), start.flat, orders.budget.first_upload
            )
        packed = pack(
            local, start, orders.codec, numpy_generator(*key, "codec"), remembered, trained
        )
        self.memory.keep(orders.round, remembered)
        metrics["train_seconds"] = time.perf_counter() - started
        content = RecordDict({"arrays": packed, "metrics": metrics})
        if self.simulated and DENSE_COPY in config:
            content[DENSE_COPY] = to_record(local)
        return Message(content, reply_to=message)

    def logits(self, images: Tensor, generator: torch.Generator, weights: State) -> Tensor:
        """The model's answer, with `weights` standing in for those of its own that they name."""
        if weights:
            return functional_call(self.model, weights, (images, generator))
        return self.model(images, generator)

    def _fit(
        self, orders: Orders, start: GlobalModel, trained: Tensor | None, remembered: State
    ) -> MetricRecord:
        training, device = self.training, self.device
        weights, ternary = self._weights(start), TernaryWeights({}, 0)
        if isinstance(orders.codec, TernaryCodec):
            latent = {name: weights[name] for name in start.inner_layers}
            ternary = TernaryWeights(latent, orders.codec.threshold)
        learnt = [*weights.values(), *ternary.log_scales.values()]
        rate = training.rate(orders.round, self.rounds)
        optimiser = SGD(learnt, training, rate, remembered.get("momentum"), trained)
        generator = torch_generator(self.seed, orders.round, self.number, "train", device=device)
        cap = orders.budget.first_samples if trained is None else orders.budget.samples
        # A graph cannot follow what changes from one client to the next.
        graphed = training.cuda_graphs and device.type == "cuda"
        graphed &= not ternary.latent and not orders.attack

        def loss_of(images: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
            with autocast(device, training.precision):
                logits = self.logits(images, generator, ternary())
                targets = orders.attack.labels(labels, logits.shape[1]) if orders.attack else labels
                return F.cross_entropy(logits, targets, label_smoothing=training.label_smoothing)

        samples, total_loss = 0, torch.zeros((), device=device)
        self.model.train()
        for batch in capped(self._batches(orders.round, remembered), cap):
            images, labels = self.data[batch].tensors(device)
            images = augmented(images, training, generator)
            if graphed and len(batch) == training.batch_size:
                loss = graph_of(self.model, loss_of, images, labels)(images, labels, generator)
            else:
                loss = loss_of(images, labels, generator)
                loss.backward()
            optimiser.step()
            samples += len(batch)
            total_loss += len(batch) * loss.detach()

        self.model.load_state_dict(ternary(), strict=False)
        if training.momentum:
            remembered["momentum"] = optimiser.velocity
        return MetricRecord(
            {
                "num-examples": len(self.data),
                "samples": samples,
                "train_loss": float(total_loss) / samples,
                "trained_share": 1.0 if trained is None else int(trained.sum()) / len(trained),
            }
        )

    def _batches(self, server_round: int, remembered: State) -> Iterator[np.ndarray]:
        steps = self.training.steps(len(self.data))
        place = (server_round - 1) * steps
        if self.training.batches:
            place = int(remembered.get("place", 0))
            remembered["place"] = torch.tensor(place + steps)
        key = (self.seed, self.number)
        batches = islice(batch_stream(len(self.data), self.training.batch_size, place, *key), steps)
        if self.training.balance:
            return rebalanced(batches, self.data.labels, self.training.balance, *key, server_round)
        return batches

    def _fisher(self, orders: Orders, start: GlobalModel) -> Tensor:
        key, device = (self.seed, orders.round, self.number, "fisher"), self.device
        picks = numpy_generator(*key).permutation(len(self.data))[: orders.budget.fisher_samples]
        generator = torch_generator(*key, device=device)
        self.model.eval()
        return freezing.fisher(
            lambda image: self.logits(image, generator, {}),
            list(self._weights(start).values()),
            *self.data[picks].tensors(device),
        ).to(start.flat.device)

    def _weights(self, layout: GlobalModel) -> State:
        state = self.model.state_dict(keep_vars=True)
        return {name: state[name] for name in layout.weights}

    def _state(self, device: torch.device) -> State:
        return to_device(self.model.state_dict(), device)
