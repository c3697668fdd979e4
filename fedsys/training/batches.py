"""The order in which a client goes through its images."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from fedsys.parts.randomness import numpy_generator


def batches_per_epoch(examples: int, batch_size: int) -> int:
    # A last lone image cannot be normalised, and is too dear to drop: it joins the batch before.
    return max(1, (examples + batch_size - 2) // batch_size)


def batch_stream(examples: int, batch_size: int, start: int, *key: int) -> Iterator[np.ndarray]:
    """The indices of every batch from the `start`th on, shuffled anew for each epoch."""
    per_epoch = batches_per_epoch(examples, batch_size)
    first, skip = divmod(start, per_epoch)
    for epoch in count(first):
        order = numpy_generator(*key, epoch, "shuffle").permutation(examples)
        yield from np.split(order, batch_size * np.arange(1, per_epoch))[skip:]
        skip = 0


def rebalance(
    batches: Iterator[np.ndarray], labels: np.ndarray, balance: float, *key: int
) -> Iterator[np.ndarray]:
    """Batches of the same sizes, drawn with replacement and with p_i ∝ n_class(i)^-balance."""
    odds = np.bincount(labels)[labels] ** -float(balance)
    rng = numpy_generator(*key, "balance")
    for batch in batches:
        yield rng.choice(len(labels), len(batch), p=odds / odds.sum())


def cap_batches(batches: Iterator[np.ndarray], samples: int | None) -> Iterator[np.ndarray]:
    """The batches, up to `samples` images in all. The cut leaves no lone image at the end."""
    for position, batch in enumerate(batches):
        if samples is not None:
            if position and samples < 2:
                return
            batch, samples = batch[:samples], samples - len(batch)
        yield batch
