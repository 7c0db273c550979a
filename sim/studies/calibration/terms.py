"""The predicted time of every measured row, written out as sums over the fit's parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sim.cluster.level import ring_load
from sim.cluster.topologies import Floats, Ints
from sim.studies.calibration.choices import LARGE_BYTES_PER_RANK, Design
from sim.studies.calibration.parameters import KNOTS, Parameters
from sim.studies.calibration.paths import INNER, OUTER, paths_of
from sim.studies.calibration.series import Series


class Terms(NamedTuple):
    """An entry for each kind of step on each of a row's two paths."""

    path: Ints
    """Twice the row, plus one on its outer path."""
    level: Ints
    steps: Floats
    transfer_bytes: Floats
    load_bytes: Floats
    """All that passes through the busiest link in these steps."""
    ring_load: Floats
    places: Ints
    weights: Floats
    """The logarithm of the time per byte is the sum of these, times the parameters at `places`."""


def terms_of(series: Sequence[Series], design: Design, parameters: Parameters) -> Terms:
    parts, first_row = list[Terms](), 0
    for one in series:
        parts += _terms_of_series(one, first_row, design, parameters)
        first_row += len(one.times_us)
    return Terms(*map(np.concatenate, zip(*parts, strict=True)))


def _terms_of_series(one: Series, first_row: int, design: Design, parameters: Parameters) -> Iterator[Terms]:
    method = design.methods[one.op]
    can_overlap = method.overlapped is not None and one.nodes > 1 and one.ranks_per_node > 1
    large = can_overlap & (one.sizes_bytes >= LARGE_BYTES_PER_RANK * one.ranks)
    outer_load = ring_load(design.ring_traffic, one.op, one.nodes, one.ranks_per_node)
    for algorithm, rows in (
        (method.usual, np.flatnonzero(~large)),
        (method.overlapped, np.flatnonzero(large)),
    ):
        if not len(rows):
            continue
        for side, path in enumerate(
            paths_of(algorithm, one.op, design.topology, one.nodes, one.ranks_per_node)
        ):
            level = np.tile(path.level.astype(np.int64), len(rows))
            transfer_bytes = np.outer(one.sizes_bytes[rows], path.fraction).ravel()
            yield Terms(
                np.repeat(2 * (first_row + rows) + side, len(path.level)),
                level,
                np.tile(path.steps, len(rows)),
                transfer_bytes,
                np.tile(path.load, len(rows)) * transfer_bytes,
                np.where(level == OUTER, outer_load, 1.0),
                *_factors(one, level, transfer_bytes, design, parameters),
            )


def _factors(
    one: Series, level: Ints, transfer_bytes: Floats, design: Design, parameters: Parameters
) -> tuple[Ints, Floats]:
    op = parameters.ops.index(one.op)
    position = np.clip(np.log2(transfer_bytes) - KNOTS[0], 0, len(KNOTS) - 1)
    knot = np.minimum(position.astype(np.int64), len(KNOTS) - 2)
    above, ones = position - knot, np.ones(len(level))
    scaling = [
        parameters.scaling[on][op, np.searchsorted(parameters.members[on], members)]
        for on, members in ((INNER, one.ranks_per_node), (OUTER, one.nodes))
    ]
    unaligned = np.sign(transfer_bytes % design.alignment_bytes) if design.alignment_bytes else 0 * ones
    factors = [
        (parameters.slowness[level], ones),
        (parameters.curve[level, knot], 1 - above),
        (parameters.curve[level, knot + 1], above),
        (parameters.op_curve[level, op, knot], 1 - above),
        (parameters.op_curve[level, op, knot + 1], above),
        (np.array(scaling)[level], ones),
        (parameters.unaligned[level], unaligned),
    ]
    return np.stack([places for places, _ in factors], 1), np.stack([weights for _, weights in factors], 1)


CURVE_FACTORS, SCALING_FACTOR = slice(0, 5), 5
"""Columns of `Terms.places`: those that make up a level's curve, and the scaling."""
