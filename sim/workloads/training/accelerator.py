"""How long an accelerator takes over a kernel: its launch, plus its arithmetic, plus its memory traffic."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import Field, model_validator

from sim.base.errors import InputError, within
from sim.base.spec import Number, Rate, Share, Size, Spec, Time
from sim.cluster.cluster import Cluster
from sim.workloads.training.sheets import SHEETS, find_sheet

UNFITTED: dict[str, Any] = {
    "matmul_efficiency": 0.8,
    "fp8_efficiency": 0.65,
    "attention_efficiency": 0.55,
    "memory_efficiency": 0.8,
    "kernel": "5 us",
}
"""Assumed. Every fit starts here, and stays here in whatever its rows cannot tell."""

FITTED: dict[str, dict[str, Any]] = {
    "A100": {"matmul_efficiency": 0.864, "memory_efficiency": 0.736, "kernel": "11.8 us"},
    "H100": {
        "matmul_efficiency": 0.569,
        "fp8_efficiency": 0.71,
        "attention_efficiency": 0.59,
        "memory_efficiency": 0.894,
        "kernel": "3 us",
    },
    "B200": {
        "matmul_efficiency": 0.471,
        "attention_efficiency": 0.514,
        "memory_efficiency": 0.801,
        "kernel": "8 us",
    },
}
"""As `omnipipe validate TABLE --refit` prints them; see docs/training-accuracy.md."""

DEFAULT_GPU = "A100-80GB"


class Accelerator(Spec):
    """A named accelerator with any of its figures replaced."""

    base: str
    tflops: Number = Field(ge=1e-3)
    fp8_tflops: Number | None = Field(None, ge=1e-3)
    memory_bytes: Size = Field(alias="memory")
    memory_bytes_per_s: Rate = Field(alias="memory_bandwidth")
    matmul_efficiency: Share = Field(ge=1e-3, le=1)
    fp8_efficiency: Share = Field(ge=1e-3, le=1)
    attention_efficiency: Share = Field(ge=1e-3, le=1)
    memory_efficiency: Share = Field(ge=1e-3, le=1)
    kernel_us: Time = Field(alias="kernel")

    @model_validator(mode="before")
    @classmethod
    def _start_from_base(cls, data: Any) -> Any:
        if isinstance(data, str | int):
            return _figures(str(data))
        if not isinstance(data, Mapping):
            return data
        with within("base"):
            if data.get("base") is None:
                raise InputError("this key is required; name the accelerator most like yours, such as H100")
            figures = _figures(str(data["base"]))
        return {**figures, **data, "base": figures["base"]}

    @property
    def family(self) -> str:
        """The accelerator whose fitted numbers it takes."""
        return SHEETS[self.base].like or self.base

    def peak_tflops(self, precision: str) -> float:
        return self.fp8_tflops if precision == "fp8" and self.fp8_tflops else self.tflops

    def memory_us(self, size_bytes: float, kernels: float = 1) -> float:
        """The time in µs of kernels that only stream through memory."""
        bytes_per_us = self.memory_bytes_per_s * self.memory_efficiency / 1e6
        return kernels * self.kernel_us + size_bytes / bytes_per_us

    def matmul_us(self, flops: float, size_bytes: float, kernels: float = 1, fp8: bool = False) -> float:
        """A matrix product's time in µs. A small or thin one has few FLOPs per byte, and is slower."""
        rate = self.peak_tflops("fp8") * self.fp8_efficiency if fp8 else self.tflops * self.matmul_efficiency
        return flops / (rate * 1e6) + self.memory_us(size_bytes, kernels)

    def attention_us(self, flops: float, size_bytes: float) -> float:
        """The time in µs of one kernel of flash attention."""
        return flops / (self.tflops * self.attention_efficiency * 1e6) + self.memory_us(size_bytes)


def _figures(name: str) -> dict[str, Any]:
    base, sheet = find_sheet(name)
    return {
        "base": base,
        "tflops": sheet.tflops,
        "fp8_tflops": sheet.fp8_tflops,
        "memory": f"{sheet.memory_gib} GiB",
        "memory_bandwidth": f"{sheet.memory_gb_per_s} GB/s",
        **UNFITTED,
        **FITTED.get(sheet.like or "", {}),
    }


def accelerator_of(cluster: Cluster) -> Accelerator:
    """The accelerator that the cluster names; else an Ascend device's own; else `DEFAULT_GPU`."""
    device = cluster.device
    with within("cluster.gpu" if cluster.gpu else "cluster.device"):
        return _named(cluster.gpu or device.soc or (device.base if device.base in SHEETS else DEFAULT_GPU))


@cache
def _named(name: str) -> Accelerator:
    return Accelerator.parse(name)
