"""What a calibrated cluster records of its fit."""

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import Field

from sim.base.errors import InputError, quoted
from sim.base.operations import Op
from sim.base.spec import Count, Share, Size, Spec
from sim.base.units import format_size
from sim.cluster.defaults import Rules
from sim.cluster.residual import Residual, Scale

FORMAT = 2
"""Of calibrated cluster files. Raise it when an older release would misread a file."""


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
    measured: dict[Op, Measured]
    fitted: tuple[str, ...] = ()
    assumed: tuple[str, ...] = ()
    """The dotted keys of the physics that the measurements determined, and those that they did not."""
    algorithm: Rules = ()
    """The library that was measured. Only what it runs gets the residual."""
    residual: tuple[Residual, ...] = ()

    def range_message(self, collectives: Iterable[tuple[str, int, Scale]]) -> str:
        """A row's note on those collectives (op, bytes, scale) that were not measured."""
        reasons: dict[str, str] = {}
        for op, size_bytes, scale in collectives:
            reasons[op] = reasons.get(op) or self.outside(op, size_bytes, scale.nodes, scale.ranks_per_node)
        text = "; ".join(filter(None, reasons.values()))
        return f"outside the calibrated range: {text}" if text else ""

    def outside(self, op: str, size_bytes: int, nodes: int, ranks_per_node: int) -> str:
        """How a collective lies outside what was measured; empty if it does not."""
        if op not in self.measured:
            return f"{op} was not measured"
        ranges = self.measured[op]
        beyond = [
            _beyond("on {} nodes", nodes, ranges.nodes, str),
            _beyond("with {} ranks per node", ranks_per_node, ranges.ranks_per_node, str),
            _beyond("at {}", size_bytes, ranges.size_bytes, format_size),
        ]
        return f"{op} was measured {', '.join(filter(None, beyond))}" if any(beyond) else ""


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
