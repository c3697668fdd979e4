"""A few steps on a spare copy of a user's network, before round 1.

They find outputs that do not fit the labels and state that cannot be federated, and they show what
role each tensor has.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from fedsys.errors import InputError
from fedsys.models.adapter import as_batch, name_faults, unfit
from fedsys.models.features import check_split
from fedsys.models.isolation import isolate
from fedsys.parts.layout import Role, Roles
from fedsys.parts.randomness import torch_generator
from fedsys.parts.state import State, is_finite, same_bytes
from fedsys.spiking.neuron import bring_to_rest
from fedsys.tasks.base import Task

BATCHES = (2, 3)
"""Two sizes, as one could equal the number of time steps."""
STEP = 0.01


def try_out(network: nn.Module, task: Task, changing: Sequence[str] = ()) -> Roles:
    """The role of each tensor of an adapted network, which it spoils. Raises InputError."""
    before = network.train().state_dict(keep_vars=True)
    values = {name: tensor.detach().clone() for name, tensor in before.items()}
    versions = {name: tensor._version for name, tensor in before.items()}
    for size in BATCHES:
        _train(network, task, size)
        _refuse_reshaped(values, network.state_dict())
    after = network.state_dict(keep_vars=True)

    written = set(_find_statistics(network))
    for name, tensor in after.items():
        touched = tensor is not before[name] or tensor._version != versions[name]
        if not same_bytes(tensor, values[name]) or (touched and is_finite(tensor)):
            written.add(name)
    for pattern in changing:
        if not (named := {name for name in after if fnmatchcase(name, pattern)}):
            raise InputError(f"Your Model's changing has {pattern!r}, and its state dict has not.")
        written |= named
    roles = dict(_assign_roles(before, written))
    for name in (name for name, role in roles.items() if role in ("shared", "statistic")):
        if values[name].is_complex():
            raise unfit(name, "is complex. Keep it as real numbers, with torch.view_as_real")
        if not is_finite(values[name]) and not is_finite(after[name]):
            raise unfit(name, "is not finite, and is no constant. Freeze it, or make it finite")

    _refuse_forgetting(network)
    network.load_state_dict(values)  # the steps were rough, and may have silenced its neurons
    _evaluate(network, task)
    with name_faults(f"Without its Frozen part, {type(network).__name__}"):
        check_split(network, _draw_images(task, 2))
    _refuse_reshaped(values, network.train().state_dict())
    return roles


def _assign_roles(state: State, written: set[str]) -> Iterator[tuple[str, Role]]:
    seen = set()
    for name, tensor in state.items():
        if tensor in seen:
            yield name, "tied"
        elif tensor.requires_grad:
            yield name, "shared"
        else:
            yield name, "statistic" if name in written else "frozen"
        seen.add(tensor)


def _find_statistics(network: nn.Module) -> Iterator[str]:
    """Those of torch's normalisation layers in training, also if the trial has skipped a layer."""
    for prefix, module in network.named_modules():
        if module.training and getattr(module, "track_running_stats", False):
            yield from (name for name, _ in module.named_buffers(prefix, recurse=False))


def _train(network: nn.Module, task: Task, size: int) -> None:
    images = _draw_images(task, size)
    title = type(network).__name__
    faults = name_faults(f"A training step of {title}", images)
    with faults, torch.enable_grad(), isolate(network, size, "trial", size):
        logits = _check_logits(network(images, torch_generator("trial", size)), network, task)
        if not logits.requires_grad:
            raise InputError(
                f"No gradient leads from {title}'s output to a weight, so it cannot learn. Leave "
                "a layer unfrozen, and do not detach the output."
            )
        known = set(network.state_dict(keep_vars=True).values())
        if stray := [leaf for leaf in _find_leaves(logits) if leaf not in known]:
            raise unfit(
                f"a weight of the shape {tuple(stray[0].shape)}",
                "is not in the state dict, so it would never be trained. Keep layers in an "
                "nn.ModuleList, and not in a list, and make none in forward",
            )
        (logits * torch.randn(logits.shape, generator=torch_generator("trial"))).sum().backward()
    for name, weight in network.named_parameters():
        if weight.grad is not None:
            if weight.grad.is_sparse:
                raise unfit(name, "has sparse gradients. Give its layer sparse=False")
            # A copy that follows the weights, as a teacher does, moves only if they do.
            weight.detach().sub_(weight.grad.sgn().nan_to_num(), alpha=STEP)
    network.zero_grad()


