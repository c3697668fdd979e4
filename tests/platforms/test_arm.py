"""The CPU kernels compile for 64-bit Arm. docs/platforms.md says how to emulate one."""

import re

import numpy as np
import torch
from llvmlite import binding

from fedsys.spiking import BNTTLIF
from fedsys.spiking.kernels import few_channels, spike_lists, winograd
from fedsys.spiking.kernels import lif as kernels
from fedsys.spiking.network import SpikeConv2d

TRIPLE = "aarch64-unknown-linux-gnu"


def portable(compiled):
    """The kernel's LLVM code. numba's reference counting is already lowered, and becomes a call."""
    text = str(compiled.library._get_module_for_linking())
    text = text.replace("llvm.x86.atomic", "reference_count").replace(" immarg", "")
    assert "llvm.x86" not in text
    return binding.parse_assembly(text)


def test_every_kernel_compiles_to_neon():
    currents = SpikeConv2d(32, 32)(SpikeConv2d(3, 32)(torch.rand(4, 3, 4, 4)))
    for dtype in (torch.float32, torch.bfloat16):
        BNTTLIF(32, steps=2)(currents.to(dtype), pool=True).sum().backward(retain_graph=True)
    for channels in (3, 32):
        SpikeConv2d(channels, 32)(torch.zeros(1, channels, 2, 2)).sum().backward()

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    raspberry_pi = binding.Target.from_triple(TRIPLE).create_target_machine("cortex-a72")
    neurons = [kernels.forward, kernels.backward, kernels.moments, kernels.subtract_line]
    lists = [spike_lists.convolve, spike_lists.convolve_signs, spike_lists.add_gradient]
    lists += [spike_lists.pack, spike_lists.unpack]
    spike_lists.unpack(np.zeros(1, np.uint16), np.empty(16, np.float32))
    for kernel in [*neurons, *lists, few_channels.sweep, winograd.convolve]:  # and all inside them
        assert kernel.overloads, f"{kernel} was not exercised"
        for compiled in kernel.overloads.values():
            code = portable(compiled)
            code.triple, code.data_layout = TRIPLE, str(raspberry_pi.target_data)
            assert re.search(
                r"(fmla|fmul|fadd|f?cmeq|cmlt)\s+v\d+\.4s", raspberry_pi.emit_assembly(code)
            )
