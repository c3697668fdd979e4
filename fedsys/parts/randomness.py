"""Every random draw comes from a key, such as (seed, round, client, purpose).

No draw depends on a global generator, so the order in which clients run cannot change a result.
Only privacy needs draws that nobody can repeat.
"""

import os
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from hashlib import blake2b
from threading import RLock

import numpy as np
import torch
from torch import Tensor

_turn = RLock()


def _seed(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=7).digest())


def derive_seed(*key: int | str) -> int:
    return _seed("/".join(map(str, key)).encode())


def numpy_generator(*key: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*key))


def torch_generator(*key: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive_seed(*key))


@contextmanager
def seed_globals(*key: int | str) -> Iterator[None]:
    """Take a turn on torch's, NumPy's and Python's global generators, and leave them as found."""
    seed = derive_seed(*key) if key else 0
    with _turn:
        torch_states = {generator: generator.get_state() for generator in _list_generators()}
        numpy_state = np.random.get_state()
        python_state = random.getstate()
        for generator in torch_states:
            generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        try:
            yield
        finally:
            for generator, state in torch_states.items():
                generator.set_state(state)
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _list_generators() -> list[torch.Generator]:
    return [torch.default_generator, *torch.cuda.default_generators]


def fingerprint_globals() -> bytes:
    """It changes with any draw from a global generator."""
    states = [generator.get_state().numpy() for generator in _list_generators()]
    return pickle.dumps((states, np.random.get_state(), random.getstate()))


class FixedDraws(torch.Generator):
    """Given this as its generator, `Noise` draws the same for every image and every pass.

    So an exported graph can hold the draws as constants.
    """


class Noise:
    """The random draws of one forward pass, each of shape B x `shape`.

    In training they come from `generator`. In evaluation each image seeds its own, so that it
    gets the same answer every time and in any batch.

    For example:

        >>> images = torch.rand(2, 3, 8, 8)
        >>> together = Noise(images, training=False).normal(5)
        >>> alone = Noise(images[1:], training=False).normal(5)
        >>> torch.equal(together[1:], alone)
        True
    """

    def __init__(
        self, images: Tensor, training: bool, generator: torch.Generator | None = None
    ) -> None:
        self._images = images
        self._generator = generator
        self._fixed = numpy_generator("fixed") if isinstance(generator, FixedDraws) else None
        self._seeds_itself = not training and generator is None

    @cached_property
    def _per_image(self) -> list[torch.Generator]:
        """Made at the first draw, which some encoders never make."""
        if not self._seeds_itself:
            return []
        pixels = (self._images.detach() * 255).round().to("cpu", torch.uint8).numpy()
        return [torch.Generator().manual_seed(_seed(p.tobytes())) for p in pixels]

    def normal(self, *shape: int) -> Tensor:
        if self._fixed:
            return self._for_all(self._fixed.standard_normal(shape, np.float32))
        return self._draw(torch.randn, shape)

    def uniform(self, *shape: int) -> Tensor:
        if self._fixed:
            return self._for_all(self._fixed.random(shape, np.float32))
        return self._draw(torch.rand, shape)

    def _for_all(self, values: np.ndarray) -> Tensor:
        # Not len(), which would fix the size of the batch in an exported graph.
        batch = self._images.shape[0]
        return torch.tensor(values, device=self._images.device).expand(batch, *values.shape).clone()

    def _draw(self, draw: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        device = self._images.device
        if self._per_image:
            return torch.stack([draw(shape, generator=g) for g in self._per_image]).to(device)
        return draw((len(self._images), *shape), generator=self._generator, device=device)


class Secret:
    """Draws that no seed repeats, from the operating system's cryptographic generator."""

    def uniform(self, count: int) -> Tensor:
        """In float64 on the CPU, between 0 and 1 and never either."""
        bits = np.frombuffer(os.urandom(8 * count), np.uint64) >> 12
        return torch.from_numpy((bits + 0.5) / 2**52)

    def normal(self, count: int) -> Tensor:
        """Add them in float64 and round afterwards, so that the sum's last bits tell nothing."""
        return torch.special.ndtri(self.uniform(count))

    def seed(self) -> int:
        return int.from_bytes(os.urandom(7))

    def generator(self, device: torch.device | str = "cpu") -> torch.Generator:
        """For augmentation and the like. Its seed is too short for noise that is to hide data."""
        return torch.Generator(device).manual_seed(self.seed())


SECRET = Secret()
