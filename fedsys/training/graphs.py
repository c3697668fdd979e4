"""A training step as a CUDA graph: one launch, where eager torch makes hundreds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.torch_version import TorchVersion

from fedsys.parts.randomness import seed_globals
from fedsys.system.hardware import find_mismatch
from fedsys.system.terminal import log

Loss = Callable[[Tensor, Tensor, torch.Generator], Tensor]
"""A function from images, labels and a generator to their loss."""
TOLERANCE = 0.05  # cuDNN may sum in another order when it records, and so flip a few spikes


class Graph:
    """The forward and backward pass for one shape of batch, recorded once."""

    def __init__(self, model: nn.Module, loss_of: Loss, images: Tensor, labels: Tensor) -> None:
        self.images, self.labels = images.clone(), labels.clone()
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.generator = torch.Generator(images.device)

        def step() -> tuple[Tensor, Sequence[Tensor | None]]:
            loss = loss_of(self.images, self.labels, self.generator)
            return loss.detach(), torch.autograd.grad(loss, self.weights, allow_unused=True)

        # Kernels are chosen and compiled in a first pass.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), _undone(model):
            step()
        torch.cuda.current_stream().wait_stream(stream)

        self.graph = torch.cuda.CUDAGraph()
        if TorchVersion(torch.__version__) < "2.14":  # later ones find the generator by themselves
            self.graph.register_generator_state(self.generator)
        # If a capture fails, torch leaves its stream current. The outer context undoes that.
        with (
            torch.cuda.stream(stream),
            torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"),
        ):
            self.loss, self.gradients = step()

    def __call__(self, images: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        """Returns the loss, and leaves each weight's gradient, as `backward` does."""
        self.images.copy_(images)
        self.labels.copy_(labels)
        self.generator.set_state(generator.get_state())
        self.graph.replay()
        generator.set_state(self.generator.get_state())
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.loss


_graphs: WeakKeyDictionary[nn.Module, Graph | None] = WeakKeyDictionary()


def record_graph(model: nn.Module, loss_of: Loss, images: Tensor, labels: Tensor) -> Graph | None:
    """A model has one graph, which all the clients that take turns on that model replay.

    It has none if recording fails, or if a replay differs from eager torch.
    """
    if model not in _graphs:
        with seed_globals("graph"):  # a turn of its own, as torch records one graph at a time
            try:
                graph = Graph(model, loss_of, images, labels)
                fault = _fault_of(graph, model, loss_of, images.roll(1, 0), labels)
            except RuntimeError as error:
                fault = f"cannot be recorded ({' '.join(str(error).split()):.200})"
        if fault:
            log.warning("Warning: on this GPU, CUDA graphs %s. Training without them.", fault)
        _graphs[model] = None if fault else graph
    return _graphs[model]


def _fault_of(
    graph: Graph, model: nn.Module, loss_of: Loss, images: Tensor, labels: Tensor
) -> str | None:
    """On another batch than the recorded one, so that a graph that ignores its input is seen."""

    def eager(images: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        loss = loss_of(images, labels, generator)
        loss.backward()
        return loss.detach()

    def results(step: Loss) -> dict[str, Tensor]:
        with _undone(model), seed_globals("graph"):
            loss = step(images, labels, torch.Generator(images.device).manual_seed(0))
            gradients = [w.grad.flatten() for w in model.parameters() if w.grad is not None]
            return {"losses": loss.clone(), "gradients": torch.cat(gradients)}

    return find_mismatch(results(graph), results(eager), TOLERANCE)


@contextmanager
def _undone(model: nn.Module) -> Iterator[None]:
    """Passes that leave no gradient, and no trace in the running statistics."""
    before = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    finally:
        model.zero_grad()
        for buffer, value in zip(model.buffers(), before, strict=True):
            buffer.copy_(value)