@torch.no_grad()
def _evaluate(network: nn.Module, task: Task) -> None:
    title = type(network.eval()).__name__
    answers = []
    for size in (BATCHES[-1], BATCHES[-1], 1):
        images = _draw_images(task, size)
        with name_faults(f"{title}.forward", images), isolate(network, size, "trial"):
            answers.append(_check_logits(network(images), network, task))
    if not torch.allclose(answers[0], answers[1], rtol=1e-3, atol=1e-5, equal_nan=True):
        raise InputError(
            f"{title} gives another answer when it sees the same batch again, so it carries "
            "something from one call to the next. Clear that at the start of forward, or in a "
            "method reset() of the module that holds it."
        )


def _draw_images(task: Task, size: int) -> Tensor:
    images = torch.rand(size, *task.stored_shape, generator=torch_generator("trial images"))
    return (
        images.round().long() if task.tokens else as_batch(images, task)
    )  # any vocabulary has 0 and 1


def _check_logits(logits: Any, network: nn.Module, task: Task) -> Tensor:
    title = type(network).__name__
    mode = "training" if network.training else "evaluation"
    if isinstance(logits, Tensor) and task.output_shape is None:
        return logits
    if task.targets != "classes" and getattr(logits, "shape", ())[1:] != task.output_shape:
        wanted = " x ".join(map(str, task.output_shape or ("...",)))
        raise InputError(f"For this task, {title} should return B x {wanted} in {mode}.")
    if task.targets == "numbers":
        return logits
    if not isinstance(logits, Tensor) or logits.dim() < 2:  # a scripted network is not adapted
        raise InputError(f"{title} should return B x classes logits in {mode}.")
    if logits.shape[1] != task.classes:
        raise InputError(
            f"{title} gives {logits.shape[1]} logit(s) for a sample in {mode}, and the data has "
            f"{task.classes} classes. Give its last layer task.classes outputs, also for two."
        )
    # Spikes may add up to one by chance, but then some are zero or all are alike.
    plausible = (logits > 0).all() and len(logits.unique()) > task.classes
    if task.targets == "labels" and "Sigmoid" in type(logits.grad_fn).__name__:
        raise InputError(f"{title} ends in a sigmoid, which the loss has too. Return the logits.")
    if plausible and torch.allclose(logits.sum(1), logits.new_ones(1), atol=1e-4):
        raise InputError(
            f"{title} returns probabilities in {mode}, and the loss would take a softmax of them "
            "again. Leave out its last softmax, so that it returns logits."
        )
    return logits


def _find_leaves(output: Tensor) -> Iterator[Tensor]:
    """The parameters that the output depends on."""
    seen = set()
    waiting: list[Any] = [output.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(getattr(node, "variable", None), nn.Parameter):
                yield node.variable


def _refuse_reshaped(before: State, after: State) -> None:
    for name in sorted(before.keys() | after.keys()):
        forms = [(s[name].shape, s[name].dtype) if name in s else None for s in (before, after)]
        if forms[0] != forms[1]:
            raise unfit(
                name,
                "changes its shape or type from pass to pass. If it holds what belongs to one "
                "batch, such as potentials, register it with persistent=False",
            )


def _refuse_forgetting(network: nn.Module) -> None:
    """A method `reset` is taken for that of a neuron, and is called after every pass."""
    weights = dict(network.named_parameters())
    for weight in weights.values():
        weight.detach().add_(1)
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    with isolate(network, 2, "trial"):
        bring_to_rest(network)
    for name, weight in network.named_parameters():
        if not same_bytes(weight, before[name]):
            raise InputError(
                f"A method reset() changes {name}. It is called after each pass, to bring neurons "
                "to rest, so nothing would be learnt. Rename it, say to reset_parameters."
            )
