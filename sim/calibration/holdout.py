"""How well calibration predicts rows that it was not fitted on, beside the plain α-β model."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from sim.base.operations import bus_factor
from sim.base.units import MIB
from sim.calibration.fit import fit_cluster
from sim.calibration.measurements.readings import Measurement, Point
from sim.calibration.predict import relative_errors

MAX_NODES = 16
LARGE_BYTES = 16 * MIB

Rows = Sequence[Measurement]
Split = tuple[Rows, Rows]
"""The rows to fit on, and those to test on."""


class Trial(NamedTuple):
    """The held-out rows of one machine, and each one's relative error."""

    rows: Rows
    errors: Sequence[float]
    alpha_beta_errors: Sequence[float]


class HoldOut(NamedTuple):
    title: str
    split: Callable[[Rows], Split]
    max_nodes: float = MAX_NODES


def _every_third_size(rows: Rows) -> Split:
    """Fit on every third size of each operation and scale, from the smallest."""
    sizes = defaultdict(list)
    for point in sorted({row.point for row in rows}):
        sizes[point.op, point.nodes, point.ranks_per_node].append(point)
    fitted = {point for points in sizes.values() for point in points[::3]}
    return [row for row in rows if row.point in fitted], [row for row in rows if row.point not in fitted]


def _smaller_scales(rows: Rows) -> Split:
    if all(row.point.nodes == 1 for row in rows):
        return _where(lambda point: point.ranks < 8)(rows)
    return _where(lambda point: point.nodes <= 4)(rows)


def _others_on_one_node(rows: Rows) -> Split:
    fitted, tested = _where(lambda point: point.op == "all_reduce" or point.nodes == 1)(rows)
    ops = {row.point.op for row in fitted}
    return fitted, [row for row in tested if row.point.op in ops]


def _where(is_fitted: Callable[[Point], bool]) -> Callable[[Rows], Split]:
    """The split that tests on the large ones of all other rows."""
    return lambda rows: (
        [row for row in rows if is_fitted(row.point)],
        [row for row in rows if not is_fitted(row.point) and row.point.size_bytes >= LARGE_BYTES],
    )


HOLD_OUTS = {
    "by_size": HoldOut("Fitted on every third size, tested on the others", _every_third_size),
    "by_scale": HoldOut(
        "Fitted on the smaller scales, tested on the larger at 16 MiB and more", _smaller_scales
    ),
    "two_nodes": HoldOut(
        "Fitted on up to 2 nodes, tested on more at 16 MiB and more", _where(lambda point: point.nodes <= 2)
    ),
    "many_nodes": HoldOut(
        f"Fitted on up to {MAX_NODES} nodes, tested on more at 16 MiB and more",
        _where(lambda point: point.nodes <= MAX_NODES),
        max_nodes=inf,
    ),
    "one_node_ops": HoldOut(
        "Only all-reduce fitted across nodes, the others tested there at 16 MiB and more", _others_on_one_node
    ),
    "unmeasured_ops": HoldOut(
        "Fitted on all-reduce, tested on the other operations at 16 MiB and more",
        _where(lambda point: point.op == "all_reduce"),
    ),
    "larger_sizes": HoldOut(
        "Fitted on up to 128 MiB, tested on larger sizes", _where(lambda point: point.size_bytes <= 128 * MIB)
    ),
}


def trials(rows: Rows, hold_out: HoldOut) -> dict[str, Trial]:
    """The trial of each family whose rows can be split that way."""
    families = defaultdict(list)
    for row in rows:
        if row.crosses_a_link and row.point.nodes <= hold_out.max_nodes:
            families[row.family].append(row)
    found = {}
    for family in sorted(families):
        fitted, tested = hold_out.split(families[family])
        if fitted and tested:
            errors = relative_errors(fit_cluster(fitted), tested)
            found[family] = Trial(tested, errors, alpha_beta_errors(fitted, tested))
    return found


def alpha_beta_errors(fitted: Sequence[Measurement], tested: Sequence[Measurement]) -> list[float]:
    """Relative errors of time = α + β × bus bytes, by least squares on the relative error.

    Each operation has one line within a node and one between nodes. Where a kind of row was not among the
    fitted ones, the line through all of them stands in.
    """
    lines = {}
    for kind in {_kind(row.point) for row in tested}:
        own = [row for row in fitted if _kind(row.point) == kind] or fitted
        lines[kind] = nnls(np.array([_terms(row) for row in own]), np.ones(len(own)))[0]
    return [float(lines[_kind(row.point)] @ _terms(row)) - 1 for row in tested]


def _kind(point: Point) -> tuple[str, bool]:
    return point.op, point.nodes > 1


def _terms(row: Measurement) -> tuple[float, float]:
    bus_megabytes = row.point.size_bytes * bus_factor(row.point.op, row.point.ranks) / 1e6
    return 1 / row.time_us, bus_megabytes / row.time_us
