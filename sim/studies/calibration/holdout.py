"""How well calibration predicts rows that it was not fitted on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sim.base.units import MIB
from sim.studies.calibration.alpha_beta import alpha_beta_errors
from sim.studies.calibration.fit import fit_cluster
from sim.studies.calibration.measurements import Measurement
from sim.studies.calibration.predict import relative_errors

MAX_NODES = 16
MAX_FITTED_NODES = 4
MIN_SCALED_BYTES = 16 * MIB

Rows = Sequence[Measurement]


class Trial(NamedTuple):
    """The held-out rows of one machine, and each one's relative error."""

    rows: Rows
    errors: Sequence[float]
    alpha_beta_errors: Sequence[float]


def by_size(rows: Rows) -> tuple[Rows, Rows]:
    """Every third size of each operation and scale, from the smallest; and the other rows."""
    sizes = defaultdict(list)
    for point in sorted({row.point for row in rows}):
        sizes[point.op, point.nodes, point.ranks_per_node].append(point)
    fitted = {point for points in sizes.values() for point in points[::3]}
    return [row for row in rows if row.point in fitted], [row for row in rows if row.point not in fitted]


def by_scale(rows: Rows) -> tuple[Rows, Rows]:
    """The rows of up to 4 nodes, or of under 8 ranks on a one-node machine; and the large others."""
    is_one_node = all(row.point.nodes == 1 for row in rows)

    def is_small(row: Measurement) -> bool:
        return row.point.ranks < 8 if is_one_node else row.point.nodes <= MAX_FITTED_NODES

    larger = [row for row in rows if not is_small(row) and row.point.size_bytes >= MIN_SCALED_BYTES]
    return [row for row in rows if is_small(row)], larger


def trials(rows: Rows, split: Callable[[Rows], tuple[Rows, Rows]]) -> dict[str, Trial]:
    """By family, for those whose rows of up to 16 nodes can be split."""
    families = defaultdict(list)
    for row in rows:
        if row.is_telling and row.point.nodes <= MAX_NODES:
            families[row.family].append(row)
    found = {}
    for family in sorted(families):
        fitted, tested = split(families[family])
        if fitted and tested:
            errors = relative_errors(fit_cluster(fitted), tested)
            found[family] = Trial(tested, errors, alpha_beta_errors(fitted, tested))
    return found
