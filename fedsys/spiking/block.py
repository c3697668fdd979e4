"""Batch normalisation, followed by leaky integrate-and-fire (LIF) neurons.

No GPU path is taken on trust. ROCm answers to `cuda` too, and Triton, which SpikingJelly also
uses, needs a C compiler at run time. So each path is tried once, and the first that works serves.
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import RLock
from types import ModuleType
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.spiking.kernels.firing import (
    Firing,
    NormaliseAndFire,
    Pool,
    Table,
    apply_pool,
    build_tables,
    pad_lanes,
)
from fedsys.spiking.neuron import Neuron, fire, fire_in_torch
from fedsys.system.hardware import find_mismatch
from fedsys.system.terminal import log

EPS = 1e-4
MOMENTUM = 0.1
# Imported on first use: numba is slow to import, and Triton may be absent.
KERNELS = {"fused": "fedsys.spiking.kernels.fused", "triton": "fedsys.spiking.kernels.triton_fused"}
Norm = Literal["bntt", "tdbn"]
Reset = Literal["soft", "hard"]
Path = Literal["fused", "triton", "spikingjelly", "torch"]
TITLES: dict[Path, str] = {
    "fused": "our fused CPU kernels",
    "triton": "our Triton kernels",
    "spikingjelly": "SpikingJelly's neurons",
    "torch": "neurons in plain torch",
}
TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 2e-2}
_choosing = RLock()
_SUM = "sum_of_spikes"


class NormLIF(nn.Module):
    """u_t = λ·v_(t-1) + γ·(x_t - μ)/√(σ² + ε) + β, then fire and reset.   (Eq. 10)

    With `norm="bntt"` each step has its own μ, σ and γ, and there is no β. With "tdbn" all steps
    share them, and γ starts at the threshold. A soft `reset` subtracts the threshold, and a hard
    one empties the neuron.

    Time is folded into the batch, step by step: input and output are (T·B) x C or
    (T·B) x C x H x W. Each call starts from rest, so there is no state to reset.

    `fused` chooses our kernels on the CPU, and `triton` on CUDA. Else SpikingJelly serves, or
    plain torch where that is not installed or does not work on the GPU.

    For example:

        >>> block = NormLIF(channels=16, steps=4, reset="hard")
        >>> block(torch.randn(4 * 2, 16, 8, 8), pool="max").shape  # 4 steps of 2 samples
        torch.Size([8, 16, 4, 4])
    """

    running_mean: Tensor
    running_var: Tensor
    path: Path | None = None
    """Set it to choose the code that computes this block, with no check."""

    def __init__(
        self,
        channels: int,
        steps: int,
        neuron: Neuron | None = None,
        fused: bool = True,
        triton: bool = True,
        *,
        norm: Norm = "tdbn",
        reset: Reset = "soft",
    ) -> None:
        super().__init__()
        if norm not in ("bntt", "tdbn") or reset not in ("soft", "hard"):
            raise ValueError(f"Expected bntt or tdbn, and soft or hard; got {norm!r} and {reset!r}")
        self.channels = channels
        self.steps = steps
        self.neuron = neuron or Neuron()
        self.fused = fused
        self.triton = triton
        self.shared = norm == "tdbn"
        self.hard_reset = reset == "hard"
        shape = (channels,) if self.shared else (steps, channels)
        start = self.neuron.threshold if self.shared else 1
        self.weight = nn.Parameter(torch.full(shape, float(start)))
        self.bias = nn.Parameter(torch.zeros(shape)) if self.shared else None
        self.register_buffer("running_mean", torch.zeros(shape))
        self.register_buffer("running_var", torch.ones(shape))

    def forward(
        self,
        x: Tensor,
        pool: Pool | bool = None,
        *,
        shortcut: Tensor | None = None,
        constant: bool = False,
    ) -> Tensor:
        """The spikes, or with `pool` the "avg" or "max" of each 2 x 2 of them.

        A `shortcut` is a current that is added after the normalisation, as in a residual block.
        A `constant` x has B rows, which come at every step.
        """
        input_steps = 1 if constant else self.steps
        if x.dim() not in (2, 4) or x.shape[0] % input_steps or x.shape[1] != self.channels:
            raise ValueError(
                f"Expected ({input_steps}·B) x {self.channels} [x H x W], got {tuple(x.shape)}"
            )
        whole = (x.shape[0] // input_steps * self.steps, *x.shape[1:])
        if shortcut is not None and shortcut.shape != whole:
            raise ValueError(f"Expected a shortcut of {whole}, got {tuple(shortcut.shape)}")
        pool = "avg" if pool is True else pool or None
        if x.is_meta:  # only the shape is asked for
            return apply_pool(x.new_empty(whole), pool)
        # One value for each statistic has no variance: use the running ones for it.
        statistics = self.channels * (1 if self.shared else input_steps)
        from_batch = self.training and x.numel() > statistics
        firing = Firing(self.neuron, self.hard_reset, self.steps, input_steps, pool, from_batch)
        path = self.choose_path(x)
        if path in KERNELS:
            return self._fused(import_module(KERNELS[path]), x, shortcut, firing)
        currents = self._normalise(_repeat_steps(x, firing), firing.from_batch)
        if shortcut is not None:
            currents = currents + shortcut.reshape(currents.shape)
        neurons = fire_in_torch if path == "torch" else fire
        spikes = neurons(currents, self.neuron, self.hard_reset)
        return apply_pool(spikes.flatten(0, 1).to(x.dtype), firing.pool)

    def choose_path(self, x: Tensor) -> Path:
        if self.path:
            return self.path
        fits_kernels = x.dtype in (torch.float32, torch.bfloat16)
        fits_kernels &= self.weight.dtype == torch.float32
        if x.is_cuda:
            dtype = x.dtype if fits_kernels else torch.float32
            return choose_gpu_path(x.device, self.triton and fits_kernels, dtype)
        if self.fused and fits_kernels and x.is_cpu:
            return "fused"
        return "spikingjelly" if find_spec("spikingjelly") else "torch"  # which devices lack

    def _fused(
        self, kernels: ModuleType, x: Tensor, shortcut: Tensor | None, firing: Firing
    ) -> Tensor:
        if x.dim() == 2:
            shortcut = None if shortcut is None else shortcut[..., None, None]
            return self._fused(kernels, x[..., None, None], shortcut, firing).flatten(1)
        if firing.pool and (x.shape[2] % 2 or x.shape[3] % 2):
            unpooled = self._fused(kernels, x, shortcut, firing._replace(pool=None))
            return apply_pool(unpooled, firing.pool)
        if not kernels.SPREADS:
            x = _repeat_steps(x, firing)
            firing = firing._replace(input_steps=self.steps)

        x = pad_lanes(x, kernels.LANES)
        if shortcut is not None:
            shortcut = pad_lanes(shortcut.to(x.dtype), kernels.LANES)
        weight, bias = (_pad_table(own, x.shape[1]) for own in (self._cut(self.weight), self.bias))
        spikes: Tensor
        with np.errstate(all="ignore"):  # as silent as torch, if training diverges
            if firing.from_batch:
                statistics = self._measure_batch(kernels, x, firing)
            else:
                statistics = self._recall_statistics(kernels, x.shape[1])
            spikes, total = NormaliseAndFire.apply(
                x, shortcut, weight, bias, statistics, firing, kernels, torch.is_grad_enabled()
            )
        if spikes.shape[1] > self.channels:
            return spikes[:, : self.channels]
        vars(spikes)[_SUM] = total
        return spikes

    def _cut(self, table: Tensor) -> Tensor:
        """Its rows for the steps that are run, which may be fewer than it was built for."""
        if self.shared or len(table) == self.steps:
            return table
        if len(table) < self.steps:
            raise ValueError(f"BNTT has statistics for {len(table)} steps, not for {self.steps}")
        return table[: self.steps]

    def _measure_batch(self, kernels: ModuleType, x: Tensor, firing: Firing) -> tuple[Table, Table]:
        """The mean and standard deviation of x's channels. They also move the running ones."""
        mean, variance = kernels.moments(x, 1 if self.shared else firing.input_steps)
        count = x.numel() // x.shape[1] // firing.input_steps * (self.steps if self.shared else 1)
        unbiased = variance * (count / (count - 1))
        for own, measured in ((self.running_mean, mean), (self.running_var, unbiased)):
            running = kernels.to_table(own[None] if self.shared else self._cut(own))
            running += MOMENTUM * (measured[:, : self.channels] - running)
            torch.autograd.graph.increment_version(own)  # torch does not see what NumPy writes
        return mean, (variance + EPS) ** 0.5

    def _recall_statistics(self, kernels: ModuleType, channels: int) -> tuple[Table, Table]:
        running = map(self._cut, (self.running_mean, self.running_var))
        mean, variance = (kernels.to_table(_pad_table(own, channels)) for own in running)
        return mean, (variance + EPS) ** 0.5

    @np.errstate(all="ignore")
    def tabulate(self) -> Table:
        """The tables of the CPU's kernels in evaluation."""
        kernels = import_module(KERNELS["fused"])
        statistics = self._recall_statistics(kernels, self.channels)
        return build_tables(kernels, self._cut(self.weight), self.bias, *statistics, self.steps)

    def _normalise(self, x: Tensor, from_batch: bool) -> Tensor:
        """The currents, T x B x C [x H x W], by torch's own normalisation."""
        if len(x) == self.steps:  # torch's gradient is wrong for one channels-last image
            x = x.contiguous()
        # Membranes are kept at the weights' precision, also where the convolutions run in bf16.
        x = x.to(self.weight.dtype)
        tables = self._cut(self.running_mean), self._cut(self.running_var), self._cut(self.weight)
        if self.shared:
            currents = F.batch_norm(x, *tables, self.bias, from_batch, MOMENTUM, EPS)
            return currents.unflatten(0, (self.steps, -1))
        steps = zip(x.unflatten(0, (self.steps, -1)), *tables, strict=True)
        return torch.stack([F.batch_norm(*step, None, from_batch, MOMENTUM, EPS) for step in steps])

    def extra_repr(self) -> str:
        norm = "tdbn" if self.shared else "bntt"
        reset = "hard" if self.hard_reset else "soft"
        return f"{self.channels}, steps={self.steps}, {norm}, {reset} reset, {self.neuron}"


