"""`omnipipe run`."""

import os
import re
from contextlib import ExitStack, closing
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.base.errors import InputError, quoted, refuse_past_limit
from sim.cli.options import AsJson, Force, Jobs, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import print_err

if TYPE_CHECKING:
    from sim.base.outputs import Output
    from sim.scenario.study import Study
    from sim.studies.sweep.execute import Execution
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
    """Simulate one point or a sweep: a table on screen, and a Parquet file.

    A sweep that was stopped carries on when the same command is given again.
    """
    from sim.studies.sweep.process import started_early

    if trace_ranks is not None and not trace:
        raise InputError("there is no trace to choose ranks for; add --trace FILE", file="--trace-ranks")
    with ExitStack() as stack:
        if jobs and jobs > 1:  # Ahead of the imports below, which each worker needs too.
            stack.enter_context(started_early(min(jobs, os.cpu_count() or 1)))
        from sim.cli.progress import Progress, execution_for, prints_aside
        from sim.results.details_files import remove_stale_details
        from sim.studies.run import ok_points, recorded

        ranks = None if trace_ranks is None else _ranks(trace_ranks)
        with prints_aside(), closing(Progress()) as progress:
            study = open_study(scenario, settings, plugins)
            execution = execution_for(jobs, scheduler, bool(plugins), progress)
            output, trace_output = _guard_outputs(study, scenario, out, details, trace, force)
            _refuse_extras(study, execution, details, trace, ranks)
            result, store = stack.enter_context(recorded(study, output, execution))
            extras = []
            if details:
                from sim.studies.details.write import write_details

                extras = write_details(study, result, ok_points(study, store), jobs, force)
            # Only now, so that a new table has taken the permissions of the old one.
            remove_stale_details(result.path, keep=extras)
            if trace_output:
                from sim.studies.details.trace import write_trace

                write_trace(study, trace_output, ranks, ok_points(study, store))
                extras.append(trace_output.path)
        succeeded = _show(study, store, as_json)
    for file in (result.path, *extras):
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


def _ranks(text: str) -> list[int]:
    from sim.studies.details.trace import MAX_RANKS

    ranks: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text.strip("[]")).replace(",", " ").split() or [""]:
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"expected ranks like 0,8-15, got {quoted(text)}", file="--trace-ranks")
        refuse_past_limit(len(span), MAX_RANKS, f"ranks ({part})", file="--trace-ranks")
        ranks += span
    return ranks


def _guard_outputs(
    study: "Study", scenario: Path, out: str | None, details: bool, trace: Path | None, force: bool
) -> tuple["Output | None", "Output | None"]:
    """The places of the result and the trace. Every file of the run is guarded before any point runs."""
    from sim.base.outputs import guard
    from sim.results.details_files import DETAIL_TABLE, path_of
    from sim.results.paths import RESULTS_FOLDER
    from sim.studies.run import guard_result, inputs_of

    inputs = inputs_of(study, scenario)
    result = guard_result(RESULTS_FOLDER / "NAME-TIME.parquet" if out is None else out, inputs, force)
    outputs, trace_output = [result], None
    if details:
        from sim.studies.details.write import table_names

        for table in table_names(study):
            outputs.append(guard(path_of(result.path, table), DETAIL_TABLE, inputs, force=force))
    if trace:
        from sim.studies.details.trace import TRACE

        outputs.append(trace_output := guard(trace, TRACE, inputs, force=force))
    for first, second in permutations(outputs, 2):
        if first.path.resolve().is_relative_to(second.path.resolve()):
            message = f"{first.path} needs the same file name; give each output of the run its own"
            raise InputError(message, file=str(second.path))
    return None if out is None else result, trace_output


def _refuse_extras(
    study: "Study", execution: "Execution", details: bool, trace: Path | None, ranks: list[int] | None
) -> None:
    if details:
        from sim.studies.details.write import check_details

        execution.try_out(study, check_details)
    if trace:
        from sim.studies.details.trace import check_trace

        execution.try_out(study, partial(check_trace, ranks=ranks))
