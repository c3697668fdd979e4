"""Makes a user's algorithm or attack repeatable, whichever clients train beside it."""

from contextlib import AbstractContextManager, nullcontext

from torch import Tensor, nn

from fedsys.models.isolation import expect_draws, seeded_globals
from fedsys.training.algorithm import Hooks
from fedsys.training.local_round import LocalRound


class Seeded(Hooks):
    """Each hook takes a turn on the global generators: it may call a network that has dropout."""

    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.has_changed_network = False

    def defines(self, hook: str) -> bool:
        return self.hooks.defines(hook)

    def begin(self, local: LocalRound) -> None:
        before = _make_up(local.network) if self.defines("begin") else []
        with self._turn(local, "begin"):
            self.hooks.begin(local)
        self.has_changed_network = bool(before) and before != _make_up(local.network)
        if self.has_changed_network:
            expect_draws(local.network)

    def batch(self, local: LocalRound, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with self._turn(local, "batch"):
            return self.hooks.batch(local, images, labels)

    def gradient(self, local: LocalRound, gradient: Tensor) -> Tensor:
        with self._turn(local, "gradient"):
            return self.hooks.gradient(local, gradient)

    def finish(self, local: LocalRound) -> None:
        with self._turn(local, "finish"):
            self.hooks.finish(local)
        if self.has_changed_network:  # and the next client gets it as it was built
            expect_draws(local.network)

    def _turn(self, local: LocalRound, hook: str) -> AbstractContextManager[None]:
        key = (*local.key, hook, local.steps)
        return seeded_globals(*key) if self.defines(hook) else nullcontext()


def _make_up(network: nn.Module) -> list[object]:
    """Its layers, with their hooks and their plain settings, such as a dropout's rate."""
    parts: list[object] = []
    for module in network.modules():
        parts += [module, *module._forward_hooks, *module._forward_pre_hooks]
        parts += [value for value in vars(module).values() if isinstance(value, int | float)]
    return parts
