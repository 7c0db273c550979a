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
from sim.cli.output import plain, print_err, print_markdown, print_out, print_table
from sim.cli.table import labelled, legend_lines
from sim.cli.window import columns_of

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
            min=0, metavar="N", help=f"List at most N points in each table. By default {_DEFAULT_ROWS}."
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
    keys = {*comparison.joined.kinds, by or "file"}
    legend = {}
    if columns_of(sys.stdout) and not markdown:  # The names are in headers too, so they get labels here.
        sides = labelled([plain(name) for name in comparison.names])
        comparison.names, legend = sides.cells, sides.legend
    for index, (title, headers, cells) in enumerate(
        _tables(comparison, by, _DEFAULT_ROWS if rows is None else rows)
    ):
        if index:
            print_out()
        if markdown:
            print_markdown(headers, cells, title)
        else:
            print_table(headers, cells, title, keys=max(len(keys.intersection(headers)), 1), context=keys)
    for line in legend_lines(legend):
        print_out(line)
    if not comparison.count_contested():
        print_err("No point is ok on more than one side, so there are no ratios.")


def _tables(
    comparison: "Comparison", by: str | None, limit: int
) -> Iterable[tuple[str, Sequence[str], list[list[Any]]]]:
    names, keys = comparison.names, list(comparison.joined.kinds)
    contested = comparison.count_contested()
    others = len(comparison.times_us) - contested
    times, differing = [f"{name} (us)" for name in names], comparison.count_differing()
    if points := comparison.differing(limit):
        shown = f"; here are the {limit:,} that differ most" if differing > limit else ""
        title = f"Points whose times differ: {differing:,}{shown}."
        ratios = ["ratio"] if len(names) == 2 else [f"{name} ratio" for name in names[1:]]
        yield title, [*keys, *times, *ratios, "winner"], [_contest(comparison, point) for point in points]
    if comparison.figures and (points := comparison.differing(limit, or_in_figures=True)):
        yield _figures(comparison, points, by)
    if points := comparison.uncontested(limit):
        shown = f"; the first {limit:,}" if others > limit else ""
        title = f"Points that are found, or ok, on one side at most: {others:,}{shown}."
        yield title, [*keys, *times], [_times(comparison, point) for point in points]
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
        [name, side.points, side.ok, side.only_here, side.wins]
        + [_ratio(ratio) for ratio in (side.geomean_ratio, side.min_ratio, side.max_ratio)]
        for name, side in zip(names, comparison.sides, strict=True)
    ]
    yield title, headers, cells


def _figures(
    comparison: "Comparison", points: Sequence[int], by: str | None
) -> tuple[str, Sequence[str], list[list[Any]]]:
    """The workload's own figures, with a row for each side of a point. Those that are all 0 are left out."""
    from sim.cli.rows import figure_cell, figure_header

    places = [(point, side) for point in points for side in range(len(comparison.names))]
    places = [place for place in places if not isnan(comparison.times_us[place])]
    names = [name for name in comparison.figures if any(comparison.figure(*at, name) for at in places)]
    rows = [
        [*_keys(comparison, point), comparison.names[side]]
        + [figure_cell(name, comparison.figure(point, side, name)) for name in names]
        for point, side in places
    ]
    headers = [*comparison.joined.kinds, by or "file", *map(figure_header, names)]
    return "The workload's figures, where the sides differ.", headers, rows


def _keys(comparison: "Comparison", point: int) -> list[Any]:
    from sim.results.cells import format_swept

    joined = comparison.joined
    return [format_swept(joined.kinds[key], cell) for key, cell in joined.cells(point).items()]


def _times(comparison: "Comparison", point: int) -> list[Any]:
    cells = _keys(comparison, point)
    for side, time_us in enumerate(comparison.times_us[point]):
        cells.append(comparison.status(point, side) or "absent" if isnan(time_us) else time_us)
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
