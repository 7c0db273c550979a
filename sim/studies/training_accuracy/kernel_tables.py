"""Fits the curves of `KERNEL_CURVES` to tables of kernels that were timed alone."""

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from sim.base.types import Floats
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.efficiency import KernelCurve
from sim.workloads.training.job import ELEMENT_BYTES

_SMALL_ERROR = 0.05


def ideal_us(kernels: pd.DataFrame) -> tuple[Floats, Floats]:
    """Each kernel's arithmetic at the peak rate, and its operands at the full memory bandwidth, in µs.

    The rows have one `gpu` and `dtype`. A product has `m`, `n` and `k`. The forward pass of causal attention
    has `batch`, `seq_len`, `heads`, `kv_heads` and `head_dim`.
    """
    gpu, dtype = Accelerator.parse(kernels["gpu"].iloc[0]), kernels["dtype"].iloc[0]
    if "m" in kernels:
        m, n, k = kernels[["m", "n", "k"]].to_numpy(float).T
        flops = 2 * m * n * k
        size_bytes = m * (n + k) * ELEMENT_BYTES + n * k * (1 if dtype == "fp8" else ELEMENT_BYTES)
    else:
        columns = ["batch", "seq_len", "heads", "kv_heads", "head_dim"]
        batch, seq_len, heads, kv_heads, head_size = kernels[columns].to_numpy(float).T
        flops = 2 * batch * seq_len**2 * heads * head_size
        size_bytes = 2 * batch * seq_len * (heads + kv_heads) * head_size * ELEMENT_BYTES
    return flops / gpu.peak_tflops(dtype) / 1e6, size_bytes * gpu.traffic_us(1)


def curve_errors(curve: KernelCurve, kernels: pd.DataFrame) -> Floats:
    """The curve's time over each kernel's `time_us`, less 1."""
    arithmetic_us, traffic_us = ideal_us(kernels)
    times_us = curve.launch_us + arithmetic_us / curve.efficiency + curve.traffic * traffic_us
    errors: Floats = times_us / kernels["time_us"].to_numpy(float) - 1
    return errors


def fit_curve(kernels: pd.DataFrame) -> KernelCurve:
    def residuals(numbers: Floats) -> Floats:
        return np.log1p(curve_errors(KernelCurve(*numbers.tolist()), kernels))

    start = np.array(KernelCurve(5, 0.7, 1))
    found = least_squares(residuals, start, bounds=(1e-3, np.inf), loss="soft_l1", f_scale=_SMALL_ERROR)
    return KernelCurve(*found.x.tolist())
