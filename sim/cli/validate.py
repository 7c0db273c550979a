"""`omnipipe validate`."""

from pathlib import Path
from typing import Annotated

import typer

from sim.base.errors import InputError
from sim.cli.calibrate import Family, Nodes, Ops, Ranks, read_and_tell
from sim.cli.options import AsJson, Force


def validate(
    tables: Annotated[
        list[Path],
        typer.Argument(metavar="TABLE...", help="CSV tables, benchmark logs, or a .jsonl of training runs."),
    ],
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
    refit: Annotated[
        bool, typer.Option("--refit", help="Training runs: fit the accelerators anew, and cross-validate.")
    ] = False,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Compare predictions with measurements."""
    if any(table.suffix.lower() in (".jsonl", ".ndjson", ".json") for table in tables):
        if tables[1:] or any((cluster, chart, ops, ranks, nodes, family)):
            raise InputError("training runs come as one table, with no option but --refit and --json")
        from sim.cli import validate_iterations

        validate_iterations.report(tables[0], refit, as_json)
        return
    if refit:
        raise InputError("--refit is for a .jsonl table of training runs; for collectives use `calibrate`")
    from sim.cli.validate_collectives import guard_chart, report

    output = guard_chart(chart, tables, cluster, force) if chart else None
    report(read_and_tell(tables, ops, ranks, nodes), cluster, family, output, as_json)
