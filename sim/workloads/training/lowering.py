"""From a training recipe to its operation graph, and from the timeline to its result."""

from contextlib import suppress
from math import gcd
from statistics import fmean

from sim.base.errors import InputError, first_few
from sim.base.integers import divisors
from sim.base.types import Row
from sim.engine.simulate import Timeline
from sim.groups.parallel import Parallel
from sim.workloads.training.accelerator import accelerator_of
from sim.workloads.training.breakdown import time_by_stage, traffic
from sim.workloads.training.iteration import Iteration
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.memory import FITS, NO_MARGIN, Footprint, footprint, refuse_if_too_big
from sim.workloads.training.model import LAYERS
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import PARTS, Recipe
from sim.workloads.training.steady import Period, time_iteration
from sim.workloads.training.workload import OFFLOAD_NOTE
from sim.workloads.workload import Lowered, Setting


def lower(recipe: Recipe, setting: Setting) -> Lowered:
    job, memory = _job_that_fits(recipe, setting)
    return _lowered(Iteration(job, MessagePlacer(job, setting)), Period(), memory, setting)


def timed(recipe: Recipe, setting: Setting) -> tuple[Lowered, Timeline]:
    job, memory = _job_that_fits(recipe, setting)
    iteration, timeline, period = time_iteration(job, MessagePlacer(job, setting), setting.network)
    return _lowered(iteration, period, memory, setting), timeline


def _job_that_fits(recipe: Recipe, setting: Setting) -> tuple[TrainingJob, Footprint]:
    job = job_of(recipe, setting)
    memory = footprint(job)
    refuse_if_too_big(memory, job.gpu)
    return job, memory


def job_of(recipe: Recipe, setting: Setting) -> TrainingJob:
    cluster = setting.cluster
    gpu = recipe.gpu or accelerator_of(cluster)
    if setting.groups.parallel:
        return TrainingJob(recipe, setting.groups.parallel, gpu)
    valid = []
    for replica in divisors(cluster.ranks):
        for tp in reversed([tp for tp in divisors(replica) if cluster.ranks_per_node % tp == 0]):
            with suppress(InputError):
                dp = cluster.ranks // replica
                ep = (
                    gcd(dp, recipe.model.num_experts)
                    if recipe.model.num_experts and not recipe.expert_grid
                    else 1
                )
                valid.append(TrainingJob(recipe, Parallel(tp=tp, pp=replica // tp, dp=dp, ep=ep), gpu))
                if footprint(valid[-1]).verdict == FITS:
                    return valid[-1]
    return (
        min(valid, key=lambda job: footprint(job).peak_bytes(NO_MARGIN))
        if valid
        else TrainingJob(recipe, Parallel.filling({}, cluster.ranks), gpu)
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
