"""How one software stack differs from the built-in numbers, as fitted to its own runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from sim.base.documents import Document
from sim.base.errors import InputError, quoted
from sim.base.spec import Count, Number, Share, Some, Spec
from sim.workloads.training.accelerator import Accelerator

FORMAT = 1

FACTORS = ("products", "fp8_products", "attention", "memory_traffic", "launches", "messages")
MAX_FACTOR = 20

_Factor = Annotated[Number, Field(ge=1 / MAX_FACTOR, le=MAX_FACTOR)]


class FittedTo(Spec):
    """The runs that a calibration comes from."""

    runs: Count
    gpus: Some[str]
    frameworks: Some[str]
    mean_error: Share
    error_before: Share
    left_out_error: Share | None = None
    """With each run in turn left out of the fit."""
    notes: Some[str] = ()


class Calibration(Spec):
    """How many times longer than the built-in model each kind of work takes."""

    format: int
    products: _Factor = 1.0
    fp8_products: _Factor = 1.0
    attention: _Factor = 1.0
    memory_traffic: _Factor = 1.0
    launches: _Factor = 1.0
    messages: _Factor = Field(1.0, ge=1)
    """The added time is a delay that holds no link. No software makes a link faster."""
    fitted_to: FittedTo | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_format(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if "levels" in data or "preset" in data:
            raise InputError("this describes a cluster; use it as `cluster`, or calibrate on training runs")
        if "format" not in data:
            raise InputError(f"this key is required; add `format: {FORMAT}`", key="format")
        if data["format"] != FORMAT or data["format"] is True:
            message = f"this version of omnipipe reads format {FORMAT}, got {quoted(data['format'])}"
            raise InputError(f"{message}; upgrade omnipipe, or calibrate again", key="format")
        return data

    def applied_to(self, gpu: Accelerator) -> Accelerator:
        """The accelerator as this stack drives it."""
        return gpu.model_copy(
            update={
                "matmul_efficiency": gpu.matmul_efficiency / self.products,
                "fp8_efficiency": gpu.fp8_efficiency / self.fp8_products,
                "attention_efficiency": gpu.attention_efficiency / self.attention,
                "memory_bytes_per_s": gpu.memory_bytes_per_s / self.memory_traffic,
                **{
                    name: getattr(gpu, name) * self.launches
                    for name in ("kernel_us", "layer_launch_us", "experts_launch_us")
                },
            }
        )

    def note_for(self, gpu: Accelerator, framework: str) -> str:
        """What to tell a user who applies this to another accelerator or framework; else nothing."""
        if not (known := self.fitted_to) or (gpu.base in known.gpus and framework in known.frameworks):
            return ""
        theirs = f"{' and '.join(known.frameworks)} on {' and '.join(known.gpus)}"
        return f"the calibration was fitted to {theirs}, not to {framework} on {gpu.base}"


def read_calibration(name: str, folder: Path) -> dict[str, Any]:
    """The checked keys of a calibration file."""
    document = Document.read(folder / name)
    try:
        return Calibration.parse(document.data).written()
    except InputError as error:
        error.file = document.file
        raise
