"""How well calibration predicts rows that it was not fitted on, beside the simple baselines."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from sim.base.units import MIB
from sim.calibration.fit import fit_cluster
from sim.calibration.measurements.readings import Measurement, Point
from sim.calibration.baselines import alpha_beta_errors, interpolation_errors, repeat_errors
from sim.calibration.timing import Timing

MAX_NODES = 16
LARGE_BYTES = 16 * MIB

Rows = Sequence[Measurement]
Split = tuple[Rows, Rows]
"""The rows to fit on, and those to test on."""


class Trial(NamedTuple):
    """The held-out rows of one machine, and each one's relative error."""

    rows: Rows
    errors: Sequence[float]
    interpolation_errors: Sequence[float]
    alpha_beta_errors: Sequence[float]
    repeat_errors: Sequence[float]
    """Between the repeats of a held-out point, where it has some."""
    fitted_rows: int
    physical_numbers: int
    residual_numbers: int
    machine: str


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


def trials(rows: Rows, hold_out: HoldOut, presets: Mapping[str, str] | None = None) -> dict[str, Trial]:
    """The trial of each family whose rows can be split that way. `presets` gives a family its preset."""
    families = defaultdict(list)
    for row in rows:
        if row.crosses_a_link and row.point.nodes <= hold_out.max_nodes:
            families[row.family].append(row)
    found = {}
    for family in sorted(families):
        fitted, tested = hold_out.split(families[family])
        if fitted and tested:
            cluster = fit_cluster(fitted, (presets or {}).get(family)).cluster
            record, timing = cluster.calibration, Timing(cluster)
            assert record
            found[family] = Trial(
                tested,
                [timing.time_us(row.point) / row.time_us - 1 for row in tested],
                interpolation_errors(fitted, tested),
                alpha_beta_errors(fitted, tested),
                repeat_errors(tested),
                len(fitted),
                len({key.rpartition(".")[2] for key in record.fitted}),
                sum(len(one.factors) for one in record.residual),
                record.machine or "",
            )
    return found
