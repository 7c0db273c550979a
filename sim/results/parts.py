"""The parts of a point's time, and which of them moved between a baseline and the current result."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sim.base.units import format_time
from sim.workloads.training.recipe import PARTS

Parts = dict[str, float]
"""Times in µs, by the name of the part."""

_COLUMNS = {column: column.removesuffix("_us").replace("_", " ") for column in PARTS.values()} | {
    "exposed_comm_us": "exposed communication",
    "unexplained_us": "unexplained time",
}
_MOST_PARTS = 3
_LEAST_SHARE = 0.02
"""A part that moved by less than this share of the whole change is left out."""


class MovedPart(NamedTuple):
    part: str
    baseline_us: float
    current_us: float

    def __str__(self) -> str:
        change_us = self.current_us - self.baseline_us
        times = f"{format_time(self.baseline_us)} -> {format_time(self.current_us)}"
        return f"{self.part} {'+' * (change_us > 0)}{format_time(change_us)} ({times})"


def parts_of_row(row: Mapping[str, Any]) -> Parts:
    """The parts that a result's own columns give. They add up to its time."""
    if row.get("bound_us") is not None:
        return {
            "lower bound": row["bound_us"],
            "time above the lower bound": row["time_us"] - row["bound_us"],
        }
    parts = {name: row[column] for column, name in _COLUMNS.items() if row.get(column) is not None}
    if parts:
        parts.setdefault("compute", row["time_us"] - sum(parts.values()))
    return parts


def moved_parts(before: Parts, after: Parts, change_us: float) -> list[MovedPart]:
    """The few parts that moved most in the direction of the whole time's change, the greatest first."""
    parts = [MovedPart(name, before.get(name, 0.0), after.get(name, 0.0)) for name in before | after]
    shares = {part: (part.current_us - part.baseline_us) / change_us for part in parts if before and after}
    moved = [part for part, share in shares.items() if share >= _LEAST_SHARE]
    return sorted(moved, key=lambda part: -shares[part])[:_MOST_PARTS]
