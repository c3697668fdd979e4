"""The one interface that changes what a client does, and a list of them at work."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from torch import Tensor, nn

from fedsys.errors import RunError
from fedsys.models.isolation import expect_draws
from fedsys.parts.context import Part
from fedsys.parts.randomness import seed_globals
from fedsys.parts.state import State
from fedsys.system.plugins import is_own
from fedsys.training.local_round import LocalRound
from fedsys.updates.codec import Codec


class Hooks(Part):
    """The moments of a client's round, in order. Only `loss` records gradients."""

    name: str

    def begin(self, local: LocalRound) -> None:
        """The network holds the global model, and has not been trained yet."""

    def batch(self, local: LocalRound, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The batch to train on, from the one that was drawn and augmented."""
        return images, labels

    def loss(self, local: LocalRound, images: Tensor, labels: Tensor) -> Tensor:
        """What is minimised. Here, and only here, `local.weights` carries gradients."""
        return local.loss(images, labels)

    def gradient(self, local: LocalRound, gradient: Tensor) -> Tensor:
        """The flat gradient that the optimiser is to follow."""
        return gradient

    def finish(self, local: LocalRound) -> None:
        """Training is over. To change what is sent, assign to `local.update`."""

    def runs_plugin(self) -> bool:
        """Whether a user's code runs in it, which may draw from the global generators."""
        return is_own(self.name)


@dataclass
class Job:
    """What the server asks of one client in one round."""

    client: int
    round: int
    download: State
    """The global model, in the form in which this client gets it, with any extras."""
    hooks: dict[str, Hooks] = field(default_factory=dict)
    """In the order in which they run, each under the name that owns its state."""
    codec: Codec | None = None
    codec_key: int = 0
    """Seeds what the codec draws alike on the client and on the server."""
    uncompressed: bool = False
    """A simulated client is to show its uncompressed model to the simulated attackers."""
    downlink: Codec | None = None
    """The codec of the way down."""
    model: State = field(init=False)
    """The global model as named tensors. A client knows it once it has read the download."""

    def __post_init__(self) -> None:
        self.model = self.download


class Chain:
    """Calls each of a job's hooks in turn. A user's repeat, whichever clients train beside them."""

    def __init__(self, local: LocalRound, hooks: Sequence[Hooks]) -> None:
        self.local = local
        self.hooks = hooks
        self._has_changed_network = False

    def defining(self, moment: str) -> list[Hooks]:
        return [h for h in self.hooks if getattr(type(h), moment) is not getattr(Hooks, moment)]

    def begin(self) -> None:
        network = self.local.network
        for hook in self.defining("begin"):
            before = _list_make_up(network) if hook.runs_plugin() else []
            with self._taking_turn(hook, "begin"):
                hook.begin(self.local)
            if before and before != _list_make_up(network):
                self._has_changed_network = True
                expect_draws(network)

    def batch(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        for hook in self.defining("batch"):
            with self._taking_turn(hook, "batch"):
                images, labels = hook.batch(self.local, images, labels)
        return images, labels

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return self._nest_losses(self.defining("loss"), images, labels)

    def gradient(self, gradient: Tensor) -> Tensor:
        for hook in self.defining("gradient"):
            with self._taking_turn(hook, "gradient"):
                gradient = hook.gradient(self.local, gradient)
        return gradient

    def finish(self) -> None:
        for hook in self.defining("finish"):
            with self._taking_turn(hook, "finish"):
                hook.finish(self.local)
        if self._has_changed_network:  # and the next client gets it as it was built
            expect_draws(self.local.network)

    def _nest_losses(self, hooks: list[Hooks], images: Tensor, labels: Tensor) -> Tensor:
        """The last hook's loss, for which `local.loss` is that of the hooks before it."""
        local = self.local
        if not hooks:
            return local.loss(images, labels)
        *earlier, last = hooks
        left_out = list(earlier)

        def earlier_loss(images: Tensor, labels: Tensor) -> Tensor:
            left_out.clear()
            return self._nest_losses(earlier, images, labels)

        outer, local.earlier_loss = local.earlier_loss, earlier_loss if earlier else None
        loss = last.loss(local, images, labels)
        local.earlier_loss = outer
        if left_out:
            raise RunError(
                f"The loss of {last.name} does not call local.loss, so that of "
                f"{left_out[-1].name} would be left out. Put it first in algorithm.name."
            )
        return loss

    def _taking_turn(self, hook: Hooks, moment: str) -> AbstractContextManager[None]:
        """On the global generators, as a plug-in may call a network that has dropout."""
        key = (*self.local.key, moment, self.local.steps)
        return seed_globals(*key) if hook.runs_plugin() else nullcontext()


def _list_make_up(network: nn.Module) -> list[object]:
    """Its layers, with their hooks and their plain settings, such as a dropout's rate."""
    parts: list[object] = []
    for module in network.modules():
        parts += [module, *module._forward_hooks, *module._forward_pre_hooks]
        parts += [value for value in vars(module).values() if isinstance(value, int | float)]
    return parts
