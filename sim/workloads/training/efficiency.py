"""The numbers of each family of accelerators. docs/training-accuracy.md tells how they were fitted."""

from typing import Any, NamedTuple


class KernelCurve(NamedTuple):
    """A kind of kernel, timed alone: its launch, its FLOPs at a share of the peak, and its traffic."""

    launch_us: float
    efficiency: float
    traffic: float
    """How many times its operands' bytes, at the full memory bandwidth, add to the arithmetic."""


KERNEL_CURVES: dict[str, dict[str, KernelCurve]] = {
    "A100": {"matmul": KernelCurve(5.9, 0.93, 1.12), "attention": KernelCurve(22.7, 0.57, 2.09)},
    "B200": {
        "matmul": KernelCurve(2.7, 0.76, 0.49),
        "fp8": KernelCurve(16.7, 0.66, 1.08),
        "attention": KernelCurve(21.9, 0.53, 4.03),
    },
    "H100": {
        "matmul": KernelCurve(3.2, 0.86, 0.40),
        "fp8": KernelCurve(13.1, 0.73, 1.07),
        "attention": KernelCurve(18.4, 0.56, 2.63),
    },
    "a2": {"matmul": KernelCurve(6.5, 0.96, 0.60), "attention": KernelCurve(64.9, 0.46, 2.82)},
}
"""Fitted to tables of measured kernels by `fit_curve`. They give the dependence on shape."""
KERNEL_CURVES["GB200"] = KERNEL_CURVES["B200"]

USUAL_CURVES = KERNEL_CURVES["H100"]
"""For an accelerator, or a kind of kernel, that has no table."""

SUSTAINED = 0.85
"""The share of a lone kernel's rate that is assumed for a whole iteration, where power limits the clock."""

UNFITTED: dict[str, Any] = {
    "memory_efficiency": 0.8,
    "kernel": "5 us",
    "routing_efficiency": 0.5,
    "softmax_share": 0.2,
    "flash2_efficiency": 0.6,
    "triton_efficiency": 0.6,
    "layer_launch": "2000 us",
    "experts_launch": "5000 us",
    "overlap_traffic": 2.0,
    "scale_loss": 0.005,
}
"""Assumed. Every fit starts here, and stays here in whatever its runs cannot tell."""

SHARED: dict[str, Any] = {
    "routing_efficiency": 0.452,
    "softmax_share": 0.201,
    "flash2_efficiency": 0.461,
    "triton_efficiency": 0.699,
    "layer_launch": "3630 us",
    "experts_launch": "8280 us",
    "overlap_traffic": 3.06,
    "scale_loss": 0.00661,
}
"""Of the software more than the part, so they are fitted to the runs of all accelerators at once."""

FITTED: dict[str, dict[str, Any]] = {
    "A100": {
        "matmul_efficiency": 0.87,
        "fp8_efficiency": 0.62,
        "attention_efficiency": 0.464,
        "memory_efficiency": 0.702,
        "kernel": "5.57 us",
    },
    "B200": {
        "matmul_efficiency": 0.452,
        "fp8_efficiency": 0.62,
        "attention_efficiency": 0.436,
        "memory_efficiency": 0.848,
        "kernel": "4.1 us",
    },
    "GB200": {
        "matmul_efficiency": 0.676,
        "fp8_efficiency": 0.585,
        "attention_efficiency": 0.451,
        "memory_efficiency": 0.777,
        "kernel": "5.39 us",
    },
    "H100": {
        "matmul_efficiency": 0.645,
        "fp8_efficiency": 0.691,
        "attention_efficiency": 0.481,
        "memory_efficiency": 0.753,
        "kernel": "5.22 us",
    },
    "a2": {
        "matmul_efficiency": 0.739,
        "fp8_efficiency": 0.62,
        "attention_efficiency": 0.41,
        "memory_efficiency": 0.738,
        "kernel": "4.87 us",
        "routing_efficiency": 0.0629,
    },
}
"""With `SHARED`, as `omnipipe validate TABLE --refit` prints them."""


def curve_of(family: str, kind: str) -> KernelCurve:
    return KERNEL_CURVES.get(family, USUAL_CURVES).get(kind) or USUAL_CURVES[kind]


def unfitted(family: str) -> dict[str, Any]:
    """The family's keys of `gpu` before any training run is seen."""
    kinds = ("matmul", "fp8", "attention")
    return {f"{kind}_efficiency": SUSTAINED * curve_of(family, kind).efficiency for kind in kinds} | UNFITTED


def built_in(family: str) -> dict[str, Any]:
    return unfitted(family) | SHARED | FITTED.get(family, {})
