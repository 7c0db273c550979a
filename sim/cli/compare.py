"""`omnipipe compare`."""

import json
import sys
from collections.abc import Iterable, Sequence
from math import isnan
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.base.errors import InputError
from sim.cli.options import AsJson
from sim.cli.output import format_value, print_err, print_markdown, print_out, print_table

if TYPE_CHECKING:
    from sim.results.compare import Comparison

_DEFAULT_ROWS = 40


def compare(
    first: Annotated[Path, typer.Argument(metavar="A", help="A result file. Ratios are against this one.")],
    second: Annotated[Path | None, typer.Argument(metavar="[B]", help="Another result file.")] = None,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help="Compare the values of this swept key, within one file.")
    ] = None,
    rows: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help=f"List at most so many points a table. By default {_DEFAULT_ROWS}."
        ),
    ] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print the tables as Markdown.")] = False,
    as_json: AsJson = False,
) -> None:
    """Compare the times of two result files, or of one along a swept key."""
    from sim.results.compare import compare as compared

    if as_json and (markdown or rows is not None):
        raise InputError("--json prints every point, as JSON; leave out --markdown and --rows")
    comparison = compared(first, second, by=by)
    if as_json:
        _print_json(comparison)
        return
    for index, (title, headers, cells) in enumerate(
        _tables(comparison, by, _DEFAULT_ROWS if rows is None else rows)
    ):
        if index:
            print_out()
        (print_markdown if markdown else print_table)(headers, cells, title)
    if not comparison.count_contested():
        print_err("No point is ok on more than one side, so there are no ratios.")


def _tables(
    comparison: "Comparison", by: str | None, limit: int
) -> Iterable[tuple[str, Sequence[str], list[list[Any]]]]:
    names, keys = comparison.names, list(comparison.joined.kinds)
    contested = comparison.count_contested()
    others = len(comparison.times_us) - contested
    if points := comparison.contested(limit):
        title = (
            "Times in us."
            if contested <= limit
            else f"Times in us, at the {limit:,} points that differ most."
        )
        ratios = ["ratio"] if len(names) == 2 else [f"{name} ratio" for name in names[1:]]
        yield title, [*keys, *names, *ratios, "winner"], [_contest(comparison, point) for point in points]
    if points := comparison.uncontested(limit):
        shown = f"; the first {limit:,}" if others > limit else ""
        title = f"Points that are found, or ok, on one side at most: {others:,}{shown}."
        yield title, [*keys, *names], [_times(comparison, point) for point in points]
    title = f"Points compared: {contested:,}; ties: {comparison.ties:,}. Ratios are against {names[0]}."
    headers = [
        by or "file",
        "points",
        "ok",
        "only here",
        "wins",
        "geometric mean",
        "least ratio",
        "greatest ratio",
    ]
    cells = [
        [side.name, side.points, side.ok, side.only_here, side.wins]
        + [_ratio(ratio) for ratio in (side.geomean_ratio, side.min_ratio, side.max_ratio)]
        for side in comparison.sides
    ]
    yield title, headers, cells


def _times(comparison: "Comparison", point: int) -> list[Any]:
    from sim.results.cells import format_swept

    cells = [
        format_swept(comparison.joined.kinds[key], cell)
        for key, cell in comparison.joined.cells(point).items()
    ]
    for side, time_us in enumerate(comparison.times_us[point]):
        cells.append(comparison.status(point, side) or "absent" if isnan(time_us) else format_value(time_us))
    return cells


def _contest(comparison: "Comparison", point: int) -> list[Any]:
    winner = comparison.winners[point]
    ratios = map(_ratio, comparison.ratios[point, 1:])
    return [*_times(comparison, point), *ratios, comparison.names[winner] if winner >= 0 else "tie"]


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None or isnan(ratio) else f"{ratio:,.3f}" if ratio >= 0.1 else f"{ratio:.3g}"


def _print_json(comparison: "Comparison") -> None:
    from sim.results.compare import json_lines

    head = {
        "keys": comparison.joined.kinds,
        "sides": [side._asdict() for side in comparison.sides],
        "ties": comparison.ties,
    }
    sys.stdout.write(json.dumps(head, indent=2).removesuffix("\n}") + ',\n  "points": [')
    sys.stdout.writelines(json_lines(comparison.table()))
    sys.stdout.write("\n]}\n")
