"""A network that begins with a frozen part, whose features are computed once for each sample."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, Future
from copy import deepcopy
from hashlib import sha256
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from fedsys.data import Images
from fedsys.data.readers.cache import Decoder, Sample, decode_items
from fedsys.errors import InputError
from fedsys.models.adapter import writes_to_itself
from fedsys.models.isolation import isolate
from fedsys.parts.randomness import torch_generator
from fedsys.parts.state import checksum
from fedsys.system.quota import cores

BATCH = 32


class Frozen(nn.Module):
    """The first part of a network, from its samples to B x features. It never learns.

    Clients then train, and the server scores, only the rest of the network, on stored features.

    For example:

        >>> network = torch.nn.Sequential(Frozen(torch.nn.Linear(8, 4)), torch.nn.Linear(4, 2))
        >>> [name for name, weight in network.named_parameters() if weight.requires_grad]
        ['1.weight', '1.bias']
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, samples: Tensor) -> Tensor:
        return self.module(samples.contiguous())


def find_frozen(network: nn.Module) -> Frozen | None:
    return next((module for module in network.modules() if isinstance(module, Frozen)), None)


def copy_head(network: nn.Module) -> nn.Module:
    """The network without its frozen part, so that it takes features. Weights keep their names."""
    frozen, stand_in = find_frozen(network), nn.Identity()
    assert frozen
    return deepcopy(network, {id(module): stand_in for module in frozen.modules()})


@torch.no_grad()
def run_frozen(frozen: Frozen, samples: Tensor) -> Tensor:
    with isolate(frozen, len(samples), "features"):
        return frozen(samples).float()


@torch.no_grad()
def check_split(network: nn.Module, samples: Tensor) -> None:
    """Raises InputError unless the head, given the features, answers as the whole network does."""
    if not (frozen := find_frozen(network.eval())):
        return
    seen: list[Tensor] = []
    watch = frozen.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    with watch, isolate(network, len(samples), "split"):
        whole = network(samples)
    is_first = len(seen) == 1 and torch.equal(seen[0], samples)
    if is_first and not any(weight.requires_grad for weight in frozen.parameters()):
        features, head = run_frozen(frozen, samples), copy_head(network)
        with isolate(head, len(samples), "split"):
            if features.dim() == 2 and torch.allclose(head(features), whole, 1e-3, 1e-5):
                return
    raise InputError(
        "A network's Frozen part has to be the only one to see the samples, to get them as they "
        "are, to give B x features, and to stay frozen. Move what comes before it into it."
    )


def embed(network: nn.Module, samples: Images, pool: Executor) -> Images:
    """The samples with their features in place of their pixels, from the cache if it has them.

    A batch's last bits depend on what is in it. So the batches are always the same, in the order
    of the samples, and no result depends on who has filled the cache, or when.
    """
    frozen = find_frozen(network)
    assert frozen
    device = next(network.parameters()).device

    def run(inputs: Tensor) -> np.ndarray:
        return run_frozen(frozen, inputs.to(device)).numpy(force=True)

    def run_batch(number: int) -> Sample:
        features = run(samples[number * BATCH : (number + 1) * BATCH].tensors()[0])
        return Sample(np.pad(features, [(0, BATCH - len(features)), (0, 0)]))

    # Beside the weights, the answer to noise stands for the code, the libraries and the processor.
    first, _ = samples[:1].tensors()
    noise = torch.rand(first.shape, generator=torch_generator("features")).to(first.dtype)
    answer = pool.submit(run, noise).result()
    identity = checksum(frozen.state_dict()), sha256(answer.tobytes()).hexdigest()

    count, width = math.ceil(len(samples) / BATCH), answer.shape[1]
    fetch = _prefetch(run_batch, count, pool, 1 if writes_to_itself(network) else cores())
    decoder = Decoder[int](identity, (BATCH, width), np.float32, fetch, "Computing features")
    keys = np.arange(count, dtype=np.uint64)
    batches = decode_items(_digest(samples), range(count), keys, decoder).samples
    return samples.replace(pixels=batches.read().reshape(-1, width)[: len(samples)])


def _prefetch(
    compute: Callable[[int], Sample], count: int, pool: Executor, ahead: int
) -> Callable[[int, object], Sample]:
    """The cache asks for one batch after another, and the pool is at the next ones meanwhile."""
    begun: dict[int, Future[Sample]] = {}

    def fetch(number: int, _: object) -> Sample:
        for later in range(number, min(number + ahead, count)):
            begun[later] = begun.get(later) or pool.submit(compute, later)
        return begun.pop(number).result()

    return fetch


def _digest(samples: Images) -> str:
    digest = sha256(ascii(samples.stored.shape).encode())
    for pixels in samples.chunks():
        digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()
