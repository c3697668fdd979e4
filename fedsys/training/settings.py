"""How a client trains."""

import math
from typing import Literal

from pydantic import Field, PositiveInt

from fedsys.parts.settings import Settings
from fedsys.system.hardware import DeviceName, Precision


class Training(Settings):
    """How a client trains. Its fields are the keys `train.*`.

    For example:

        >>> training = Training(lr=0.2, schedule="cosine")
        >>> round(training.rate(6, 10), 3)  # in round 6 of 10
        0.1
    """

    lr: float = Field(0.1, gt=0, le=1e30)
    """The clients' learning rate. AdamW wants a much lower one than SGD, such as 0.003."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """The clients' optimiser. Each client keeps its memory from round to round."""
    schedule: Literal["constant", "cosine"] = "constant"
    """Cosine lowers the rate from `lr` in round 1 towards zero after the last."""
    earlier_ends: tuple[PositiveInt, ...] | None = None
    """Set when a resumed run's `rounds` is raised. A round follows the first cosine that has it."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """SGD's momentum."""
    beta1: float = Field(0.9, ge=0, lt=1)
    """The decay of AdamW's mean gradient."""
    beta2: float = Field(0.999, ge=0, lt=1)
    """The decay of AdamW's mean squared gradient."""
    weight_decay: float = Field(0.0, ge=0, le=1)
    """The factor on the L2 penalty's gradient. AdamW applies it to the weights directly."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The share of each label that is spread over all classes."""
    tet: bool = False
    """Average the loss over a spiking network's time steps, in place of its logits."""
    firing_penalty: float = Field(0.0, ge=0)
    """Add this times the neurons' mean firing rate to the loss, to trade accuracy for energy."""
    balance: float = Field(0.0, ge=0, le=1)
    """Draw each image in proportion to its class's size to the power -balance. 1 evens them out."""
    flip: bool = False
    """Mirror half of the images, left to right."""
    gamma: float = Field(1.0, ge=1, le=10)
    """Darken or brighten each image: raise it to a power between 1/gamma and gamma."""
    rotate: float = Field(0.0, ge=0, le=180)
    """Turn each image by up to so many degrees, either way."""
    zoom: float = Field(0.0, ge=0, lt=1)
    """Enlarge or shrink each image by up to this share."""
    shift: float = Field(0.0, ge=0, le=0.5)
    """Move each image by up to this share of its side, along each axis."""
    webp: bool = False
    """Send each picture through WebP, at a random size and quality, as the classical link does."""
    batch_size: int = Field(8, ge=2, le=10**6)
    """At least 2, as batch normalisation needs. A last lone image joins the batch before it."""
    epochs: int = Field(1, ge=1, le=10**6)
    """Passes over its data that a client makes in each round."""
    batches: int | None = Field(None, ge=1, le=10**9)
    """Batches in each round, in place of `epochs`. A client keeps its place in its data."""
    precision: Precision = "auto"
    """The precision of convolutions in training. Auto is bf16 where it is native."""
    min_steps: PositiveInt | None = None
    """The time steps with which the slowest device trains, in place of `model.steps`. Each other
    takes as many as fit into the same modelled time."""
    device: DeviceName = "auto"
    """Auto is CUDA when there is a GPU."""
    cuda_graphs: bool = False
    """On CUDA, replay each full batch's passes as one recorded graph. Untested on a GPU."""
    together: int | None = Field(None, ge=1, le=4096)
    """The most simulated clients that train in one step, where their model allows it. By default
    up to 32 for a small dense network on the CPU, and 64 on a GPU. The last bits depend on it."""
    threads: int = Field(1, ge=1, le=1024)
    """Torch's threads for each client. The last bits of a result depend on it."""

    def idle(self) -> dict[str, str]:
        idle = {"epochs": "batches"} if self.batches else {}
        if self.schedule == "constant":
            idle["earlier_ends"] = "schedule"
        if self.optimizer == "sgd":
            idle |= {"beta1": "optimizer", "beta2": "optimizer"}
        elif self.momentum:
            idle["momentum"] = "optimizer"
        return idle

    @property
    def augments(self) -> bool:
        return any((self.flip, self.gamma > 1, self.rotate, self.zoom, self.shift, self.webp))

    def steps(self, examples: int) -> int:
        """The batches of a round, for a client that holds so many images."""
        return self.batches or self.epochs * batches_per_epoch(examples, self.batch_size)

    def samples(self, examples: int) -> int:
        """The most that those batches can hold."""
        if self.batches:
            return self.batches * min(examples, self.batch_size + (examples % self.batch_size == 1))
        return self.epochs * examples

    def rate(self, server_round: int, rounds: int) -> float:
        if self.schedule == "cosine":
            end = next((end for end in self.earlier_ends or () if server_round <= end), rounds)
            return self.lr * (1 + math.cos(math.pi * (server_round - 1) / end)) / 2
        return self.lr


def batches_per_epoch(examples: int, batch_size: int) -> int:
    # A last lone image cannot be normalised, and is too dear to drop: it joins the batch before.
    return max(1, (examples + batch_size - 2) // batch_size)
