"""From a fit's parameters to a cluster file, rounded and thinned so that people can read and edit it."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from sim.base.operations import OPS, SHARDED_OPS
from sim.base.outputs import Kind, Output, head_of
from sim.base.types import Floats
from sim.base.units import MIB, format_exact_size
from sim.calibration.design import (
    INNER,
    LEVELS,
    OUTER,
    Method,
    OverlapChoice,
    inner_templates,
    usual_method,
)
from sim.calibration.model import KNOTS, knot_position
from sim.calibration.solver import Fit
from sim.cluster.cluster import Cluster
from sim.cluster.migration import from_format_1, renamed_keys
from sim.collectives.algorithm import Algorithm

Keys = dict[str, Any]

_PLAIN_OPS = ("all_gather", "reduce_scatter")
_NEGLIGIBLE = 0.015
"""A difference between logarithms that is not worth a figure of its own."""
_DETERMINED_SPREAD = 0.35
_DETERMINING_SHARE, _DETERMINING_BYTES = 0.5, 64 * MIB
"""A bandwidth counts as fitted if some row of that size spends that much of its time on those links."""


class _Axis(NamedTuple):
    """Where a curve has its points, and how much each one matters."""

    labels: Sequence[object]
    at: Floats
    weights: Floats

    def gaps(self, logs: Floats, others: Floats | float) -> Floats:
        return np.abs(logs - others) * self.weights

    def corners(self, logs: Floats) -> list[int]:
        """The few points between which straight lines stay close to all the others."""
        kept = [int(np.flatnonzero(self.weights)[-1])]
        while (gaps := self.gaps(logs, np.interp(self.at, self.at[kept], logs[kept]))).max() > _NEGLIGIBLE:
            kept = sorted([*kept, int(gaps.argmax())])
        return kept


def cluster_keys(fit: Fit) -> Keys:
    """The cluster at the largest scale that was measured."""
    sizes = max(one.ranks_per_node for one in fit.series), max(one.nodes for one in fit.series)
    parameters = fit.parameters
    device: Keys = {}
    for key, places in (("launch", parameters.launch), ("floor", parameters.floor)):
        logs = dict(zip(parameters.ops, fit.state.values[places], strict=True))
        usual = float(np.median(list(logs.values())))
        device[key] = _time(usual)
        device[f"{key}_by_op"] = {
            op: _time(own) for op, own in logs.items() if abs(own - usual) > _NEGLIGIBLE
        }
    if parameters.has_notify:
        device["notify"] = _time(fit.state.values[parameters.notify].item())
    levels = [_level(fit, level, size) for level, size in enumerate(sizes)]
    # The fit has the terms of format 1.
    widths = {one.ranks_per_node for one in fit.series}
    return from_format_1({"levels": levels, "device": device, "algorithm": _rules(fit)}, widths)


def assumed_keys(fit: Fit, topology_is_known: bool) -> list[str]:
    """The dotted keys that the data leaves open."""
    parameters, terms, spreads = fit.parameters, fit.terms, fit.spreads()
    node_counts = {one.nodes for one in fit.series}
    is_large = np.concatenate([one.sizes_bytes >= _DETERMINING_BYTES for one in fit.series])
    determined: dict[str, object] = {
        f"levels.{LEVELS[INNER]}.topology": topology_is_known,
        f"levels.{LEVELS[OUTER]}.topology": False,
    }
    for level, name in enumerate(LEVELS):
        row_shares = np.bincount(terms.path // 2, fit.state.wire_shares * (terms.level == level))
        is_seen = level == OUTER or 1 in node_counts
        determined[f"levels.{name}.bandwidth"] = is_seen and any(row_shares[is_large] > _DETERMINING_SHARE)
        determined[f"levels.{name}.latency"] = spreads[parameters.latency[level]] < _DETERMINED_SPREAD
    determined[f"levels.{LEVELS[OUTER]}.ring_traffic"] = (
        not fit.design.ring_traffic or len(node_counts - {1}) > 1
    )
    determined["device.launch"] = np.median(spreads[parameters.launch]) < _DETERMINED_SPREAD
    determined["device.floor"] = np.median(spreads[parameters.floor]) < _DETERMINED_SPREAD
    determined["device.notify"] = not parameters.has_notify or spreads[parameters.notify] < _DETERMINED_SPREAD
    determined["algorithm"] = any(
        method != _usual_method(fit, op) for op, method in fit.design.methods.items()
    )
    return renamed_keys([key for key, known in determined.items() if not known])


def _level(fit: Fit, level: int, size: int) -> Keys:
    parameters, values, design = fit.parameters, fit.state.values, fit.design
    least_slowness = _least_slowness(fit, level)
    keys: Keys = {
        "name": LEVELS[level],
        "size": size,
        "topology": design.topology if level == INNER else "switch",
        "bandwidth": f"{np.exp(-least_slowness) / 1e3:.4g} GB/s",
        "latency": _time(values[parameters.latency[level]]),
    }
    if design.has_rings:
        keys["chained"] = True
    if level == OUTER:
        keys["ring_traffic"] = design.ring_traffic
    ops = sorted({one.op for one in fit.series if (one.ranks_per_node, one.nodes)[level] > 1})
    if not ops:
        return keys
    rows = [parameters.ops.index(op) for op in ops]

    shares = np.minimum(least_slowness - _slowness_curves(fit, level)[rows], 0)
    sizes = [format_exact_size(1 << int(knot)) for knot in KNOTS]
    by_op = dict(zip(ops, shares, strict=True))
    typical = _typical(by_op)
    if level == OUTER and design.two_node_gain > 1:  # Rings keep up with the tree until their ports are full.
        typical = np.minimum(typical + np.log(design.two_node_gain), np.maximum(typical, typical[-1]))
    axis = _Axis(sizes, KNOTS.astype(np.float64), _knot_weights(fit, level))
    keys["efficiency"] = _curves(axis, by_op, typical)

    members = parameters.members[level]
    by_op = dict(zip(ops, -values[parameters.scaling[level]][rows], strict=True))
    # The shortcut of an all-reduce on two nodes says nothing of the other operations.
    typical = _typical(by_op) if level == INNER else np.zeros(len(members))
    keys["scaling"] = _curves(_Axis(members, np.log2(members), np.ones(len(members))), by_op, typical)

    if design.alignment_bytes and (penalty := values[parameters.unaligned[level]]) > _NEGLIGIBLE:
        keys |= {
            "alignment": format_exact_size(design.alignment_bytes),
            "unaligned_efficiency": _rounded(-penalty),
        }
    return {key: value for key, value in keys.items() if value != {}}


def _least_slowness(fit: Fit, level: int) -> float:
    """The least on the curves, from the sizes that spend their time on these links upwards."""
    terms, values = fit.terms, fit.state.values
    shares = np.where(terms.level == level, fit.state.wire_shares, -1)
    if not (telling := shares >= max(shares.max(), 0) / 10).any():
        return float(values[fit.parameters.slowness[level]])
    from_each_knot_on = np.minimum.accumulate(_slowness_curves(fit, level)[:, ::-1], axis=1)[:, ::-1]
    knots = knot_position(terms.transfer_bytes[telling]).round().astype(np.int64)
    further = values[terms.scaling[telling]] + np.log(terms.ring_load[telling])
    return float((from_each_knot_on[terms.op[telling], knots] + np.minimum(further, 0)).min())


def _slowness_curves(fit: Fit, level: int) -> Floats:
    """The logarithm of the time per byte, by operation and knot."""
    parameters, values = fit.parameters, fit.state.values
    shared = values[parameters.slowness[level]] + values[parameters.curve[level]]
    curves: Floats = shared + values[parameters.op_curve[level]]
    return curves


def _typical(logs_by_op: Mapping[str, Floats]) -> Floats:
    """For the operations that were not measured. An all-reduce has shortcuts that the others lack."""
    ops = next(own for kind in (_PLAIN_OPS, SHARDED_OPS, OPS) if (own := set(kind) & set(logs_by_op)))
    typical: Floats = np.median([logs_by_op[op] for op in ops], axis=0)
    return typical


def _knot_weights(fit: Fit, level: int) -> Floats:
    """The greatest share of a row's time that rests on each knot."""
    terms = fit.terms
    own = terms.level == level
    position = knot_position(terms.transfer_bytes[own])
    row_shares = np.bincount(terms.path[own] // 2, fit.state.wire_shares[own])[terms.path[own] // 2]
    weights = np.zeros(len(KNOTS))
    for knots in (np.floor(position), np.ceil(position)):
        np.maximum.at(weights, knots.astype(np.int64), row_shares)
    # Knots between measured ones, or above them, matter as much as their neighbours.
    used = np.flatnonzero(weights)
    return np.interp(np.arange(len(KNOTS)), used, weights[used], left=0) if len(used) else weights


def _curves(axis: _Axis, logs_by_op: Mapping[str, Floats], default: Floats) -> Keys:
    """The default unless it is 1 throughout, and the operations that differ from it."""
    curves = {"default": default} if axis.gaps(default, 0.0).max() > _NEGLIGIBLE else {}
    curves |= {op: logs for op, logs in logs_by_op.items() if axis.gaps(logs, default).max() > _NEGLIGIBLE}
    return {
        name: {axis.labels[i]: _rounded(logs[i]) for i in axis.corners(logs)} for name, logs in curves.items()
    }


def _rules(fit: Fit) -> list[Keys]:
    overlapped: dict[OverlapChoice, list[str]] = {}
    usual: dict[Algorithm, list[str]] = {}
    methods = fit.design.methods
    across = [one.op for one in fit.series if one.op in SHARDED_OPS and one.nodes > 1]
    for op in OPS:
        method = methods.get(op) or _usual_method(fit, op)
        if (
            across and op in SHARDED_OPS and op not in across
        ):  # It overlaps its levels as a measured one does.
            method = method._replace(overlap=methods[across[0]].overlap)
        usual.setdefault(method.usual, []).append(op)
        if method.overlap:
            overlapped.setdefault(method.overlap, []).append(op)
    return [
        {"op": ops, "min_levels": 2, "min_size_per_rank": min_bytes, "use": algorithm.written()}
        for (algorithm, min_bytes), ops in overlapped.items()
    ] + [{"op": ops, "use": algorithm.written()} for algorithm, ops in usual.items()]


def _usual_method(fit: Fit, op: str) -> Method:
    return usual_method(inner_templates(op, fit.design.topology)[0], op)


def _rounded(logarithm: float) -> float:
    return float(f"{np.exp(logarithm):.3g}")


def _time(logarithm: float) -> str:
    return f"{_rounded(logarithm):g} us"


_HEADING = """\
# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
"""


def _is_calibrated(path: Path) -> bool:
    """A scenario that was made from such a file may start with its heading too, but has a `cluster` key."""
    text = head_of(path)
    return text.startswith(_HEADING.splitlines()[0].encode()) and b"\ncluster:" not in text


CLUSTER_FILE = Kind("a cluster file that `omnipipe calibrate` wrote", _is_calibrated)


def write_cluster(cluster: Cluster, output: Output) -> None:
    assumed = cluster.calibration.assumed if cluster.calibration else ()
    note = f"Assumed, not fitted: {', '.join(assumed) or 'nothing'}."
    comment = textwrap.fill(note, 110, initial_indent="# ", subsequent_indent="# ")
    # A curve that was broken over lines would be broken within its keys.
    keys = yaml.safe_dump(
        _with_number_keys(cluster.written()), sort_keys=False, default_flow_style=None, width=10_000
    )
    output.write(f"{_HEADING}{comment}\n{keys}")


def _with_number_keys(value: Any) -> Any:
    """A copy in which a key such as "8" is a number, which YAML writes without quotes."""
    if isinstance(value, dict):
        return {int(key) if str(key).isdecimal() else key: _with_number_keys(v) for key, v in value.items()}
    return [_with_number_keys(entry) for entry in value] if isinstance(value, list) else value