class BNTTLIF(NormLIF):
    """NormLIF as the first two papers have it: normalisation through time, and a soft reset.

    For example:

        >>> block = BNTTLIF(channels=16, steps=4)
        >>> block(torch.randn(4 * 2, 16, 8, 8)).detach().unique()  # 4 steps of 2 samples
        tensor([0., 1.])
    """

    def __init__(
        self,
        channels: int,
        steps: int,
        neuron: Neuron | None = None,
        fused: bool = True,
        triton: bool = True,
    ) -> None:
        super().__init__(channels, steps, neuron, fused, triton, norm="bntt")


def sum_spikes(spikes: Tensor) -> Tensor:
    """The sum of a NormLIF's output, as it was given. The CPU's kernels have taken it already,
    which saves a pass over the spikes, and another over their gradient.
    """
    total: Tensor | None = vars(spikes).get(_SUM)
    return spikes.sum(dtype=torch.float32) if total is None else total


def _pad_table(table: Tensor | None, channels: int) -> Tensor | None:
    if table is None or table.shape[-1] == channels:
        return table
    return F.pad(table, (0, channels - table.shape[-1]))


def _repeat_steps(x: Tensor, firing: Firing) -> Tensor:
    return x if firing.input_steps == firing.steps else torch.cat([x] * firing.steps)


