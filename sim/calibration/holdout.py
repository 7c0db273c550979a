"""How well calibration predicts rows that it was not fitted on, beside the simple baselines."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import inf
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from sim.base.errors import within
from sim.base.spec import pick
from sim.base.tables import read_table
from sim.base.units import MIB
from sim.calibration.baselines import Rows, alpha_beta_errors, interpolation_errors, repeat_errors
from sim.calibration.fit import fit_cluster
from sim.calibration.measurements.readings import Measurement, Point
from sim.calibration.predict import Errors
from sim.calibration.timing import Timing
from sim.cluster.calibration import LARGE_BYTES, MAX_NODES
from sim.cluster.cluster import Cluster
from sim.cluster.presets import PRESETS

Split = tuple[Rows, Rows]
"""The rows to fit on, and those to test on."""


class Trial(NamedTuple):
    """The held-out rows of a machine, and each one's relative error by three methods."""

    rows: list[Measurement]
    errors: list[float]
    interpolation_errors: list[float]
    alpha_beta_errors: list[float]
    repeat_errors: list[float]
    """Between the repeats of a held-out point, where it has some."""
    small_errors: list[float]
    """Of the rows below `LARGE_BYTES`, in a test that otherwise leaves them out."""
    fitted_rows: int
    physical_numbers: int
    residual_numbers: int
    machine: str = ""
    """What the fit took the machine to be."""

    def summary(self) -> dict[str, Any]:
        figures: dict[str, Any] = Errors.of(self.errors)._asdict()
        for name in ("interpolation", "alpha_beta"):
            plain = Errors.of(getattr(self, f"{name}_errors"))
            figures |= {f"{name}_median": plain.median, f"{name}_p90": plain.p90}
        figures |= {"repeat_median": _median(self.repeat_errors), "small_median": _median(self.small_errors)}
        return figures | {key: value for key, value in self._asdict().items() if isinstance(value, int)}


class HoldOut(NamedTuple):
    label: str
    title: str
    split: Callable[[Rows], Split]
    least_bytes: int = LARGE_BYTES
    max_nodes: float = MAX_NODES


def _every_third_size(rows: Rows) -> Split:
    """Fit on every third size of each operation and scale, from the smallest."""
    sizes = defaultdict(list)
    for point in sorted({row.point for row in rows}):
        sizes[point.op, point.nodes, point.ranks_per_node].append(point)
    return _where({point for points in sizes.values() for point in points[::3]}.__contains__)(rows)


def _smaller_scales(rows: Rows) -> Split:
    if all(row.point.nodes == 1 for row in rows):
        return _where(lambda point: point.ranks < 8)(rows)
    return _where(lambda point: point.nodes <= 4)(rows)


def _largest_scale(rows: Rows) -> Split:
    most = max(row.point.ranks for row in rows)
    return _of_fitted_ops(*_where(lambda point: point.ranks == most)(rows))


def _others_on_one_node(rows: Rows) -> Split:
    return _of_fitted_ops(*_where(lambda point: point.op == "all_reduce" or point.nodes == 1)(rows))


def _of_fitted_ops(fitted: Rows, tested: Rows) -> Split:
    ops = {row.point.op for row in fitted}
    return fitted, [row for row in tested if row.point.op in ops]


def _where(is_fitted: Callable[[Point], bool]) -> Callable[[Rows], Split]:
    """The split that tests on all other rows."""
    return lambda rows: (
        [row for row in rows if is_fitted(row.point)],
        [row for row in rows if not is_fitted(row.point)],
    )


