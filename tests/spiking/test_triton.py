"""The Triton kernels: on a GPU where there is one, and else in Triton's interpreter."""

import subprocess
import sys

import pytest
import torch
from hypothesis import example, given, settings
from reference import Case, cases, check_against_reference

from fedsys.spiking import Neuron, NormLIF

pytest.importorskip("triton")

COMPILE = """
from itertools import product

import triton
from triton.backends.compiler import GPUTarget
from fedsys.spiking.kernels import triton_kernels as kernels

sizes = {"T": 25, "C": 96, "ROWS": 32, "LANES": 64, "HARD": True}
poolings = [{"POOL": None, "W": None}, {"POOL": "avg", "W": 8}, {"POOL": "max", "W": 8}]
types = dict.fromkeys(["x", "shortcut", "spikes", "potentials"], "*bf16")
types |= dict.fromkeys(["grad_spikes", "grad_x", "grad_shortcut"], "*bf16")
types |= dict.fromkeys(["leak", "threshold", "alpha"], "fp32") | {"pixels": "i32"}
types |= dict.fromkeys([*sizes, "POOL", "W"], "constexpr")
variants = [(kernels.moments, {}), (kernels.through_statistics, {})]
for kernel, pooling in [*variants, *product([kernels.forward, kernels.backward], poolings)]:
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    constants = {name: sizes[name] for name in signature if name in sizes} | pooling
    source = triton.compiler.ASTSource(kernel, signature, constants)
    print(len(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["cubin"]) > 0)
"""
SEVERAL_TILES = Case(2, 3, 70, (4, 6), "avg", Neuron(), 1)
MODERN = Case(3, 3, 5, (2, 2), "max", Neuron(), 1, "tdbn", "hard", shortcut=True, constant=True)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU runs the kernels themselves")
@pytest.mark.parametrize("training", [True, False])
def test_the_interpreted_kernels_match_spikingjelly(monkeypatch, training):
    monkeypatch.setattr(NormLIF, "path", "triton")

    @settings(max_examples=8)
    @given(cases())
    @example(SEVERAL_TILES)
    @example(MODERN)
    def matches(case):
        check_against_reference(case, training)

    matches()


@pytest.mark.slow
def test_the_kernels_compile_for_an_h100(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    compiled = subprocess.run([sys.executable, "-c", COMPILE], capture_output=True, text=True)
    assert compiled.stdout.split() == ["True"] * 8, compiled.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("training", [True, False])
@settings(max_examples=6)  # each shape is compiled anew
@given(case=cases())
@example(case=SEVERAL_TILES)
@example(case=MODERN)
def test_the_kernels_match_spikingjelly(case, training, dtype):
    check_against_reference(case, training, "cuda", dtype, triton=True)
