"""Result rows on screen."""

from collections.abc import Sequence
from typing import Any

from sim.base.units import format_size, format_time
from sim.cli.output import print_table, spell
from sim.scenario.study import Study
from sim.workloads.workload import Row

_HIDDEN = {"status", "message", "group_ranks", "streams", "events", "notifies", "tasks", "bound_us"}
_UNITS = {"_gb_per_s": " (GB/s)", "_us": " (us)", "_bytes": ""}


def print_rows(study: Study, rows: Sequence[Row]) -> None:
    """The swept keys and the figures, as nccl-tests lays them out, and why any point is not `ok`."""
    swept = study.sweep.keys
    names = [name for name in study.columns if name not in _HIDDEN]
    if "collective.size" in swept and all(
        row["size_bytes"] in (None, row["collective.size"]) for row in rows
    ):
        names.remove("size_bytes")
    if "algorithm" in swept and all((row["algorithm_used"] or "") in str(row["algorithm"]) for row in rows):
        names.remove("algorithm_used")
    headers = [name if name in swept else _header(name) for name in names]
    table = [[spell_cell(study, name, row[name]) for name in names] for row in rows]
    if "bound_us" in study.columns:
        headers.append("of bound")
        for cells, row in zip(table, rows, strict=True):
            cells.append(f"{row['bound_us'] / row['time_us']:.1%}" if row["time_us"] else "-")
    if any(row["message"] for row in rows):
        headers.append("note")
        for cells, row in zip(table, rows, strict=True):
            cells.append(row["message"] if row["status"] == "ok" else f"{row['status']}: {row['message']}")
    print_table(headers, table)


def spell_cell(study: Study, name: str, cell: Any) -> str:
    """A cell of a result column, with the unit of a swept quantity."""
    kind = study.sweep.keys[name].key.kind if name in study.sweep.keys else None
    if cell is None:
        return "-"
    if kind == "size" or name.endswith("_bytes"):
        return format_size(cell)
    if kind == "rate":
        return f"{cell / 1e9:.4g} GB/s"
    if kind == "time":
        return format_time(cell * 1e6)
    return f"{cell:g}" if kind == "float" else spell(cell)


def _header(name: str) -> str:
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    return name.removesuffix(suffix).removesuffix("_used").replace("_", " ") + _UNITS.get(suffix, "")
