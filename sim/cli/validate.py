"""`omnipipe validate`."""

from pathlib import Path
from typing import Annotated

import typer

from sim.cli.calibrate import Family, Nodes, Ops, Ranks, read_and_tell
from sim.cli.options import AsJson


def validate(
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE...", help="CSV tables or benchmark logs.")],
    cluster: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A cluster file or a preset. Without it, calibrate on some rows and test on the others.",
        ),
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw measured and predicted: .html, .svg or .png.")
    ] = None,
    ops: Ops = None,
    ranks: Ranks = None,
    nodes: Nodes = None,
    family: Family = None,
    as_json: AsJson = False,
) -> None:
    """Compare predictions with measurements."""
    from sim.cli.validate_collectives import report

    report(read_and_tell(tables, ops, ranks, nodes), cluster, family, chart, as_json)