HOLD_OUTS = {
    "by_size": HoldOut(
        "Other sizes", "Fitted on every third size, tested on the others", _every_third_size, 0
    ),
    "by_scale": HoldOut(
        f"Larger scales, up to {MAX_NODES} nodes",
        "Fitted on the smaller scales, tested on the larger at 16 MiB and more",
        _smaller_scales,
    ),
    "unmeasured_ops": HoldOut(
        "Other operations",
        "Fitted on all-reduce, tested on the other operations at 16 MiB and more",
        _where(lambda point: point.op == "all_reduce"),
    ),
    "many_nodes": HoldOut(
        f"Beyond {MAX_NODES} nodes",
        f"Fitted on up to {MAX_NODES} nodes, tested on more at 16 MiB and more",
        _where(lambda point: point.nodes <= MAX_NODES),
        max_nodes=inf,
    ),
    "two_nodes": HoldOut(
        "From two nodes to more",
        "Fitted on up to 2 nodes, tested on more at 16 MiB and more",
        _where(lambda point: point.nodes <= 2),
    ),
    "one_node": HoldOut(
        "From one node to more",
        "Fitted on one node, tested on more at 16 MiB and more",
        _where(lambda point: point.nodes == 1),
    ),
    "one_node_ops": HoldOut(
        "Operations seen on one node",
        "Only all-reduce fitted across nodes, the others tested there at 16 MiB and more",
        _others_on_one_node,
    ),
    "smaller_scales": HoldOut(
        "Smaller scales",
        "Fitted on the largest scale, tested on the smaller at 16 MiB and more",
        _largest_scale,
    ),
    "larger_sizes": HoldOut(
        "Larger sizes",
        "Fitted on up to 128 MiB, tested on larger sizes",
        _where(lambda point: point.size_bytes <= 128 * MIB),
    ),
    "smaller_sizes": HoldOut(
        "Smaller sizes",
        "Fitted on 16 MiB and more, tested on smaller sizes",
        _where(lambda point: point.size_bytes >= LARGE_BYTES),
        least_bytes=0,
    ),
}


def trials(rows: Rows, hold_out: HoldOut, presets: Mapping[str, str] | None = None) -> dict[str, Trial]:
    """The trial of each family whose rows can be split that way. `presets` gives a family its preset."""
    found = {}
    for family, own in _families(rows, hold_out.max_nodes).items():
        fitted, others = hold_out.split(own)
        tested = [row for row in others if row.point.size_bytes >= hold_out.least_bytes]
        if fitted and tested:
            cluster, _, figures = fit_cluster(fitted, (presets or {}).get(family))
            record, timing = cluster.calibration, Timing(cluster)
            assert record
            found[family] = Trial(
                tested,
                timing.errors(tested),
                interpolation_errors(fitted, tested),
                alpha_beta_errors(fitted, tested),
                repeat_errors(tested),
                timing.errors([row for row in others if row.point.size_bytes < hold_out.least_bytes]),
                len(fitted),
                figures,
                sum(one.points for one in record.residual),
                record.machine or "",
            )
    return found


def pooled(by_family: Mapping[str, Trial]) -> Trial:
    columns = list(zip(*by_family.values(), strict=True))[:-1]
    return Trial(*(sum(column[1:], column[0]) for column in columns))


def preset_errors(rows: Rows, presets: Mapping[str, str]) -> list[dict[str, Any]]:
    """Each family's median errors on its preset as it is, and then the median of the families."""
    lines: list[dict[str, Any]] = []
    for family, own in _families(rows, MAX_NODES).items():
        if family in presets:
            timing = Timing(Cluster.parse({"preset": presets[family]}))
            parts = _where(lambda point: point.size_bytes >= LARGE_BYTES)(own)
            large, small = (_median(timing.errors(part)) for part in parts)
            lines.append(
                {"family": family or "-", "preset": presets[family], "median": large, "small_median": small}
            )
    medians = {
        key: _median([one[key] for one in lines if one[key] is not None])
        for key in ("median", "small_median")
    }
    return [*lines, {"family": "median", "preset": None, **medians}] if lines[1:] else lines


def presets_of(source: str, rows: Rows) -> dict[str, str]:
    """Each family's preset, from one preset's name or from a table with the columns `family` and `preset`."""
    with within("preset"):
        if not Path(source).is_file():
            return dict.fromkeys({row.family for row in rows}, pick("preset", source, PRESETS))
        table = read_table(source, ("family", "preset"))
        return {row.text("family"): pick("preset", row.text("preset"), PRESETS) for row in table}


def _families(rows: Rows, max_nodes: float) -> dict[str, Rows]:
    families = defaultdict(list)
    for row in rows:
        if row.crosses_a_link and row.point.nodes <= max_nodes:
            families[row.family].append(row)
    return dict(sorted(families.items()))


def _median(errors: Sequence[float]) -> float | None:
    return float(median(map(abs, errors))) if errors else None
