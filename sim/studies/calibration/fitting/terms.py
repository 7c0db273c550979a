"""The predicted time of every measured row, written out as sums over the fit's parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats, Ints
from sim.cluster.level import chain_overlap, ring_load
from sim.collectives.algorithm import Algorithm
from sim.studies.calibration.fitting.choices import Design, Method
from sim.studies.calibration.fitting.parameters import KNOTS, Parameters, knot_position
from sim.studies.calibration.fitting.paths import INNER, OUTER, paths_of
from sim.studies.calibration.fitting.series import Series


class Terms(NamedTuple):
    """An entry for each kind of step on each of a row's two paths."""

    path: Ints
    """Twice the row, plus one on its outer path."""
    level: Ints
    op: Ints
    """Among the parameters' operations."""
    steps: Floats
    notifies: Floats
    transfer_bytes: Floats
    load_bytes: Floats
    """All that passes through the busiest link in these steps."""
    ring_load: Floats
    scaling: Ints
    """The place of its scaling among the parameters."""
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
    outer_load = ring_load(design.ring_traffic, one.op, one.nodes, one.ranks_per_node)
    chain_overlaps = np.array(
        [chain_overlap(one.op, n) if design.has_rings else 1 for n in (one.ranks_per_node, one.nodes)]
    )
    for algorithm, rows in _rows_by_algorithm(one, design.methods[one.op]):
        for side, path in enumerate(
            paths_of(algorithm, one.op, design.topology, one.nodes, one.ranks_per_node)
        ):
            level = np.tile(path.level.astype(np.int64), len(rows))
            transfer_bytes = np.outer(one.sizes_bytes[rows], path.fraction).ravel()
            yield Terms(
                np.repeat(2 * (first_row + rows) + side, len(path.level)),
                level,
                np.full(len(level), parameters.ops.index(one.op)),
                np.tile(path.steps, len(rows)),
                np.tile(path.notifies, len(rows)),
                transfer_bytes,
                np.tile(path.load, len(rows)) * transfer_bytes / chain_overlaps[level],
                np.where(level == OUTER, outer_load, 1.0),
                *_factors(one, level, transfer_bytes, design, parameters),
            )


def _rows_by_algorithm(one: Series, method: Method) -> list[tuple[Algorithm, Ints]]:
    rows = np.arange(len(one.sizes_bytes))
    if not method.overlap or one.nodes == 1 or one.ranks_per_node == 1:
        return [(method.usual, rows)]
    large = one.sizes_bytes >= method.overlap.min_bytes_per_rank * one.ranks
    parts = (method.usual, rows[~large]), (method.overlap.algorithm, rows[large])
    return [(algorithm, own) for algorithm, own in parts if len(own)]


def _factors(
    one: Series, level: Ints, transfer_bytes: Floats, design: Design, parameters: Parameters
) -> tuple[Ints, Ints, Floats]:
    op = parameters.ops.index(one.op)
    position = knot_position(transfer_bytes)
    knot = np.minimum(position.astype(np.int64), len(KNOTS) - 2)
    above, ones = position - knot, np.ones(len(level))
    by_level = [
        parameters.scaling[on][op, np.searchsorted(parameters.members[on], members)]
        for on, members in ((INNER, one.ranks_per_node), (OUTER, one.nodes))
    ]
    scaling = np.array(by_level)[level]
    unaligned = np.sign(transfer_bytes % design.alignment_bytes) if design.alignment_bytes else 0 * ones
    factors = [
        (parameters.slowness[level], ones),
        (parameters.curve[level, knot], 1 - above),
        (parameters.curve[level, knot + 1], above),
        (parameters.op_curve[level, op, knot], 1 - above),
        (parameters.op_curve[level, op, knot + 1], above),
        (scaling, ones),
        (parameters.unaligned[level], unaligned),
    ]
    places, weights = (np.stack(column, 1) for column in zip(*factors, strict=True))
    return scaling, places, weights
