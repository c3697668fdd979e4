"""A client with a conventional model."""

import time
from dataclasses import dataclass
from itertools import islice
from typing import cast

import torch
import torch.nn.functional as F
from flwr.app import Message, MetricRecord, RecordDict
from torch import Tensor, nn

from attacks.settings import LOCAL_ATTACKS, LocalAttack
from clients.batches import batch_stream, batches_per_epoch
from clients.memory import Memory
from clients.sgd import SGD
from clients.training import Training
from fedsys.data import Images
from fedsys.hardware import autocast, pick_device
from fedsys.randomness import numpy_generator, torch_generator
from fedsys.settings import parse
from fedsys.updates import GlobalModel, Layout, State
from fedsys.updates.packing import DENSE_COPY, codec_in, pack
from fedsys.updates.wire import from_record, to_record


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

    def train(self, message: Message) -> Message:
        """Answer a train message with the local model, coded as the message asks."""
        config = message.content.config_records["config"]
        server_round = cast(int, config["server-round"])
        key = (self.seed, server_round, self.number)
        attack = parse(LOCAL_ATTACKS, str(config["attack"])) if "attack" in config else None
        remembered = self.memory.recall(server_round)

        start = GlobalModel(from_record(message.content.array_records["arrays"]))
        self.model.load_state_dict(start.state)
        metrics = self.fit(server_round, remembered, attack)
        local = {name: array.cpu() for name, array in self.model.state_dict().items()}
        if attack:
            spoilt = attack.update(
                start.flatten(local) - start.flat, torch_generator(*key, "attack")
            )
            local |= start.unflatten(start.flat + spoilt)

        arrays = pack(local, start, codec_in(config), numpy_generator(*key, "codec"), remembered)
        content = RecordDict({"arrays": arrays, "metrics": metrics})
        if self.simulated and DENSE_COPY in config:
            content[DENSE_COPY] = to_record(local)
        self.memory.keep(server_round, remembered)
        return Message(content, reply_to=message)

    def fit(
        self, server_round: int, remembered: State, attack: LocalAttack | None = None
    ) -> MetricRecord:
        """One round of local training. It updates the model and `remembered` in place."""
        started = time.perf_counter()
        training, device = self.training, pick_device(self.training.device)
        state = self.model.to(device).state_dict(keep_vars=True)
        weights = [state[name] for name in Layout(state).weights]
        rate = training.rate(server_round, self.rounds)
        optimiser = SGD(weights, training, rate, remembered.get("momentum"))
        generator = torch_generator(self.seed, server_round, self.number, "train", device=device)

        steps = training.epochs * batches_per_epoch(len(self.data), training.batch_size)
        place = (server_round - 1) * steps
        if training.batches:
            steps, place = training.batches, int(remembered.get("place", 0))
            remembered["place"] = torch.tensor(place + steps)
        stream = batch_stream(len(self.data), training.batch_size, place, self.seed, self.number)
        samples, total_loss = 0, torch.zeros((), device=device)
        self.model.train()
        for batch in islice(stream, steps):
            images, labels = self.data[batch].tensors(device)
            with autocast(device, training.precision):
                logits = self.logits(images, generator)
                targets = attack.labels(labels, logits.shape[1]) if attack else labels
                loss = F.cross_entropy(logits, targets)
            loss.backward()
            optimiser.step()
            samples += len(batch)
            total_loss += len(batch) * loss.detach()

        if training.momentum:
            remembered["momentum"] = optimiser.velocity
        return MetricRecord(
            {
                "num-examples": len(self.data),
                "samples": samples,
                "train_loss": float(total_loss) / samples,
                "train_seconds": time.perf_counter() - started,
            }
        )

    def logits(self, images: Tensor, generator: torch.Generator) -> Tensor:
        return self.model(images, generator)
