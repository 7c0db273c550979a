"""`omnipipe report`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from sim.cli.options import Force
from sim.cli.output import print_err


def report(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULTS...", help="Result files. The first is the baseline.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An .html, .svg or .png file. By default a page beside the last."),
    ] = None,
    charts: Annotated[
        list[str] | None,
        typer.Option(
            "--chart",
            metavar="NAME",
            help="Only this chart: changes, time, bandwidth, exposed, winners, choices, breakdown, memory, "
            "links, load, timeline or ranks. Repeatable.",
        ),
    ] = None,
    points: Annotated[
        list[int] | None,
        typer.Option("--point", metavar="N", help="Show the steps of this row, counted from 0. Repeatable."),
    ] = None,
    force: Force = False,
) -> None:
    """Draw charts of result files, as a page that works offline or as a picture."""
    from sim.base.errors import InputError
    from sim.cli.progress import Progress
    from sim.studies.report import compose

    path = out or results[-1].parent / f"{results[-1].stem}.html"
    if out is None and not force and path.exists():
        raise InputError(
            "this file exists; name another with --out, or replace it with --force", file=str(path)
        )
    with closing(Progress()) as progress:
        compose.report(results, path, charts=charts, points=points, force=force, watcher=progress)
    print_err(f"Wrote {path}")
