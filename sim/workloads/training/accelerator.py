"""How long an accelerator takes over a kernel: its launch, plus its arithmetic, plus its memory traffic."""

from collections.abc import Mapping
from functools import cache
from math import log2
from typing import Any, Self

from pydantic import Field, model_validator

from sim.base.errors import InputError, within
from sim.base.spec import Number, Rate, Share, Size, Spec, Time
from sim.cluster.cluster import Cluster
from sim.workloads.training.efficiency import built_in, curve_of
from sim.workloads.training.sheets import RATED_WATTS, SHEETS, find_sheet

ATTENTION_KERNELS = ("native", "flash2", "triton")

_POWER_EXPONENT = 0.5
"""Assumed. Power grows with about the square of the clock, since the voltage rises with it."""
_FREE_RANKS = 8
_MEASURED_HEAD_SIZE = 128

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
    routing_efficiency: Share = Field(ge=1e-3, le=1)
    """Of the kernels that sort tokens by expert, as a share of those that stream through memory."""
    softmax_share: Share = Field(ge=0, le=1)
    """The part of attention's time, with heads of 128, that does not shrink with a smaller head."""
    flash2_efficiency: Share = Field(ge=1e-3, le=1)
    """Of FlashAttention-2 on a newer part, as a share of the part's own attention kernel."""
    triton_efficiency: Share = Field(ge=1e-3, le=1)
    """Of the first Triton kernel for flash attention, as a share of FlashAttention-2."""
    layer_launch_us: Time = Field(alias="layer_launch")
    """The host's time to launch one dense layer, forward and backward."""
    experts_launch_us: Time = Field(alias="experts_launch")
    """The same for a layer with experts."""
    overlap_traffic: Number = Field(ge=0)
    """How many times a message's bytes, at the full memory bandwidth, delay the product beside it."""
    scale_loss: Share = Field(ge=0, le=1)
    """What each doubling of the ranks adds to compute, since all wait for the slowest."""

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

    @property
    def is_hopper_or_later(self) -> bool:
        """FlashAttention-2 does not use these parts' matrix instructions."""
        return self.family in ("H100", "H20", "B200", "GB200")

    @property
    def is_ascend(self) -> bool:
        return self.family in ("310p", "910", "a2", "950")

    def peak_tflops(self, precision: str) -> float:
        return self.fp8_tflops if precision == "fp8" and self.fp8_tflops else self.tflops

    def memory_us(self, size_bytes: float, kernels: float = 1) -> float:
        """The time in µs of kernels that only stream through memory."""
        bytes_per_us = self.memory_bytes_per_s * self.memory_efficiency / 1e6
        return kernels * self.kernel_us + size_bytes / bytes_per_us

    def traffic_us(self, size_bytes: float) -> float:
        """The time in µs of that many bytes at the full memory bandwidth."""
        return size_bytes / self.memory_bytes_per_s * 1e6

    def matmul_us(self, flops: float, size_bytes: float, kernels: float = 1, fp8: bool = False) -> float:
        """A matrix product's time in µs. A small or thin one has few FLOPs per byte, and is slower."""
        rate = self.peak_tflops("fp8") * self.fp8_efficiency if fp8 else self.tflops * self.matmul_efficiency
        traffic = curve_of(self.family, "matmul").traffic
        return kernels * self.kernel_us + flops / (rate * 1e6) + self.traffic_us(traffic * size_bytes)

    def attention_us(self, flops: float, size_bytes: float, head_size: int, kernel: str = "native") -> float:
        """The time in µs of one call of flash attention. A short sequence has few FLOPs per byte."""
        own, product = curve_of(self.family, "attention"), curve_of(self.family, "matmul")
        efficiency = self.attention_efficiency * (self.triton_efficiency if kernel == "triton" else 1)
        if kernel != "native" and self.is_hopper_or_later:
            efficiency *= self.flash2_efficiency
        efficiency /= 1 + self.softmax_share * max(_MEASURED_HEAD_SIZE / head_size - 1, 0)
        launch_us = self.kernel_us * own.launch_us / product.launch_us
        return (
            launch_us + flops / (self.tflops * efficiency * 1e6) + self.traffic_us(own.traffic * size_bytes)
        )

    def scale_slowdown(self, ranks: int) -> float:
        """How many times longer compute takes in a job of that many ranks than in one server."""
        return 1 + self.scale_loss * max(log2(ranks / _FREE_RANKS), 0)

    def limited_to(self, watts: float) -> Self:
        """The accelerator under a power limit, which lowers its clock but not its memory's."""
        if self.base not in RATED_WATTS:
            raise InputError(f"the rated power of {self.base} is not known; lower `gpu.tflops` instead")
        clock = min(watts / RATED_WATTS[self.base], 1) ** _POWER_EXPONENT
        names = ("matmul_efficiency", "fp8_efficiency", "attention_efficiency")
        return self.model_copy(update={name: getattr(self, name) * clock for name in names})


def _figures(name: str) -> dict[str, Any]:
    base, sheet = find_sheet(name)
    return {
        "base": base,
        "tflops": sheet.tflops,
        "fp8_tflops": sheet.fp8_tflops,
        "memory": f"{sheet.memory_gib} GiB",
        "memory_bandwidth": f"{sheet.memory_gb_per_s} GB/s",
        **built_in(SHEETS[base].like or base),
    }


def accelerator_of(cluster: Cluster) -> Accelerator:
    """The accelerator that the cluster names; else an Ascend device's own; else `DEFAULT_GPU`."""
    device = cluster.device
    with within("cluster.gpu" if cluster.gpu else "cluster.device"):
        return _named(cluster.gpu or device.soc or (device.base if device.base in SHEETS else DEFAULT_GPU))


@cache
def _named(name: str) -> Accelerator:
    return Accelerator.parse(name)
