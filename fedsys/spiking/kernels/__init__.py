"""The compiled code behind the fused layers: numba's for the CPU, and Triton's for CUDA."""
