"""A time that an iteration cannot beat, found without simulating it."""

from itertools import accumulate

from sim.workloads.training.iteration import pipeline_message, sends_block
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.passes import Passes
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.replicas import closing_messages, segments_of
from sim.workloads.training.work import Stopwatch, Work, serial


def compute_bound_us(job: TrainingJob) -> float:
    """With free messages: quicker to find than `bound_us`, and never above it."""
    passes = Passes(job)
    return _pipeline_us(passes, Stopwatch(), [0.0] * job.pp) + passes.update(0).duration_us


def bound_us(job: TrainingJob, placer: MessagePlacer) -> float:
    """Every message takes as long as it does alone on the first stage. `placer` must have no faults."""
    passes, watch = Passes(job, placer.windows_apart), Stopwatch(placer.alone_us)
    sends_us = [0.0] * job.pp
    if job.pp > 1 and sends_block(job):
        message = pipeline_message(job, ((0, 1),))
        sends_us[:-1] = [placer.alone_us(message, (stage, stage + 1)) for stage in range(job.pp - 1)]
        if job.recipe.virtual_stages > 1:
            sends_us[-1] = placer.alone_us(message, (0, job.pp - 1))
    reductions, gathers = closing_messages(job, 0)
    ends_us = watch.total_us(serial([*reductions, passes.update(0), *gathers]))
    if segments := segments_of(job, 0):
        # The very first pass waits for its weights, and the step for the very last pass's gradients.
        ways: list[list[list[Work]]] = [[s.gathers for s in segments], [s.reductions for s in segments]]
        for backward, messages in enumerate(ways):
            times_us = [watch.total_us(serial(each)) for each in messages]
            ends_us += max(times_us[0], sum(times_us) - watch.total_us(passes.chunk(0, bool(backward))))
    return _pipeline_us(passes, watch, sends_us) + ends_us


def _pipeline_us(passes: Passes, watch: Stopwatch, sends_us: list[float]) -> float:
    """A stage waits for the first micro-batch to reach it, does all its work, and the last one drains.

    `sends_us` has how long a message between each stage and the next holds its sender.
    """
    job = passes.job
    last = len(job.chunks) - 1
    chunks_us = [
        watch.total_us(passes.chunk(index, False)) + watch.total_us(passes.chunk(index, True))
        for index in range(last + 1)
    ]
    held_us = [
        time_us + (index < last) * sends_us[index % job.pp] + (index > 0) * sends_us[(index - 1) % job.pp]
        for index, time_us in enumerate(chunks_us)
    ]
    return max(
        before_us + job.micro_batches * sum(held_us[stage :: job.pp])
        for stage, before_us in enumerate(accumulate(chunks_us[: job.pp - 1], initial=0.0))
    )
