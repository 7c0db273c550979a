"""`omnipipe check`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.cli.options import AsJson, Force, Jobs, Plugins, Settings, open_study
from sim.cli.output import print_json, say, tell
from sim.cli.run import Scheduler

if TYPE_CHECKING:
    from sim.results.verdict import Verdict


def check(
    scenarios: Annotated[list[Path], typer.Argument(metavar="SCENARIO...", help="Scenario files.")],
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="The baseline, or a folder of them. By default results/baselines/."
        ),
    ] = None,
    tolerance: Annotated[
        str, typer.Option(metavar="SHARE", help="How much a time or a budget may grow.")
    ] = "1%",
    fail_on_improvement: Annotated[
        bool, typer.Option("--fail-on-improvement", help="Fail on gains too, so that baselines stay current.")
    ] = False,
    update: Annotated[bool, typer.Option("--update", help="Write the baselines anew.")] = False,
    force: Force = False,
    settings: Settings = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Run scenarios against their baselines, and exit 1 on a regression."""
    from sim.cli.progress import Progress, execution_for, prints_aside
    from sim.studies.check import Gate, tolerance_of

    verdicts = []
    with closing(Progress()) as progress:
        execution = execution_for(jobs, scheduler, bool(plugins), progress)
        gate = Gate(tolerance_of(tolerance), fail_on_improvement, update, execution, force)
        with prints_aside():
            pending = gate.check(
                [(file, open_study(file, settings, plugins)) for file in scenarios], baseline
            )
        for _ in scenarios:
            with prints_aside():
                verdicts.append(next(pending))
            if not as_json:
                say(str(verdicts[-1]))
    if as_json:
        print_json([_as_data(verdict) for verdict in verdicts])
    if not all(verdicts):
        if not update:
            tell("If these changes are meant, accept them with --update.")
        raise typer.Exit(1)


def _as_data(verdict: "Verdict") -> dict[str, Any]:
    return asdict(verdict) | {
        "regressions": [change._asdict() for change in verdict.regressions],
        "improvements": [change._asdict() for change in verdict.improvements],
    }
