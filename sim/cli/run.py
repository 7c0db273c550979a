"""`omnipipe run`."""

import re
import time
from pathlib import Path
from typing import Annotated

import typer

from sim.cli.options import AsJson, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import print_json, tell


def run(
    scenario: ScenarioFile,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The Parquet file. By default a new one in results/.")
    ] = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Simulate one point or a sweep: a table on screen, and a Parquet file."""
    from sim.cli.rows import print_rows
    from sim.studies.run import run_study

    study = open_study(scenario, settings, plugins)
    stem = re.sub(r"[^\w.-]+", "_", study.name)
    out = out or Path("results", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}.parquet")
    rows = run_study(study, out).to_pylist()
    print_json(rows) if as_json else print_rows(study, rows)
    tell(f"Wrote {out}")
    statuses = {row["status"] for row in rows}
    if "failed" in statuses or "ok" not in statuses:
        raise typer.Exit(1)
