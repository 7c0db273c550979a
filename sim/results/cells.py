"""Swept keys' values, for people to read."""

from collections.abc import Mapping
from typing import Any

from sim.base.documents import as_text
from sim.base.units import format_size, format_time, parse_size_bytes


def format_swept(kind: str, cell: Any) -> str:
    """A swept value as text, with its unit and enough digits to tell it from its neighbours."""
    if cell is None:
        return "-"
    if isinstance(cell, str | bool):
        return as_text(cell)
    if kind == "size":
        short = format_size(cell)
        return short if parse_size_bytes(short) == cell else f"{int(cell):,} B"
    if kind == "rate":
        return f"{cell / 1e9:.6g} GB/s"
    if kind == "time":
        return format_time(cell * 1e6)
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:g}"


def format_point(kinds: Mapping[str, str], cells: Mapping[str, Any]) -> str:
    return (
        ", ".join(f"{key}={format_swept(kind, cells[key])}" for key, kind in kinds.items()) or "the one point"
    )
