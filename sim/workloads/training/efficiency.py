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
    "routing_efficiency": 0.436,
    "softmax_share": 0.201,
    "flash2_efficiency": 0.462,
    "triton_efficiency": 0.701,
    "layer_launch": "3530 us",
    "experts_launch": "8280 us",
    "overlap_traffic": 2.95,
    "scale_loss": 0.00617,
}
"""Of the software more than the part, so they are fitted to the runs of all accelerators at once."""

FITTED: dict[str, dict[str, Any]] = {
    "A100": {
        "matmul_efficiency": 0.863,
        "fp8_efficiency": 0.62,
        "attention_efficiency": 0.464,
        "memory_efficiency": 0.705,
        "kernel": "5.83 us",
    },
    "B200": {
        "matmul_efficiency": 0.452,
        "fp8_efficiency": 0.617,
        "attention_efficiency": 0.435,
        "memory_efficiency": 0.847,
        "kernel": "4.15 us",
    },
    "GB200": {
        "matmul_efficiency": 0.682,
        "fp8_efficiency": 0.59,
        "attention_efficiency": 0.451,
        "memory_efficiency": 0.779,
        "kernel": "5.33 us",
    },
    "H100": {
        "matmul_efficiency": 0.641,
        "fp8_efficiency": 0.689,
        "attention_efficiency": 0.481,
        "memory_efficiency": 0.755,
        "kernel": "5.18 us",
    },
    "a2": {
        "matmul_efficiency": 0.729,
        "fp8_efficiency": 0.62,
        "attention_efficiency": 0.412,
        "memory_efficiency": 0.77,
        "kernel": "4.92 us",
        "routing_efficiency": 0.0586,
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
