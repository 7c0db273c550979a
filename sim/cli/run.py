"""`omnipipe run`."""

import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.base.errors import InputError
from sim.cli.options import AsJson, Force, Jobs, Plugins, ScenarioFile, Settings, naming_options, open_study
from sim.cli.output import print_err

if TYPE_CHECKING:
    from sim.scenario.study import Study
    from sim.studies.sweep.rows import RowStore

MAX_TABLE_ROWS = 100

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]


def run(
    scenario: ScenarioFile,
    settings: Settings = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="The Parquet file. By default a new one in results/.")
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    details: Annotated[
        bool, typer.Option("--details", help="Also write tables of where the time goes, beside the result.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a trace for Perfetto.")
    ] = None,
    trace_ranks: Annotated[
        str | None, typer.Option(metavar="RANKS", help="The ranks to trace, such as 0,8-15.")
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Simulate one point or a sweep, print a table, and write a Parquet file.

    A sweep that was stopped continues when the same command is given again.
    """
    from sim.studies.sweep.process import started_early

    if trace_ranks is not None and not trace:
        raise InputError("there is no trace to choose ranks for; add --trace FILE", file="--trace-ranks")
    with ExitStack() as stack:
        if jobs and jobs > 1:  # Ahead of the imports below, which each worker needs too.
            stack.enter_context(started_early(min(jobs, os.cpu_count() or 1)))
        from sim.cli.progress import Progress, execution_for, prints_aside
        from sim.studies.run import completed, inputs_of
        from sim.studies.run_files import RunFiles

        with prints_aside(), closing(Progress()) as progress:
            study = open_study(scenario, settings, plugins)
            execution = execution_for(jobs, scheduler, bool(plugins), progress)
            with naming_options("trace_ranks"):
                files = RunFiles(
                    study,
                    inputs_of(study, scenario),
                    out=out,
                    always_saves=True,
                    details=details,
                    trace=trace,
                    trace_ranks=trace_ranks,
                    force=force,
                )
            written, store = stack.enter_context(completed(study, files, execution))
        succeeded = _show(study, store, as_json)
    for file in written:
        print_err(f"Wrote {file}")
    if not succeeded:
        raise typer.Exit(1)


def _show(study: "Study", store: "RowStore", as_json: bool) -> bool:
    """Every row, or a summary if they are too many to read. True if some point is `ok` and none failed."""
    from sim.cli.rows import print_json_rows, print_rows
    from sim.cli.summary import Summary

    summary = Summary(study, store.row_groups())
    if as_json:
        print_json_rows(study, store.rows())
    elif len(study) <= MAX_TABLE_ROWS:
        print_rows(study, store.rows())
    else:
        summary.show()
    return "ok" in summary.statuses and "failed" not in summary.statuses
