"""Times an iteration from a shorter one, once that shows that the pipeline's steady state repeats."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from sim.base.integers import divisors
from sim.engine.clocks import Clock, latest, same
from sim.engine.graph import Operation
from sim.engine.network import Network
from sim.engine.simulate import Timeline, simulate
from sim.workloads.training.iteration import Iteration
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.pipeline import Pipeline
from sim.workloads.training.placer import MessagePlacer

_TOLERANCE = 1e3
"""In units of the clocks' rounding, which adds up over a period's operations."""

_USUAL_CYCLES = 12
"""With paired passes, stages wait for each other in a cycle of a few periods. Most often it divides this."""
_COMPARED = 2
"""Operations of each stream: the one under way, which links may slow, and the one that it follows."""
_MOST_EXACT_OPERATIONS = 50_000
_PACE_TOLERANCE = 0.005
"""A longer iteration that has no exact period goes on at its slowest stage's pace, if all are this close."""


class Period(NamedTuple):
    """A period of a timeline's steady state, and how many more like it the whole iteration has."""

    start_us: float = 0.0
    end_us: float = 0.0
    skipped: int = 0

    @property
    def skipped_us(self) -> float:
        return self.skipped * (self.end_us - self.start_us)


def time_iteration(
    job: TrainingJob, placer: MessagePlacer, network: Network
) -> tuple[Iteration, Timeline, Period]:
    """The shortest graph that tells the job's time, which is the timeline's plus the skipped periods'."""
    pipeline, total = job.pipeline, job.micro_batches
    stages, period = job.pp, pipeline.period
    least = max(pipeline.order.least_micro_batches(stages), stages) + max(
        stages + 4 * pipeline.copies, 2 * period
    )
    has_cycles = pipeline.order.has_pairs or pipeline.sizes.paired
    for length in _trial_lengths(least, total):
        skipped = (total - length) // period
        if has_cycles and (spare := skipped % _USUAL_CYCLES) * period <= length / 3 and skipped > spare:
            skipped -= spare
        iteration = Iteration(job, placer, total - skipped * period)
        timeline = simulate(iteration.operations, network)
        if found := _repeated_period(iteration, timeline, skipped):
            return iteration, timeline, found
        is_long = len(iteration.operations) * total > _MOST_EXACT_OPERATIONS * (total - skipped * period)
        if is_long and (found := _slowest_period(iteration, timeline, skipped)):
            return iteration, timeline, found
    iteration = Iteration(job, placer)
    return iteration, simulate(iteration.operations, network), Period()


def _trial_lengths(least: int, total: int) -> Iterator[int]:
    """Numbers of micro-batches to try. A trial that fails is lost, so it is much shorter than the whole."""
    if 2 * least <= total:
        yield least
    length = least + least // 3  # Most often the first lacks only one period.
    while 3 * length <= total:
        yield length
        length *= 3


def _repeated_period(iteration: Iteration, timeline: Timeline, skipped: int) -> Period | None:
    """A period after which every stream is as it was, and which fills the `skipped` periods of the order."""
    ranges = [_steady(iteration.pipeline, stage) for stage in range(iteration.job.pp)]
    ends_us = [[latest(timeline.ends[operation]) for operation in turns] for turns in iteration.turns]
    streams: dict[object, list[Operation]] = defaultdict(list)
    for operation in iteration.operations:
        streams[operation.cohort, operation.stream].append(operation)
    for cycle in divisors(skipped):
        times_us = _last_period_us(ends_us, [(steady, cycle * turns) for steady, turns in ranges])
        if times_us and all(_repeats(stream, timeline, *times_us) for stream in streams.values()):
            return Period(*times_us, skipped // cycle)
    return None


def _slowest_period(iteration: Iteration, timeline: Timeline, skipped: int) -> Period | None:
    """The longest of the stages' last periods, if all are close. Contention can keep them drifting."""
    periods = []
    for stage, operations in enumerate(iteration.turns):
        steady, turns = _steady(iteration.pipeline, stage)
        if len(steady) < turns + 2:
            return None
        ends_us = (latest(timeline.ends[operations[at]]) for at in (steady[-2] - turns, steady[-2]))
        periods.append(Period(next(ends_us), next(ends_us), skipped))
    periods.sort(key=lambda period: period.skipped_us)
    return periods[-1] if periods[-1].skipped_us <= (1 + _PACE_TOLERANCE) * periods[0].skipped_us else None


def _last_period_us(
    ends_us: list[list[float]], ranges: list[tuple[range, int]]
) -> tuple[float, float] | None:
    """The last stretch of time in which every stage ends just its given number of steady turns, if any."""
    if any(len(steady) < turns + 2 for steady, turns in ranges):
        return None
    # The very last steady turn may be the one that sends the gradients, so it is left out.
    end_us, start_us = min(
        (own_us[steady[-2]], own_us[steady[-2] - turns])
        for own_us, (steady, turns) in zip(ends_us, ranges, strict=True)
    )
    margin_us = 1e-6 * (end_us - start_us)  # No operation may end just at a bound.
    start_us, end_us = start_us - margin_us, end_us - margin_us
    for own_us, (steady, turns) in zip(ends_us, ranges, strict=True):
        first = bisect_left(own_us, start_us)
        if first < steady.start or bisect_left(own_us, end_us) - first != turns:
            return None
    return start_us, end_us


def _steady(pipeline: Pipeline, stage: int) -> tuple[range, int]:
    """A stage's turns among which one more period could be put in, and the number of turns in a period."""
    turns = pipeline.turns(stage)
    longer = pipeline.with_micro_batches(pipeline.sizes.micro_batches + pipeline.period).turns(stage)
    ahead, behind = (sum(takewhile(bool, map(eq, turns[::way], longer[::way]))) for way in (1, -1))
    return range(len(turns) - behind, ahead), len(longer) - len(turns)


def _repeats(stream: list[Operation], timeline: Timeline, start_us: float, end_us: float) -> bool:
    """Whether the stream's latest operations before the two times are alike, and a period apart."""
    counts = set()
    for clocks in (timeline.starts, timeline.ends):
        first, last = (_count_before(stream, clocks, time_us) for time_us in (start_us, end_us))
        counts.add(last - first)
        if first == last:
            continue
        if first < min(last - first, _COMPARED):
            return False
        for back in range(1, min(last - first, _COMPARED) + 1):
            before, after = stream[first - back], stream[last - back]
            shifted = clocks[before] + (end_us - start_us)
            if before.program is not after.program or not same(shifted, clocks[after], _TOLERANCE * end_us):
                return False
    return len(counts) == 1


def _count_before(stream: list[Operation], clocks: dict[Operation, Clock], time_us: float) -> int:
    return bisect_left(stream, time_us, key=lambda operation: latest(clocks[operation]))
