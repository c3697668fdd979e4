"""Gives a user's network the form of ours: (images, generator) in, and logits out.

It does so by hooks, so that the network keeps its class and the names of its weights.
"""

import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from inspect import signature
from itertools import product
from operator import is_
from pathlib import Path
from typing import Any, cast
from weakref import WeakSet

import torch
from torch import Generator, Tensor, nn

from fedsys.errors import InputError
from fedsys.models.base import Model
from fedsys.parts.layout import widen
from fedsys.spiking.neuron import bring_to_rest, keeps_potentials
from fedsys.tasks.base import Task

STORABLE = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
STORABLE |= {torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.complex64}
_writing: WeakSet[nn.Module] = WeakSet()


def adapt(network: nn.Module, task: Task) -> nn.Module:
    """Raises InputError if it cannot take the task's samples, or its state cannot be saved."""
    if not isinstance(network, nn.Module):
        raise InputError(f"build returns {type(network).__name__}. Return a torch.nn.Module.")
    if not list(network.parameters()):
        raise InputError(
            f"{type(network).__name__} has no weights. Keep its layers in attributes or in an "
            "nn.ModuleList, and not in a list."
        )
    scripted = isinstance(network, torch.jit.ScriptModule)  # which takes no hook
    if scripted and not _takes_generator(network):
        network, scripted = nn.Sequential(network), False
    if held := [module for module in network.modules() if not module.training]:
        vars(network)["train"] = partial(_train_all_but, network, held)
    form = Form(_takes_generator(network), task.tokens)
    if not scripted:
        if keeps_potentials(network):
            network.register_forward_hook(bring_to_rest)
        network.register_forward_pre_hook(form.inputs, with_kwargs=True)
        network.register_forward_hook(partial(_take_logits, task), with_kwargs=True)

    blank = as_batch(torch.zeros(2, *task.stored_shape), task)
    with name_faults(f"{type(network).__name__}.forward", blank):
        _fit(form, network, blank)
    _refuse_unstorable(network)
    return network


def initialise(model: Model, network: nn.Module) -> None:
    """Only the server does so, and only values reach the clients."""

    def switches() -> list[bool]:
        frozen = [weight.requires_grad for weight in network.parameters()]
        return frozen + [module.training for module in network.modules()]

    before = switches()
    with name_faults(f"{model.name}.initialise"):
        model.initialise(network)
    if switches() != before:
        raise InputError(
            f"{model.name}.initialise freezes or changes layers, which no client would see. Do "
            "that in build."
        )


def writes_to_itself(network: nn.Module) -> bool:
    """Whether a pass keeps values in the network, so that threads cannot share it."""
    return network in _writing or keeps_potentials(network)


