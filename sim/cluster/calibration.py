"""What a calibrated cluster records of its fit."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import Field

from sim.base.errors import InputError, quoted
from sim.base.operations import Op
from sim.base.spec import Count, Share, Size, Spec
from sim.base.units import MIB, format_size
from sim.cluster.defaults import Rules
from sim.cluster.residual import Residual, Scale

FORMAT = 2
"""Of calibrated cluster files. Raise it when an older release would misread a file."""

LARGE_BYTES, MAX_NODES = 16 * MIB, 16
"""The tests of accuracy tell apart the sizes from this one on, and the scales up to this many nodes."""
TESTED_ERRORS = {
    "by_scale": (0.062, 0.247),
    "unmeasured_ops": (0.065, 0.174),
    "many_nodes": (0.226, 0.226),
    "two_nodes": (0.122, 0.405),
    "one_node": (0.351, 0.302),
    "one_node_ops": (0.321, 0.101),
    "smaller_scales": (0.202, 0.328),
    "larger_sizes": (0.062, 0.062),
    "smaller_sizes": (0.444, 0.444),
}
"""The pooled median error of each test in docs/accuracy.md, on large sizes and on small ones.

A test with only one kind of size gives its figure twice.
"""


class Measured(Spec):
    """The least and the greatest of each quantity at which an operation was measured."""

    nodes: tuple[Count, Count]
    ranks_per_node: tuple[Count, Count]
    size_bytes: tuple[Size, Size] = Field(alias="size")


class Calibration(Spec):
    format: Count
    machine: str | None = None
    """What the fit started from: a preset, or a plain mesh or switch."""
    sources: tuple[str, ...] = ()
    rows: Count
    median_error: Share
    p90_error: Share
    """Both on the rows that were fitted."""
    measured: dict[Op, Measured] = Field(min_length=1)
    assumed: tuple[str, ...] = ()
    """The dotted keys that the measurements did not determine."""
    algorithm: Rules = ()
    """The library that was measured. Only what it runs gets the residual."""
    residual: tuple[Residual, ...] = ()

    def range_message(self, collectives: Iterable[tuple[str, int, Scale]]) -> str:
        """A row's note on those collectives (op, bytes, scale) that were not measured."""
        reasons: dict[str, str] = {}
        error = 0.0
        for op, size_bytes, scale in collectives:
            reason, tests = self._outside(op, size_bytes, scale)
            reasons[op] = reasons.get(op) or reason
            error = max([error, *(TESTED_ERRORS[test][size_bytes < LARGE_BYTES] for test in tests)])
        if not (text := "; ".join(filter(None, reasons.values()))):
            return ""
        # Our tests say nothing of a file that an earlier release fitted.
        tested = f"; our tests show a median error of {error:.0%} at such a distance" if self.machine else ""
        return f"outside the calibrated range: {text}{tested}"

    def _outside(self, op: str, size_bytes: int, scale: Scale) -> tuple[str, list[str]]:
        """How a collective lies outside what was measured, and the tests that are like it."""
        ranges = self.measured.get(op) or self._all_ranges()
        tests = [
            *_scale_tests(scale, ranges, self._all_ranges()),
            *["larger_sizes"] * (size_bytes > ranges.size_bytes[1]),
            *["smaller_sizes"] * (size_bytes < ranges.size_bytes[0]),
        ]
        if op not in self.measured:
            return f"{op} was not measured", [*tests, "unmeasured_ops"]
        beyond = [
            _beyond("on {} nodes", scale.nodes, ranges.nodes, str),
            _beyond("with {} ranks per node", scale.ranks_per_node, ranges.ranks_per_node, str),
            _beyond("at {}", size_bytes, ranges.size_bytes, format_size),
        ]
        if any(beyond):
            return f"{op} was measured {', '.join(filter(None, beyond))}", tests
        levels = {one.level for one in self.residual if one.op == op}
        if levels and scale.level not in levels:
            return f"{op} was measured in no group that ends on level {scale.level}", ["one_node"]
        return "", []

    def _all_ranges(self) -> Measured:
        """Over all operations."""
        ends = {
            key: [end for one in self.measured.values() for end in getattr(one, key)]
            for key in Measured.model_fields
        }
        ranges: dict[str, Any] = {key: (min(own), max(own)) for key, own in ends.items()}
        return Measured.model_construct(**ranges)


def _scale_tests(scale: Scale, own: Measured, of_any_op: Measured) -> list[str]:
    tests = []
    if scale.nodes > (most := own.nodes[1]):
        if most == 1:
            tests.append("one_node" if of_any_op.nodes[1] == 1 else "one_node_ops")
        tests += ["two_nodes" if most <= 2 else "by_scale", *["many_nodes"] * (scale.nodes > MAX_NODES)]
    if scale.ranks_per_node > own.ranks_per_node[1]:
        tests.append("by_scale")
    if scale.nodes < own.nodes[0] or scale.ranks_per_node < own.ranks_per_node[0]:
        tests.append("smaller_scales")
    return tests


def _beyond(phrase: str, value: int, ends: tuple[int, int], as_text: Callable[[int], str]) -> str:
    if ends[0] <= value <= ends[1]:
        return ""
    return phrase.format(" to ".join(dict.fromkeys(map(as_text, ends)))).replace("on 1 nodes", "on 1 node")


def refuse_newer_format(record: Any) -> None:
    """Before anything else is validated, since a newer file may have keys that would read as slips."""
    found = record.get("format") if isinstance(record, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"the file has format {quoted(found)}, and this release reads up to {FORMAT}; "
            "upgrade omnipipe-sim, or calibrate again",
            key="calibration.format",
        )
