"""A stand-in for a GPU, so that CI can see a tensor that is on the wrong device.

Its tensors are the CPU's, with a mark on their storage. They say that they are on `cuda`, and an
operation that CUDA would refuse for mixing devices raises here too. It has no streams or graphs.
"""

import sys
import threading
from collections import Counter
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fedsys.spiking import block

GPU = torch.device("cuda", 0)
RealGenerator = torch.Generator
downloads = Counter()
"""How many floats were copied to the CPU, by the number in one copy."""
waits = Counter()
"""How often the CPU would have waited for the GPU, by the function that made it."""
LOOKS = {"item", "tolist", "equal", "nonzero", "__bool__", "__float__", "__int__", "__index__"}

# These take tensors from any device, or look at nothing but shapes.
TOLERANT = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}


def storage_of(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def note_wait():
    frame = sys._getframe()
    while frame.f_globals["__name__"].startswith(("stand_in", "torch.")):
        frame = frame.f_back
    waits[frame.f_code.co_qualname] += 1


def is_marked(tensor):
    with torch._C.DisableTorchFunction():
        return not tensor.is_meta and getattr(storage_of(tensor), "on_stand_in", False)


def marked(result):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in(result):
            storage_of(tensor).on_stand_in = True
    return result


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def names_gpu(device):
    return str(device).startswith("cuda")


class Generator(RealGenerator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.place = GPU if names_gpu(device) else torch.device("cpu")
        return generator

    @property
    def device(self):
        return self.place


class StandIn(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("__set__", "_parse_to", "device"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self.transfer(name, *args, **kwargs)

        operands = tensors_in((args, kwargs))
        on_gpu = any(map(is_marked, operands))
        if on_gpu and name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("can't convert a cuda tensor to numpy")
            return self.transfer("cpu", args[0].detach()).numpy()
        if (on_gpu and name in LOOKS) or (name == "tensor" and names_gpu(kwargs.get("device"))):
            note_wait()
        if on_gpu:
            self.refuse_mixed(name, args, operands)
        if name in TOLERANT:
            return func(*args, **kwargs)

        if kwargs.get("device") is not None:
            on_gpu = names_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if on_gpu else kwargs["device"]
        generator = kwargs.get("generator")
        if generator is not None and names_gpu(generator.device) != on_gpu:
            raise RuntimeError(f"{name} was given a generator of another device")
        result = func(*args, **kwargs)
        if on_gpu and name == "as_tensor" and not is_marked(result):
            result = result.clone()
        return marked(result) if on_gpu else result

    @staticmethod
    def attribute(getter, tensor):
        name = getter.__self__.__name__
        if not is_marked(tensor):
            return getter(tensor)
        answers = {"device": GPU, "is_cuda": True, "is_cpu": False}
        return answers[name] if name in answers else marked(getter(tensor))

    @staticmethod
    def transfer(name, tensor, *targets, device=None, dtype=None, copy=False, **options):
        was_there = is_marked(tensor)
        there = {"cpu": False, "cuda": True}.get(name, was_there)
        for target in (*targets, device):
            if isinstance(target, Tensor):
                there, dtype = is_marked(target), target.dtype
            elif isinstance(target, torch.dtype):
                dtype = target
            elif isinstance(target, str | torch.device):
                there = names_gpu(target)
        if there != was_there and not options.get("non_blocking"):
            note_wait()
        if was_there and not there and tensor.is_floating_point():
            downloads[tensor.numel()] += 1
        result = tensor.to(dtype or tensor.dtype, copy=copy or there != was_there, **options)
        return marked(result) if there else result

    @staticmethod
    def refuse_mixed(name, args, operands):
        strays = [tensor for tensor in operands if not is_marked(tensor)]
        if name in TOLERANT:
            strays = []
        elif name in ("__getitem__", "__setitem__") and is_marked(args[0]):
            # Indices may be on the CPU. So may a value that is copied into a slice.
            strays = [t for t in tensors_in(args[2:]) if t.dim() and tensors_in(args[1])]
            strays = [tensor for tensor in strays if not is_marked(tensor)]
        elif name not in ("cat", "stack") and not (
            name.endswith("_") and name[0] != "_" and strays and strays[0] is args[0]
        ):
            strays = [tensor for tensor in strays if tensor.dim()]  # a number goes with any device
        if strays:
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")


@contextmanager
def installed(monkeypatch, triton=False):
    """In this thread, and in every thread that starts while it lasts.

    Triton's interpreter is slow, so the neurons pass our kernels over unless `triton` is set.
    """
    # SpikingJelly's neurons are one operator, which would ask the real CUDA for a kernel.
    from spikingjelly.activation_based import functional

    lif = functional.lif_multi_step

    def lif_on_the_cpu(currents, *args, **kwargs):
        with torch._C.DisableTorchFunction():
            result = lif(currents, *args, **kwargs)
        return marked(result) if is_marked(currents) else result

    run = threading.Thread.run

    def run_on_the_stand_in(thread):
        with StandIn():
            run(thread)

    if not triton:
        choose = block.choose_gpu_path
        monkeypatch.setattr(block, "choose_gpu_path", lambda at, _, dtype: choose(at, False, dtype))
    monkeypatch.setattr(functional, "lif_multi_step", lif_on_the_cpu)
    monkeypatch.setattr(threading.Thread, "run", run_on_the_stand_in)
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    downloads.clear()
    with StandIn():
        yield GPU
