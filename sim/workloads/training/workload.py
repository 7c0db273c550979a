"""The `training` workload."""

from contextlib import suppress
from math import gcd
from statistics import fmean
from typing import ClassVar

from sim.base.errors import InputError, first_few
from sim.base.integers import divisors
from sim.base.types import Row
from sim.engine.simulate import Timeline
from sim.groups.parallel import Parallel
from sim.workloads.training.accelerator import accelerator_of
from sim.workloads.training.breakdown import PARTS, time_by_stage, traffic
from sim.workloads.training.iteration import Iteration
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.memory import FITS, NO_MARGIN, Footprint, footprint, refuse_if_too_big
from sim.workloads.training.model import LAYERS
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import Recipe
from sim.workloads.training.steady import Period, time_iteration
from sim.workloads.workload import Lowered, Setting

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
        job, memory = self._job_that_fits(setting)
        return _lowered(Iteration(job, MessagePlacer(job, setting)), Period(), memory, setting)

    def timed(self, setting: Setting) -> tuple[Lowered, Timeline]:
        """A graph that may lack some periods of the steady state. Its columns, with `time_us`, count them."""
        job, memory = self._job_that_fits(setting)
        iteration, timeline, period = time_iteration(job, MessagePlacer(job, setting), setting.network)
        return _lowered(iteration, period, memory, setting), timeline

    def _job_that_fits(self, setting: Setting) -> tuple[TrainingJob, Footprint]:
        job = self.job(setting)
        memory = footprint(job)
        refuse_if_too_big(memory, job.gpu)
        return job, memory

    def job(self, setting: Setting) -> TrainingJob:
        """The job. Without `parallel`, the model is cut over as few ranks as the batch and memory allow."""
        cluster = setting.cluster
        gpu = self.gpu or accelerator_of(cluster)
        if setting.groups.parallel:
            return TrainingJob(self, setting.groups.parallel, gpu)
        valid = []
        for replica in divisors(cluster.ranks):
            for tp in reversed([tp for tp in divisors(replica) if cluster.ranks_per_node % tp == 0]):
                with suppress(InputError):
                    dp = cluster.ranks // replica
                    ep = (
                        gcd(dp, self.model.num_experts)
                        if self.model.num_experts and not self.expert_grid
                        else 1
                    )
                    valid.append(TrainingJob(self, Parallel(tp=tp, pp=replica // tp, dp=dp, ep=ep), gpu))
                    if footprint(valid[-1]).verdict == FITS:
                        return valid[-1]
        return (
            min(valid, key=lambda job: footprint(job).peak_bytes(NO_MARGIN))
            if valid
            else TrainingJob(self, Parallel.filling({}, cluster.ranks), gpu)
        )


def _lowered(iteration: Iteration, period: Period, memory: Footprint, setting: Setting) -> Lowered:
    return Lowered(
        iteration.operations,
        lambda timeline: (
            _columns(iteration, timeline, period, memory) | {"message": _notes(iteration, setting)}
        ),
        lambda timeline: {
            "model": [_totals(iteration.job)],
            "stages": _stages(iteration, timeline, memory),
            "traffic": traffic(iteration),
        },
    )


def _columns(iteration: Iteration, timeline: Timeline, period: Period, memory: Footprint) -> Row:
    job, time_us = iteration.job, timeline.time_us + period.skipped_us
    stages, time_s = time_by_stage(iteration, timeline, period), time_us / 1e6
    peak_flops_per_s = job.parallel.world_size * job.gpu.peak_tflops(job.recipe.precision) * 1e12
    return {
        "time_us": time_us,
        "gpu": job.gpu.base,
        "tokens_per_s": job.recipe.global_batch * job.recipe.seq_len / time_s,
        "mfu": job.model_flops / time_s / peak_flops_per_s,
        "memory_bytes": memory.peak_bytes(),
        "fit": memory.verdict,
        "parameters": job.model.parameters,
        **{column: fmean(stage[column] for stage in stages) for column in PARTS.values()},
    }


def _totals(job: TrainingJob) -> Row:
    return {"parameters": job.model.parameters, "iteration_flops": job.model_flops}


def _stages(iteration: Iteration, timeline: Timeline, memory: Footprint) -> list[Row]:
    job, rows = iteration.job, []
    for stage, (times, own) in enumerate(
        zip(time_by_stage(iteration, timeline, Period()), memory.rows(), strict=True)
    ):
        units = job.stage_units(stage)
        layers = sum(unit in LAYERS for unit in units)
        rows.append(
            {"stage": stage, "layers": layers, "parameters": sum(job.parameters(units))} | times | own
        )
    return rows


def _notes(iteration: Iteration, setting: Setting) -> str:
    job, notes = iteration.job, []
    if not setting.groups.parallel:
        experts = f", ep {job.ep}" if job.ep > 1 else ""
        notes.append(f"no `parallel` is given, so tp {job.tp}, pp {job.pp}, dp {job.dp}{experts}")
    if job.recipe.offload:
        notes.append(OFFLOAD_NOTE)
    if job.calibration_note:
        notes.append(job.calibration_note)
    if setting.algorithm and iteration.placer.passed_over:
        others = first_few(f"{what} ({name})" for what, name in iteration.placer.passed_over.items())
        notes.append(f"{setting.algorithm.name} cannot run {others}")
    return "; ".join(notes)
