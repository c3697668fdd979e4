"""Batch normalisation through time, followed by LIF neurons."""

from importlib import import_module
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fedsys.spiking.neuron import Neuron, fire, fire_in_torch
from fedsys.spiking.paths import Path, gpu_path

EPS = 1e-4
MOMENTUM = 0.1
# Imported on first use: numba is slow to import, and Triton may be absent.
KERNELS = {"fused": "fedsys.spiking.fused", "triton": "fedsys.spiking.triton_fused"}


class BNTTLIF(nn.Module):
    """u_t = λ·v_(t-1) + γ_t·(x_t - μ_t)/√(σ_t² + ε), then fire and reset.   (Eq. 10)

    Time is folded into the batch, step by step: input and output are (T·B) x C or
    (T·B) x C x H x W. Each call starts from rest, so there is no state to reset.

    `fused` chooses our kernels on the CPU, and `triton` on CUDA. Else SpikingJelly serves, or
    plain torch on a GPU where that does not work.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        channels: int,
        steps: int,
        neuron: Neuron | None = None,
        fused: bool = True,
        triton: bool = False,
    ) -> None:
        super().__init__()
        self.neuron, self.fused, self.triton = neuron or Neuron(), fused, triton
        self.weight = nn.Parameter(torch.ones(steps, channels))
        self.register_buffer("running_mean", torch.zeros(steps, channels))
        self.register_buffer("running_var", torch.ones(steps, channels))

    @property
    def steps(self) -> int:
        return len(self.weight)

    def forward(self, x: Tensor, pool: bool = False) -> Tensor:
        """The spikes, or with `pool` their 2 x 2 averages."""
        if x.dim() not in (2, 4) or len(x) % self.steps or x.shape[1] != self.weight.shape[1]:
            steps, channels = self.weight.shape
            raise ValueError(f"Expected ({steps}·B) x {channels} [x H x W], got {tuple(x.shape)}")
        if x.is_meta:  # only the shape is asked for
            return x[..., 1::2, 1::2] if pool else x
        return self.by_path(self._path(x), x, pool)

    def by_path(self, path: Path, x: Tensor, pool: bool) -> Tensor:
        # One value per step and channel has no variance: use the running statistics for it.
        from_batch = self.training and x.numel() > self.weight.numel()
        if path in KERNELS:
            return self._fused(import_module(KERNELS[path]), x, from_batch, pool)
        currents = self._normalised(x, from_batch)
        spikes = (fire_in_torch if path == "torch" else fire)(currents, self.neuron)
        spikes = spikes.flatten(0, 1).to(x.dtype)
        return F.avg_pool2d(spikes, 2) if pool else spikes

    def _path(self, x: Tensor) -> Path:
        fits_kernels = x.dtype in (torch.float32, torch.bfloat16)
        fits_kernels &= self.weight.dtype == torch.float32
        if x.is_cuda:
            dtype = x.dtype if fits_kernels else torch.float32
            return gpu_path(x.device, self.triton and fits_kernels, dtype)
        return "fused" if self.fused and fits_kernels and x.is_cpu else "spikingjelly"

    def _fused(self, kernels: ModuleType, x: Tensor, from_batch: bool, pool: bool) -> Tensor:
        if x.dim() == 2:
            return self._fused(kernels, x[..., None, None], from_batch, pool).flatten(1)
        if pool and (x.shape[2] % 2 or x.shape[3] % 2 or not kernels.POOLS):
            return F.avg_pool2d(self._fused(kernels, x, from_batch, pool=False), 2)
        x = x.contiguous(memory_format=torch.channels_last)
        mean, var = self.running_mean.clone(), self.running_var
        if from_batch:
            mean, var = kernels.moments(x, self.steps)
            count = x.numel() // self.weight.numel()
            self.running_mean.lerp_(mean, MOMENTUM)
            self.running_var.lerp_(var * (count / (count - 1)), MOMENTUM)
        return kernels.normalise_and_fire(
            x, self.weight, mean, (var + EPS).rsqrt(), self.neuron, from_batch, pool
        )

    def _normalised(self, x: Tensor, from_batch: bool) -> Tensor:
        if len(x) == self.steps:  # torch's gradient is wrong for one channels-last image
            x = x.contiguous()
        # Membranes are kept at the weights' precision, also where the convolutions run in bf16.
        steps = x.to(self.weight.dtype).unflatten(0, (self.steps, -1))
        currents = [
            F.batch_norm(x_t, mean, var, scale, None, from_batch, MOMENTUM, EPS)
            for x_t, mean, var, scale in zip(
                steps, self.running_mean, self.running_var, self.weight, strict=True
            )
        ]
        return torch.stack(currents)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[1]}, steps={self.steps}, {self.neuron}"
