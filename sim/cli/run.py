"""`omnipipe run`."""

import os
import re
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.base.errors import InputError, quoted
from sim.cli.options import AsJson, Jobs, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import tell

if TYPE_CHECKING:
    from sim.scenario.study import Study
    from sim.studies.sweep.execute import Execution
    from sim.studies.sweep.ledger import Ledger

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
    as_json: AsJson = False,
) -> None:
    """Simulate one point or a sweep: a table on screen, and a Parquet file.

    A sweep that was stopped carries on when the same command is given again.
    """
    from sim.studies.sweep.child import started_early

    if trace_ranks is not None and not trace:
        raise InputError("there is no trace to choose ranks for; add --trace FILE", file="--trace-ranks")
    with ExitStack() as stack:
        if jobs and jobs > 1:  # Ahead of the imports below, which each worker needs too.
            stack.enter_context(started_early(min(jobs, os.cpu_count() or 1)))
        from sim.cli.progress import Progress, execution_for, prints_aside
        from sim.results.places import result_path
        from sim.studies.run import recorded

        path = None if out is None else result_path(out)
        ranks = None if trace_ranks is None else _ranks(trace_ranks)
        with prints_aside(), closing(Progress()) as progress:
            study = open_study(scenario, settings, plugins)
            execution = execution_for(jobs, scheduler, bool(plugins), progress)
            _refuse_outputs(study, scenario, path, trace)
            _refuse_extras(study, execution, details, trace, ranks)
            path, ledger = stack.enter_context(recorded(study, path, execution))
            extras = _write_extras(study, path, jobs, details, trace, ranks)
        succeeded = _show(study, ledger, as_json)
    for file in (path, *extras):
        tell(f"Wrote {file}")
    if not succeeded:
        raise typer.Exit(1)


def _show(study: "Study", ledger: "Ledger", as_json: bool) -> bool:
    """Every row, or a summary if they are too many to read. True if some point is `ok` and none failed."""
    from sim.cli.rows import print_json_rows, print_rows
    from sim.cli.summary import Summary

    summary = Summary(study, ledger.batches())
    if as_json:
        print_json_rows(study, ledger.rows())
    elif len(study) <= MAX_TABLE_ROWS:
        print_rows(study, ledger.rows())
    else:
        summary.show()
    return "ok" in summary.statuses and "failed" not in summary.statuses


def _ranks(text: str) -> list[int]:
    from sim.studies.trace import MAX_RANKS

    ranks: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text.strip("[]")).replace(",", " ").split() or [""]:
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"expected ranks like 0,8-15, got {quoted(text)}", file="--trace-ranks")
        if len(span) > MAX_RANKS:
            raise InputError(f"{part} is past the limit of {MAX_RANKS:,} ranks", file="--trace-ranks")
        ranks += span
    return ranks


def _refuse_outputs(study: "Study", scenario: Path, out: Path | None, trace: Path | None) -> None:
    """Whatever would keep a file from being written, before any point runs."""
    from sim.results.places import RESULTS_FOLDER, refuse_unwritable
    from sim.studies.run import inputs_of

    for file in filter(None, (out or RESULTS_FOLDER / "NAME-TIME.parquet", trace)):
        refuse_unwritable(file, inputs_of(study, scenario))
    if out and trace and trace.resolve() == out.resolve():
        raise InputError("--out and --trace name the same file; give each its own", file=str(trace))


def _refuse_extras(
    study: "Study", execution: "Execution", details: bool, trace: Path | None, ranks: list[int] | None
) -> None:
    if details:
        from sim.studies.details import check_details

        execution.try_out(study, check_details)
    if trace:
        from sim.studies.trace import check_trace

        execution.try_out(study, partial(check_trace, ranks=ranks))


def _write_extras(
    study: "Study", out: Path, jobs: int | None, details: bool, trace: Path | None, ranks: list[int] | None
) -> list[Path]:
    files = []
    if details:
        from sim.studies.details import write_details

        files += write_details(study, out, jobs)
    if trace:
        from sim.studies.details import ok_points
        from sim.studies.trace import write_trace

        write_trace(study, trace, ranks, ok_points(out))
        files.append(trace)
    return files
