"""Data parallelism: which weights are gathered and which gradients reduced, and at which layer."""

from typing import NamedTuple

from sim.workloads.gradients.frameworks import megatron_buckets
from sim.workloads.training.chunks import Chunk
from sim.workloads.training.job import ELEMENT_BYTES, TrainingJob
from sim.workloads.training.model import Unit
from sim.workloads.training.work import Work, message

_KINDS = ("dp-cp", "dp_modulo_exp_cp")
"""The groups of replicas: outside the experts, and in them."""


class Segment(NamedTuple):
    """Consecutive units of a chunk. They need `gathers`, and their backward pass frees `reductions`."""

    units: Chunk
    gathers: list[Work]
    reductions: list[Work]


def messages_for(job: TrainingJob, parameters: tuple[int, int]) -> tuple[list[Work], list[Work]]:
    """The gathers of that many dense and expert weights, and the reductions of their gradients."""
    sharded, element_bytes = job.recipe.dp_mode != "all_reduce", job.recipe.gradient_bytes
    op = "reduce_scatter" if sharded else "all_reduce"
    gathers, reductions = list[Work](), list[Work]()
    for kind, count in zip(_KINDS, parameters, strict=True):
        gathers += message(job, kind, "all_gather", sharded * count * ELEMENT_BYTES, "weights")
        reductions += message(job, kind, op, count * element_bytes, "gradients", element_bytes)
    return gathers, reductions


def unit_messages(job: TrainingJob, unit: Unit) -> tuple[list[Work], list[Work]]:
    return messages_for(job, job.parameters((unit,)))


def segments_of(job: TrainingJob, index: int) -> list[Segment]:
    """A chunk cut where its data-parallel messages fall, in forward order. Empty if none falls within it."""
    units, recipe = job.chunks[index], job.recipe
    if all(job.group_ranks[kind] == 1 for kind in _KINDS):
        return []
    if recipe.dp_mode == "fsdp":
        if job.reshards and "dp" not in recipe.overlap:
            return []
        return [Segment((unit,), *unit_messages(job, unit)) for unit in units]
    if not recipe.has_buckets:
        return []
    if job.pipeline.stage_of(index):
        return [Segment(units, *messages_for(job, job.parameters(units)))]
    return _bucketed(job, units)


def _bucketed(job: TrainingJob, units: Chunk) -> list[Segment]:
    """Megatron-LM's buckets, each leaving at the end of the layer that fills it."""
    element_bytes, bucket_bytes = job.recipe.gradient_bytes, job.recipe.bucket_bytes
    closing = [Segment((), [], []) for _ in units]
    for buffer in range(len(_KINDS)):
        tensors = [(at, n) for at, unit in enumerate(units) for n in job.weights(unit)[buffer]][::-1]
        buckets = megatron_buckets(
            [count * element_bytes for _, count in tensors],
            element_bytes,
            job.dp,
            bucket_elements=bucket_bytes and bucket_bytes // element_bytes,
        )
        for end, size_bytes in zip(*buckets, strict=True):
            count = size_bytes // element_bytes
            gathers, reductions = messages_for(job, (0, count) if buffer else (count, 0))
            closing[tensors[end][0]].gathers[:0] = gathers
            closing[tensors[end][0]].reductions.extend(reductions)
    starts = [at for at, segment in enumerate(closing) if segment.reductions or not at]
    return [
        closing[start]._replace(units=units[start:end])
        for start, end in zip(starts, [*starts[1:], len(units)], strict=True)
    ]


def closing_messages(job: TrainingJob, stage: int) -> tuple[list[Work], list[Work]]:
    """What a stage sends after its last backward pass: before the optimizer's step, and after it."""
    units, recipe = job.stage_units(stage), job.recipe
    gathers, reductions = list[Work](), list[Work]()
    if recipe.dp_mode != "fsdp" and not recipe.has_buckets:
        gathers, reductions = messages_for(job, job.parameters(units))
    if job.sequence_parallel:
        whole = sum(
            units.count(unit) * tensor.parameters
            for unit in set(units) - {"embedding"}
            for tensor in job.model.tensors[unit]
            if tensor.cut == "whole"
        )
        element_bytes = recipe.gradient_bytes
        reductions += message(job, "tp", "all_reduce", whole * element_bytes, "norm gradients", element_bytes)
    if "head" in units:
        reductions += message(job, "dp-cp", "all_reduce", 4, "loss", 4)
    return reductions, gathers
