"""Where an iteration's time went, and what it sent."""

from collections import Counter, defaultdict

from sim.base.types import Row
from sim.engine.clocks import latest
from sim.engine.graph import Program
from sim.engine.simulate import Timeline
from sim.workloads.training.iteration import REPLICAS, Iteration
from sim.workloads.training.recipe import DIMENSIONS, PARTS
from sim.workloads.training.steady import Period
from sim.workloads.training.work import Message, WorkTimer, messages_in, scaled


def time_by_stage(iteration: Iteration, timeline: Timeline, period: Period) -> list[dict[str, float]]:
    """For each stage's slowest rank, the `PARTS`, which add up to the iteration time."""
    # Between two stages there are only pipeline messages, so they need no weighing against others.
    timer = WorkTimer(
        lambda message: 1.0 if message.dimension == "pp" else iteration.placer.alone_us(message)
    )
    ends_us = [latest(timeline.ends[main[-1]]) for main in iteration.main]
    stages = []
    for stage, end_us in enumerate(ends_us):
        parts = _main_stream(iteration, stage, timeline, timer, period)
        update_us = iteration.passes.update(stage).duration_us * iteration.placer.compute_slowdown(stage)
        parts["compute"] += update_us
        parts["bubble"] += max(ends_us) - end_us
        # What follows the last backward pass serves the replicas, or without any the model's own cut.
        parts["dp"] += timeline.time_us - max(ends_us) - update_us
        stages.append(parts)
    if iteration.job.dp * iteration.job.cp == 1:
        for parts in stages:
            parts["pp" if iteration.job.pp > 1 else "tp"] += parts["dp"]
            parts["dp"] = 0.0
    return [{column: max(parts[name], 0.0) for name, column in PARTS.items()} for parts in stages]


def _main_stream(
    iteration: Iteration, stage: int, timeline: Timeline, timer: WorkTimer, period: Period
) -> dict[str, float]:
    """The main stream's time by part. A wait counts for a message that is under way, or else as bubble."""
    parts, now_us = dict.fromkeys(PARTS, 0.0), 0.0
    busy_us, counts = defaultdict[Program, float](float), Counter[Program]()
    starts, ends = timeline.starts, timeline.ends
    for operation in iteration.main[stage]:
        start_us, end_us = latest(starts[operation]), latest(ends[operation])
        times = 1 + period.skipped * (period.start_us <= end_us < period.end_us)
        if start_us > now_us:
            waits = [(latest(starts[other]), latest(ends[other]), other.stream) for other in operation.after]
            for begin_us, until_us, stream in sorted(waits):
                if until_us > now_us:
                    idle_us = 0.0 if stream == REPLICAS else max(begin_us - now_us, 0.0)
                    parts["bubble"] += times * idle_us
                    parts["dp" if stream == REPLICAS else "pp"] += times * (until_us - now_us - idle_us)
                    now_us = until_us
            parts["bubble"] += times * (start_us - now_us)
        busy_us[operation.program] += times * (end_us - start_us)
        counts[operation.program] += times
        now_us = end_us
    slowdown = iteration.placer.compute_slowdown(stage)
    for program, total_us in busy_us.items():
        work = iteration.works[program]
        # What exceeds the compute is shared among the dimensions as their messages would be exposed alone.
        exposed = dict(timer.parts_us(work if slowdown == 1 else scaled(work, slowdown)))
        compute_us = exposed.pop("compute", 0.0) * counts[program] if len(exposed) > 1 else 0.0
        # A slow rank's extra time is hidden where another rank of the stage starts later.
        compute_us = min(compute_us, total_us)
        parts["compute"] += compute_us
        for name, weight in exposed.items():
            parts[name] += (total_us - compute_us) * (weight / sum(exposed.values()) if weight else 1)
    return parts


def traffic(iteration: Iteration) -> list[Row]:
    """Each distinct message, and how often one pipeline sends it: that is, one rank of every stage."""
    calls: Counter[Message] = Counter()
    for program, count in Counter(operation.program for operation in iteration.operations).items():
        for message, each in messages_in(iteration.works[program]).items():
            for hop in iteration.placer.hops(message):
                calls[hop._replace(pairs=None)] += count * each * len(hop.pairs or "1")
    return [
        {
            "dimension": message.dimension,
            "group": message.kind,
            "op": message.op,
            "carries": message.purpose,
            "size_bytes": message.size_bytes,
            "calls": count,
            "total_bytes": count * message.size_bytes,
        }
        for message, count in sorted(calls.items(), key=lambda entry: DIMENSIONS.index(entry[0].dimension))
    ]
