"""A client's round, from the global model to its reply."""

import time
from contextlib import ExitStack
from copy import deepcopy

import torch

from fedsys.parts.plugins import is_own
from fedsys.parts.randomness import numpy_generator
from fedsys.parts.state import P, State, bound, snapshot, under
from fedsys.system.hardware import CPU, naming_gpu_memory, to_device
from fedsys.training.algorithm import Hooks
from fedsys.training.attacking import Attacking
from fedsys.training.descent import descend
from fedsys.training.freezing import Freezing
from fedsys.training.local_round import LocalRound
from fedsys.training.orders import Orders
from fedsys.training.seeded import Seeded
from fedsys.training.ternary import Ternary
from fedsys.training.trainer import Trainer
from fedsys.updates import Reply
from fedsys.updates.broadcast import receive
from fedsys.updates.codecs import TernaryCodec
from fedsys.updates.coding import Coder
from fedsys.updates.extras import EXTRA, without_extras
from fedsys.updates.packing import pack
from fedsys.updates.replies import EXAMPLES, size_of


@naming_gpu_memory()
def answer(trainer: Trainer, download: State, orders: Orders, home: torch.device = CPU) -> Reply:
    """Train from what the client remembers, and remember what comes of it."""
    reply, state = train_local(trainer, download, orders, trainer.memory.recall(orders.round), home)
    trainer.memory.keep(orders.round, state)
    return reply


def train_local(
    trainer: Trainer, download: State, orders: Orders, state: State, home: torch.device = CPU
) -> tuple[Reply, State]:
    """The reply and the client's next state. `home` is where the server has its model."""
    started = time.perf_counter()
    state = to_device(state, home)
    network = trainer.model.to(trainer.device).train()
    sharing = trainer.sharing
    shapes = to_device(sharing.travelling(network.state_dict()), home)
    weights = without_extras(download)
    start = receive(weights, orders.codec, orders.round, state, shapes, sharing.roles)
    sharing.load(network, start.state)
    network.zero_grad()  # the last client's hooks may have left some
    coder = Coder(start, deepcopy(orders.codec), state, orders.round, orders.codec_key)
    local = LocalRound(trainer, orders, coder, received=under(EXTRA, download))

    metrics = _train(local, state)

    model = snapshot(sharing.travelling(network.state_dict()), home)
    rng = numpy_generator(*local.key, "codec")
    arrays = pack(model, coder, rng, local.upload_mask()) | local.extras
    metrics["train_seconds"] = time.perf_counter() - started
    shown = model if trainer.simulated and orders.uncompressed else None
    return Reply(arrays, metrics, size_of(arrays), shown), state


@torch.no_grad()
def _train(local: LocalRound, state: State) -> dict[str, float]:
    """Run the round's hooks around the descent. Returns what the client reports of its work."""
    orders = local.orders
    with ExitStack() as parts:

        def own(part: P, owner: str) -> P:
            key = (*local.key, owner)
            return parts.enter_context(
                bound(deepcopy(part), owner, state, orders.round, key, local.device)
            )

        algorithm = own(orders.algorithm, "algorithm")
        hooks: list[Hooks] = [Seeded(algorithm) if is_own(algorithm.name) else algorithm]
        if isinstance(orders.codec, TernaryCodec):
            hooks.append(Ternary(orders.codec.threshold))
        hooks.append(parts.enter_context(Freezing(orders.budget, state)))
        if orders.attack:
            attacking = Attacking(own(orders.attack, "attack"))
            hooks.append(Seeded(attacking) if is_own(orders.attack.name) else attacking)

        for hook in hooks:
            hook.begin(local)
        with local.trainer.sharing.holding_still(local.network.train()):
            samples, loss = descend(local, algorithm, hooks, state)
        for hook in hooks:
            hook.finish(local)

    trained = local.trained
    return {
        EXAMPLES: len(local.data),
        "samples": samples,
        "train_loss": loss,
        "trained_share": 1.0 if trained is None else int(trained.sum()) / len(trained),
        "reach": local.reach,
        "fisher_samples": min(orders.budget.fisher_samples, len(local.data)),
    }
