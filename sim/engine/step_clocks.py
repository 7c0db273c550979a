"""Advances all ranks' clocks through a step. A transfer starts when both its ranks have reached it."""

from functools import reduce
from typing import Any

import numpy as np

from sim.base.types import Floats, Ints
from sim.collectives.patterns import is_together
from sim.engine.clocks import Clock, simplest
from sim.engine.fabric.symmetry import Span
from sim.engine.fabric.traffic import Traffic


def after_shift(
    span: Span, distances: tuple[int, ...], durations_us: list[Clock], senders: int, clock: Clock
) -> Clock:
    """`durations_us` has, for each distance, the transfers of the first `senders` positions of a line."""
    axis, dims = span.dims.start, span.grid[span.dims]
    if senders < span.length:
        outer = next(dim for dim, size in enumerate(dims) if size > 1)
        if isinstance(clock, float) or clock.shape[axis + outer] == 1:
            dims = (*dims[:outer], 1, *dims[outer + 1 :])
        else:
            tiles = span.length // senders
            durations_us = [
                d if isinstance(d, float) else np.concatenate([d] * tiles, axis) for d in durations_us
            ]
    lines = span.lines(clock, dims)
    ends = []
    for distance, duration_us in zip(distances, durations_us, strict=True):
        sent = np.maximum(lines, from_ahead(lines, distance, axis)) + duration_us
        ends += [sent, from_ahead(sent, -distance, axis)]
    return span.clock(reduce(np.maximum, ends), dims)


def after_all_pairs(span: Span, duration_us: Clock, clock: Clock) -> Clock:
    """A transfer takes the longer of its two ranks' durations, so the pairs need not be listed."""
    dims = tuple(range(span.dims.start, span.dims.stop))

    def in_line(times_us: Clock) -> Clock:
        return times_us if isinstance(times_us, float) else times_us.max(dims, keepdims=True)

    ends = np.maximum(in_line(clock) + duration_us, in_line(clock + duration_us))
    return simplest(np.maximum(ends, clock + in_line(duration_us)))


def after_together(span: Span, duration_us: Clock, clock: Clock) -> Clock:
    """A line starts when its last rank has reached the step. `duration_us` has an entry for each line."""
    if not isinstance(clock, float):
        clock = clock.max(tuple(range(span.dims.start, span.dims.stop)), keepdims=True)
    end = clock + duration_us
    return end if isinstance(end, float) else simplest(end)


def starts_of(traffic: Traffic, clock: Clock) -> tuple[Floats, Floats]:
    """The lines of the clock, and when both ranks of each listed transfer have reached it."""
    span, axis = traffic.span, traffic.span.dims.start
    lines = span.lines(clock, traffic.dims)
    routed = (*traffic.shape[:axis], 1, *traffic.shape[axis + 1 :])
    lines = np.broadcast_to(lines, np.broadcast_shapes(lines.shape, routed))
    if is_together(traffic.pattern):
        return lines, lines.max(axis, keepdims=True).repeat(len(traffic.sources), axis)
    return lines, np.maximum(
        lines.take(traffic.sources, axis), lines.take(traffic.targets % lines.shape[axis], axis)
    )


def after_listed(traffic: Traffic, lines: Floats, ends_us: Floats) -> Clock:
    """A rank is through when all its listed transfers are."""
    if is_together(traffic.pattern):
        ends_us = ends_us.reshape(traffic.span.merged(lines.shape)).max(
            traffic.span.dims.start, keepdims=True
        )
        return traffic.span.clock(ends_us, (1,) * len(traffic.dims))
    through = lines.flatten()
    for ranks in traffic.indices_in(lines.shape):
        np.maximum.at(through, ranks, ends_us.ravel())
    return traffic.span.clock(through.reshape(lines.shape), traffic.dims)


def after_chain(span: Span, sources: Ints, targets: Ints, durations_us: Floats, clock: Clock) -> Clock:
    """The clocks after many small steps, each of which moves only its own ranks' clocks.

    `durations_us` is shaped as the arrays of `chain_load` are.
    """
    lines = span.lines(np.broadcast_to(clock, span.grid).astype(np.float64), span.grid[span.dims])
    # With one line the entries are plain floats, which are several times quicker.
    rows, alone = span.by_position(lines), lines.size == span.length
    later: Any = max if alone else np.maximum
    clocks, steps_us = (
        (rows[:, 0].tolist(), durations_us[..., 0].tolist()) if alone else (list(rows), durations_us)
    )
    for senders, receivers, step_us in zip(sources.tolist(), targets.tolist(), steps_us, strict=True):
        ends = [
            (source, target, later(clocks[source], clocks[target]) + duration_us)
            for source, target, duration_us in zip(senders, receivers, step_us, strict=True)
        ]
        for source, target, end in ends:
            clocks[source], clocks[target] = later(clocks[source], end), later(clocks[target], end)
    through = np.array(clocks).reshape(np.moveaxis(lines, span.dims.start, 0).shape)
    return span.clock(np.moveaxis(through, 0, span.dims.start), span.grid[span.dims])


def from_ahead(lines: Floats, distance: int, axis: int) -> Floats:
    """At each position, the value `distance` further on. Several times quicker than `np.roll`."""
    cut, before = distance % lines.shape[axis], (slice(None),) * axis
    return np.concatenate([lines[*before, cut:], lines[*before, :cut]], axis) if cut else lines