@contextmanager
def name_faults(what: str, images: Tensor | None = None) -> Iterator[None]:
    """Whatever a user's code raises before round 1 becomes an InputError, which says where."""
    try:
        yield
    except (InputError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        libraries = Path(torch.__file__).parent, Path(__file__).parents[1]
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [f for f in frames if not any(map(Path(f.filename).is_relative_to, libraries))]
        place = f", in line {own[-1].lineno} of {own[-1].filename}" if own else ""
        batch = "" if images is None else f" on a batch of {' x '.join(map(str, images.shape))}"
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        hint = ""
        if isinstance(error, TypeError) and images is not None and "missing" in cause:
            hint = " A network is given the images, and a generator if it has that argument."
        raise InputError(f"{what} fails{batch}{place}: {cause:.400}{hint}") from error


@dataclass
class Form:
    """What a network takes."""

    takes_generator: bool
    takes_tokens: bool = False
    """Its samples are integers, and so the blank ones that measure it have to be."""
    views: bool = False
    """It cannot take pictures with their channels last in memory, as `view` cannot."""
    casts: bool = False
    """It cannot take float32, and gets the type of its first layer."""

    def inputs(
        self, network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not args:
            return args, kwargs
        images, *others = args
        images = images.to(_find_input_type(network)) if self.casts else images
        images = args[0].long() if self.takes_tokens else images
        if self.views:  # with one channel, contiguous() alone would leave them so
            images = images.contiguous().flatten(1).unflatten(1, images.shape[1:])
        elif not self.takes_generator:  # it was not written for fedsys
            images = images.contiguous()
        generator = others.pop() if others and isinstance(others[-1], Generator) else None
        if self.takes_generator and (generator or not others):
            kwargs = {"generator": generator} | kwargs
        return (images, *others), kwargs


def as_batch(samples: Tensor, task: Task) -> Tensor:
    """Stored samples as a network gets them, which for pictures is channels last in memory."""
    return samples if task.frames or not task.side else samples.movedim(-1, 1)


def _fit(form: Form, network: nn.Module, images: Tensor) -> None:
    """Find the least help with which the network takes these images."""
    casts = (False,) if _find_input_type(network) == images.dtype else (False, True)
    *gentler, utmost = product(casts, (False, True))
    for attempt in gentler:
        form.casts, form.views = attempt
        with suppress(RuntimeError):
            return _run_first_pass(network, images)
    form.casts, form.views = utmost
    return _run_first_pass(network, images)


def _takes_generator(network: nn.Module) -> bool:
    if isinstance(network, torch.jit.ScriptModule):  # it gets no help, so the place matters too
        names = [argument.name for argument in cast(Any, network.forward).schema.arguments]
        return names[2:3] == ["generator"]
    return "generator" in signature(network.forward).parameters


def _train_all_but(network: nn.Module, held: list[nn.Module], mode: bool = True) -> nn.Module:
    """`train` for a network in which `build` has left some modules in evaluation mode."""
    type(network).train(network, mode)
    for module in held:
        module.training = False
    return network


@torch.no_grad()
def _run_first_pass(network: nn.Module, images: Tensor) -> None:
    """Lazy layers learn their sizes from it. It leaves the buffers' values as they were."""
    sized = [buffer for buffer in network.buffers() if not nn.parameter.is_lazy(buffer)]
    before = [buffer.clone() for buffer in sized]
    try:
        with _watch_for_writes(network.eval()):
            network(images)
    finally:
        network.train()
        for buffer, value in zip(sized, before, strict=True):
            with suppress(RuntimeError):  # it has another shape now, or is a view that repeats
                buffer.copy_(value)


@contextmanager
def _watch_for_writes(network: nn.Module) -> Iterator[None]:
    """After each layer too, as a pass may keep potentials in attributes, and clear them last."""
    modules = [m for m in network.modules() if not isinstance(m, torch.jit.ScriptModule)]
    if any(m._compiled_call_impl or hasattr(m, "_orig_mod") for m in modules):
        _writing.add(network)  # torch.compile would trace the watching too
        modules = []
    foreign = [m for m in modules if not type(m).__module__.startswith(("torch.nn.", "fedsys."))]

    def held() -> list[object]:
        values = [v for m in foreign for own in (vars(m), m._buffers) for v in own.values()]
        items = [item for value in values if isinstance(value, list) for item in value]
        return [*values, *items]

    def versions() -> list[int]:
        return [value._version for value in before if isinstance(value, Tensor)]

    def look(*_: object) -> None:
        now = held()
        if len(now) != len(before) or not all(map(is_, now, before)):
            _writing.add(network)

    before = held()
    first_versions = versions()
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(look))
        yield
    if versions() != first_versions:
        _writing.add(network)


def _refuse_unstorable(network: nn.Module) -> None:
    for name, value in network.state_dict().items():
        if nn.parameter.is_lazy(value):
            problem = "belongs to a lazy layer that evaluation never calls. Give that its size"
        elif not isinstance(value, Tensor):
            problem = f"is a {type(value).__name__}, and no tensor. Keep it out of the state dict"
        elif value.layout != torch.strided or value.dtype not in STORABLE:
            problem = "is sparse, or of a type that cannot be saved. Use persistent=False"
        else:
            continue
        raise unfit(name, problem)


def unfit(name: str, problem: str) -> InputError:
    return InputError(f"The network's state cannot be federated: {name} {problem}.")


def _find_input_type(network: nn.Module) -> torch.dtype:
    """That of the first matrix or kernel. A scale or a bias before it may be of another."""
    weights = [weight for weight in network.parameters() if weight.is_floating_point()]
    layers = [weight for weight in weights if nn.parameter.is_lazy(weight) or weight.dim() > 1]
    return next(iter(layers + weights), torch.zeros(0)).dtype


def _take_logits(
    task: Task, network: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
) -> Any:
    """Spiking networks often return their spikes at each step, and their potentials after them."""
    if len(args) != 1 or kwargs.keys() - {"generator"}:
        return output  # a user's own call, which may ask for something else
    images = args[0].shape[0]  # not len(), which would fix it in an exported graph
    logits = output[0] if isinstance(output, tuple | list) and output else output
    logits = logits.get("logits", logits.get("out")) if isinstance(logits, Mapping) else logits
    if isinstance(logits, Tensor):
        axes = logits.dim() if task.output_shape is None else 1 + len(task.output_shape)
        if logits.dim() == axes + 1 and logits.shape[1] == images:
            return widen(logits.sum(0))
        if logits.dim() == axes > 0 and logits.shape[0] == images:
            return widen(logits)
        if logits.dim() < 2 and task.output_shape == (1,) and logits.numel() == images:
            return widen(logits.reshape(-1, 1))
        if logits.dim() == axes - 1 and images == 1:  # squeeze() has taken the batch's axis too
            return widen(logits[None])
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(output).__name__
    mode = "training" if network.training else "evaluation"
    form = "B x classes x H x W" if task.targets == "masks" else "B x classes"
    raise InputError(
        f"{type(network).__name__}.forward returns {found} for {images} sample(s) in {mode}. It "
        f"should return {form} logits, or T x {form}, or a tuple that begins with one of those, "
        "or a dict that has one as logits."
    )
