"""A client with a conventional model."""

import time
from dataclasses import dataclass
from itertools import islice
from typing import cast

import torch
import torch.nn.functional as F
from flwr.app import Message, MetricRecord, RecordDict
from torch import Tensor, nn

from clients.batches import batch_stream, batches_per_epoch
from clients.memory import Memory
from clients.sgd import SGD
from clients.training import Training
from fedsys.data import Images
from fedsys.hardware import autocast, pick_device
from fedsys.randomness import torch_generator
from fedsys.updates import Layout, State
from fedsys.updates.wire import from_record, to_record


@dataclass
class Client:
    """Trains a model with `forward(images, generator)` on its own images.

    Its random draws are keyed by `seed` and `number`. `rounds` is for the learning rate schedule.
    """

    model: nn.Module
    data: Images
    training: Training
    memory: Memory
    number: int = 0
    seed: int = 0
    rounds: int = 1

    def train(self, message: Message) -> Message:
        """Answer a train message with the local model."""
        server_round = cast(int, message.content["config"]["server-round"])
        remembered = self.memory.recall(server_round)
        self.model.load_state_dict(from_record(message.content.array_records["arrays"]))
        metrics = self.fit(server_round, remembered)
        self.memory.keep(server_round, remembered)
        content = RecordDict({"arrays": to_record(self.model.state_dict()), "metrics": metrics})
        return Message(content, reply_to=message)

    def fit(self, server_round: int, remembered: State) -> MetricRecord:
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
        stream = batch_stream(len(self.data), training.batch_size, place, self.seed, self.number)
        samples, total_loss = 0, torch.zeros((), device=device)
        self.model.train()
        for batch in islice(stream, steps):
            images, labels = self.data[batch].tensors(device)
            with autocast(device, training.precision):
                loss = F.cross_entropy(self.logits(images, generator), labels)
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
