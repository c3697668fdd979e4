"""A training step as a CUDA graph: one launch, where eager torch makes hundreds."""

from collections.abc import Callable, Sequence
from threading import Lock
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor, torch.Generator], Tensor]
"""Of images and labels."""


class Graph:
    """The forward and backward pass for one shape of batch, recorded once."""

    def __init__(self, model: nn.Module, loss_of: Loss, images: Tensor, labels: Tensor) -> None:
        self.images, self.labels = images.clone(), labels.clone()
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.generator = torch.Generator(images.device)

        def step() -> tuple[Tensor, Sequence[Tensor | None]]:
            loss = loss_of(self.images, self.labels, self.generator)
            return loss.detach(), torch.autograd.grad(loss, self.weights, allow_unused=True)

        # Kernels are chosen and compiled in a first pass, whose running statistics are undone.
        before, stream = [buffer.clone() for buffer in model.buffers()], torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()
        torch.cuda.current_stream().wait_stream(stream)
        for buffer, value in zip(model.buffers(), before, strict=True):
            buffer.copy_(value)

        self.graph = torch.cuda.CUDAGraph()
        self.graph.register_generator_state(self.generator)
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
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


_graphs: WeakKeyDictionary[nn.Module, Graph] = WeakKeyDictionary()
_recording = Lock()  # torch records one graph at a time


def graph_of(model: nn.Module, loss_of: Loss, images: Tensor, labels: Tensor) -> Graph:
    """A model has one graph, which all the clients that take turns on that model replay."""
    if model not in _graphs:
        with _recording:
            _graphs[model] = Graph(model, loss_of, images, labels)
    return _graphs[model]
