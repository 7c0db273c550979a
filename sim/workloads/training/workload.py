"""The `training` workload. Every run loads it, so the model of an iteration loads on first use."""

from typing import TYPE_CHECKING, ClassVar

from sim.engine.simulate import Timeline
from sim.workloads.training.recipe import PARTS, Recipe
from sim.workloads.workload import Lowered, Setting

if TYPE_CHECKING:
    from sim.workloads.training.job import TrainingJob

OFFLOAD_NOTE = "the copies of `offload` are taken to be hidden behind compute"


class Training(Recipe):
    COLUMNS: ClassVar[dict[str, type]] = {
        "gpu": str,
        "tokens_per_s": float,
        "mfu": float,
        "memory_bytes": int,
        "fit": str,
        "parameters": int,
        **dict.fromkeys(PARTS.values(), float),
    }
    TESTED: ClassVar[tuple[str, ...]] = (
        *("gpu", "layer_times", "algorithms", "cp_algo", "dispatcher", "flash_attention"),
        *("virtual_stages", "recompute", "sequence_parallel", "scatter_gather"),
        *(
            "pipeline_schedule",
            "pipeline_layout",
            "first_stage_layers",
            "last_stage_layers",
            "dispatch_dtype",
        ),
        *("framework", "fused_norm", "moment_dtype", "recomputed_share", "offload"),
        *("fused_activation", "fused_rope", "fused_accumulation", "compiled", "attention_kernel"),
        *("power_limit_w", "calibration"),
        *("dp_mode", "reshard", "bucket_size", "overlap"),
    )

    def lower(self, setting: Setting) -> Lowered:
        from sim.workloads.training.lowering import lower

        return lower(self, setting)

    def timed(self, setting: Setting) -> tuple[Lowered, Timeline]:
        """A graph that may lack some periods of the steady state. Its columns, with `time_us`, count them."""
        from sim.workloads.training.lowering import timed

        return timed(self, setting)

    def job(self, setting: Setting) -> "TrainingJob":
        """The job. Without `parallel`, the model is cut over as few ranks as the batch and memory allow."""
        from sim.workloads.training.lowering import job_of

        return job_of(self, setting)
