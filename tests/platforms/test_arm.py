"""The CPU kernels compile for 64-bit Arm. docs/platforms.md says how to emulate one."""

import re

import torch
from llvmlite import binding
from numba.core.dispatcher import Dispatcher

from fedsys.spiking import BNTTLIF, events, kernels, winograd
from fedsys.spiking.synapses import SpikeConv2d

TRIPLE = "aarch64-unknown-linux-gnu"


def portable(compiled):
    """The kernel's LLVM code. numba's reference counting is already lowered, and becomes a call."""
    text = str(compiled.library._get_module_for_linking())
    text = text.replace("llvm.x86.atomic", "reference_count").replace(" immarg", "")
    assert "llvm.x86" not in text
    return binding.parse_assembly(text)


def test_every_kernel_compiles_to_neon():
    x = (torch.rand(4, 32, 4, 4) < 0.3).float().requires_grad_()
    currents = SpikeConv2d(32, 32)(x)
    for dtype in (torch.float32, torch.bfloat16):
        BNTTLIF(32, steps=2)(currents.to(dtype), pool=True).sum().backward(retain_graph=True)

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    raspberry_pi = binding.Target.from_triple(TRIPLE).create_target_machine("cortex-a72")
    vectorised = set()
    for module in (kernels, events, winograd):
        for name, kernel in vars(module).items():
            if isinstance(kernel, Dispatcher) and name[0] != "_":  # the rest are inside these
                assert kernel.overloads, f"{name} was not exercised"
                for compiled in kernel.overloads.values():
                    code = portable(compiled)
                    code.triple, code.data_layout = TRIPLE, str(raspberry_pi.target_data)
                    if re.search(r"f(mla|mul|add)\s+v\d+\.4s", raspberry_pi.emit_assembly(code)):
                        vectorised.add(f"{module.__name__.rpartition('.')[2]}.{name}")
    assert vectorised >= {
        *("kernels.forward", "kernels.backward", "kernels.moments", "kernels.subtract_line"),
        *("events.convolve", "events.weight_gradient", "winograd.convolve"),
    }
