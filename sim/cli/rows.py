"""Result rows, and other answers for each point, on screen."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import typer

from sim.base.types import Row
from sim.base.units import format_size
from sim.cli.output import format_value, print_json, print_out, print_table
from sim.cli.window import columns_of
from sim.results.cells import format_swept
from sim.scenario.study import Study
from sim.studies.sweep.rows import Cells
from sim.workloads.training.recipe import PARTS

_HIDDEN = {
    "status",
    "message",
    "group_ranks",
    "streams",
    "events",
    "notifies",
    "tasks",
    "bound_us",
    "parameters",
}
_UNITS = {"_gb_per_s": " (GB/s)", "_us": " (us)", "_bytes": ""}

_RATES = {"tokens_per_s": ("tokens/s", ",.0f"), "mfu": ("MFU", ".1%")}

_Column = tuple[str, list[Any]]
"""A header and its cells."""


def print_json_rows(study: Study, rows: Iterable[Cells]) -> None:
    """Print the rows as a JSON list, with a row to a line."""
    opening = "["
    for row in _named(study, rows):
        print(opening, json.dumps(row, default=lambda number: number.item()), sep="\n", end="")
        opening = ","
    print("\n]")


def print_rows(study: Study, cells: Iterable[Cells]) -> None:
    """The swept keys and the figures, as nccl-tests lays them out, and why any point is not `ok`."""
    rows = list(_named(study, cells))
    column = _training_column if study.workload_key == "training" else _column
    columns = [column(study, name, rows) for name in study.columns if not _is_hidden(study, name, rows)]
    if "bound_us" in study.columns:
        columns.append(("of bound", _shares_of_time("bound_us", rows)))
    if any(row["message"] for row in rows):
        notes = [f"{row['status']}: {row['message']}".removeprefix("ok: ") for row in rows]
        columns.append(("note", notes))
    headers, texts = zip(*columns, strict=True)
    context = [header for header in headers if header != "time (us)"]
    print_table(headers, zip(*texts, strict=True), keys=len(study.sweep.keys), context=context)


def format_cell(study: Study, name: str, cell: Any) -> str:
    """A cell of a result column, with the unit of a swept quantity."""
    if name in study.sweep.keys:
        return format_swept(study.sweep.keys[name].key.kind, cell)
    return format_value(figure_cell(name, cell))


def figure_cell(name: str, cell: Any) -> Any:
    """A cell of a result column, ready for a table. A time stays a number, since the table gives its unit."""
    if cell is None:
        return None
    return (
        format_size(cell)
        if name.endswith("_bytes")
        else format(cell, _RATES[name][1])
        if name in _RATES
        else cell
    )


def _named(study: Study, rows: Iterable[Cells]) -> Iterator[Row]:
    columns = list(study.columns)
    return (dict(zip(columns, cells, strict=True)) for cells in rows)


def _is_hidden(study: Study, name: str, rows: Sequence[Row]) -> bool:
    """Whether to leave a column out: it is minor, only repeats a swept key, or is a part with no time."""
    if name == "size_bytes" and "collective.size" in study.sweep.keys:
        return all(row[name] in (None, row["collective.size"]) for row in rows)
    if name == "algorithm_used" and "algorithm" in study.sweep.keys:
        return all((row[name] or "") in str(row["algorithm"]) for row in rows)
    return name in _HIDDEN or (name in PARTS.values() and not any(row[name] for row in rows))


def _column(study: Study, name: str, rows: Sequence[Row]) -> _Column:
    if name not in study.sweep.keys:
        return _header(study, name), [figure_cell(name, row[name]) for row in rows]
    return _header(study, name), [format_cell(study, name, row[name]) for row in rows]


def _header(study: Study, name: str) -> str:
    if name in study.sweep.keys:
        return name
    if name == "algorithm_used" and "algorithm" not in study.sweep.keys:
        return "algorithm"
    return figure_header(name)


def figure_header(name: str) -> str:
    """A result column's name in words, with its unit."""
    if name in _RATES:
        return _RATES[name][0]
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    return name.removesuffix(suffix).replace("_", " ") + _UNITS.get(suffix, "")


def _training_column(study: Study, name: str, rows: Sequence[Row]) -> _Column:
    """An iteration has many long figures, so its parts are shares of it, and headers take two lines."""
    if name in PARTS.values():
        return name.removesuffix("_us").replace("_", "\n"), _shares_of_time(name, rows)
    if name == "time_us" and not columns_of(sys.stdout):
        return "time (ms)", [None if row[name] is None else f"{row[name] / 1e3:,.2f}" for row in rows]
    header, cells = _column(study, name, rows)
    return ".\n".join(header.rsplit(".", 1)), cells


def _shares_of_time(name: str, rows: Sequence[Row]) -> list[str]:
    return [f"{row[name] / row['time_us']:.1%}" if row["time_us"] else "-" for row in rows]


def point_title(study: Study, cells: Row, number: int | None = None) -> str:
    """The line above a point's answer. The number is what `--point` takes."""
    keys = ", ".join(f"{name} = {format_cell(study, name, cell)}" for name, cell in cells.items())
    return f"== {keys}" if number is None else f"== {keys} (point {number})"


def print_answers(study: Study, answers: Sequence[Row], show: Callable[[Row], None], as_json: bool) -> None:
    """Each answer under its point's keys. Exits with status 1 if no point is `ok`."""
    if as_json:
        print_json(answers)
    for index, answer in enumerate(() if as_json else answers):
        if index:
            print_out()
        if answer["point"]:
            print_out(point_title(study, answer["point"], answer.get("point_number")))
        if answer.keys() - {"point", "point_number", "status", "message"}:
            show(answer)
        if answer["status"] != "ok":
            print_out(f"{answer['status']}: {answer['message']}")
    if all(answer["status"] != "ok" for answer in answers):
        raise typer.Exit(1)
