"""`omnipipe run`."""

import re
import sys
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.base.errors import InputError, quoted
from sim.cli.options import AsJson, Jobs, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import tell

if TYPE_CHECKING:
    from sim.scenario.study import Study

Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
]


def run(
    scenario: ScenarioFile,
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The Parquet file. By default a new one in results/.")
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
    from sim.cli.progress import Progress, execution_for
    from sim.cli.rows import Tally, print_json_rows, print_result
    from sim.studies.run import recorded

    if trace_ranks is not None and not trace:
        raise InputError("there is no trace to choose ranks for; add --trace FILE", file="--trace-ranks")
    ranks = None if trace_ranks is None else _ranks(trace_ranks)
    with ExitStack() as stack:
        with redirect_stdout(sys.stderr), closing(Progress()) as progress:  # Plug-ins may print.
            study = open_study(scenario, settings, plugins)
            execution = execution_for(jobs, scheduler, bool(plugins), progress)
            _refuse_outputs(study, scenario, out, details, trace, ranks)
            path, ledger = stack.enter_context(recorded(study, out, execution))
            extras = _write_extras(study, path, details, trace, ranks)
        tally = Tally(study, ledger)
        print_json_rows(study, ledger) if as_json else print_result(study, ledger, tally)
    for file in (path, *extras):
        tell(f"Wrote {file}")
    if tally.statuses["failed"] or not tally.statuses["ok"]:
        raise typer.Exit(1)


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


def _refuse_outputs(
    study: "Study",
    scenario: Path,
    out: Path | None,
    details: bool,
    trace: Path | None,
    ranks: list[int] | None,
) -> None:
    """Whatever would keep a file from being written, before any point runs."""
    from sim.results.places import RESULTS_FOLDER, refuse_unwritable
    from sim.studies.run import inputs_of

    inputs = inputs_of(study, scenario)
    refuse_unwritable(out or RESULTS_FOLDER / "NAME-TIME.parquet", inputs)
    if details:
        from sim.studies.details import check_details

        check_details(study)
    if trace:
        from sim.studies.trace import check_trace

        if out and trace.resolve() == out.resolve():
            raise InputError("--out and --trace name the same file; give each its own", file=str(trace))
        refuse_unwritable(trace, inputs)
        check_trace(study, ranks)


def _write_extras(
    study: "Study", out: Path, details: bool, trace: Path | None, ranks: list[int] | None
) -> list[Path]:
    files = []
    if details:
        from sim.studies.details import write_details

        files += write_details(study, out)
    if trace:
        from sim.studies.trace import write_trace

        write_trace(study, trace, ranks)
        files.append(trace)
    return files