def choose_gpu_path(device: torch.device, triton: bool, dtype: torch.dtype) -> Path:
    with _choosing:
        return _choose_sound_path(device, triton, dtype)


@cache
def _choose_sound_path(device: torch.device, triton: bool, dtype: torch.dtype) -> Path:
    candidates: list[Path] = ["triton"] if triton else []
    if find_spec("spikingjelly"):
        candidates.append("spikingjelly")
    faults = {}
    chosen: Path = "torch"
    for path in candidates:
        fault = find_fault(path, device, dtype)
        if not fault:
            chosen = path
            break
        faults[path] = fault
    if faults:
        causes = "; ".join(f"{TITLES[path]} {fault}" for path, fault in faults.items())
        log.warning("Warning: on this GPU %s. Using %s, which are slower.", causes, TITLES[chosen])
    return chosen


def find_fault(path: Path, device: torch.device, dtype: torch.dtype = torch.float32) -> str | None:
    """What is wrong with a path on a small batch, beside plain torch on the CPU, if anything."""
    expected = _run_trial("torch", torch.device("cpu"), dtype)
    try:
        found = _run_trial(path, device, dtype)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # compilers and drivers each fail in their own way
        return f"do not run ({type(error).__name__}: {' '.join(str(error).split()):.200})"
    return find_mismatch(found, expected, TOLERANCE[dtype])


def _run_trial(path: Path, device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
    """A training pass through two blocks that have every option between them."""
    generator = torch.Generator().manual_seed(0)
    x = 2 * torch.randn(12, 40, 4, 4, generator=generator)
    slopes = torch.randn(12, 40, 2, 2, generator=generator)
    # The caller may be in the middle of anything.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        first = NormLIF(40, steps=3, norm="bntt").to(device)
        second = NormLIF(40, steps=3, norm="tdbn", reset="hard").to(device)
        first.path = second.path = path
        x = x.to(device, dtype, copy=True).requires_grad_()
        spikes = first(x, "avg") + second(x[:4], "max", shortcut=x / 2, constant=True)
        weights = [*first.parameters(), *second.parameters()]
        of_x, *of_weights = torch.autograd.grad(spikes, [x, *weights], slopes.to(spikes))
    return {
        "spikes": spikes.detach().cpu(),
        "input gradients": of_x.cpu(),
        "weight gradients": torch.cat([gradient.flatten() for gradient in of_weights]).cpu(),
        "statistics": torch.cat([first.running_var.flatten(), second.running_var]).cpu(),
    }
