"""Many small steps in a row. They are routed together, and each then moves only its own ranks' clocks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.cluster.topologies import Floats, Ints
from sim.engine.clocks import Clock
from sim.engine.routes import MAX_CROSSINGS, crossings_per_link, route
from sim.engine.traffic import Span


def chain_loads(span: Span, sources: Ints, targets: Ints) -> dict[int, Floats]:
    """By level, each transfer's load as in `Leg`, or 0 if it keeps off that level.

    `sources` and `targets` have a row of positions for each step. The loads add a dimension for the lines.
    """
    places = _by_position(span, span.placement.places.reshape(span.merged(span.grid)))
    loads = {level: np.zeros((*sources.shape, places.shape[1])) for level in span.levels}
    per_step = sources.shape[1] * places.shape[1]
    at_once = max(MAX_CROSSINGS // (per_step * span.length), 1)
    for first in range(0, len(sources), at_once):
        ends = [places[end[first : first + at_once]].ravel() for end in (sources, targets)]
        for level, transfer, link, load, _ in route(span.wiring, span.levels, ends[0], ends[1]):
            # The router has shared each link among all these steps, but only a step's own transfers meet.
            load = load / crossings_per_link(link) * crossings_per_link(link * at_once + transfer // per_step)
            np.maximum.at(loads[level].reshape(-1), first * per_step + transfer, load)
    return loads


def after_chain(span: Span, sources: Ints, targets: Ints, durations_us: Floats, clock: Clock) -> Clock:
    """`durations_us` is shaped as the loads are."""
    lines = span.lines(np.broadcast_to(clock, span.grid).astype(np.float64), span.grid[span.dims])
    # With one line the entries are plain floats, which are several times quicker.
    rows, alone = _by_position(span, lines), lines.size == span.length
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


def _by_position(span: Span, lines: NDArray[Any]) -> NDArray[Any]:
    """A row for each position, and a column for each line."""
    return np.moveaxis(lines, span.dims.start, 0).reshape(span.length, -1)
