"""`omnipipe check`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.base.errors import InputError
from sim.cli.options import AsJson, Force, Jobs, Plugins, Settings, open_study
from sim.cli.output import escaped, print_err, print_json, print_markdown, print_out, print_unbroken
from sim.cli.run import Scheduler

if TYPE_CHECKING:
    from sim.results.verdict import Change, Verdict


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
    update: Annotated[bool, typer.Option("--update", help="Write new baselines.")] = False,
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Also save the current result, to this file or in this folder."),
    ] = None,
    force: Force = False,
    settings: Settings = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    plugins: Plugins = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the report as Markdown, for a pull request.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run scenarios against their baselines, and exit 1 on a regression."""
    from sim.cli.progress import Progress, execution_for, prints_aside
    from sim.studies.check import Gate, tolerance_of
    from sim.studies.progress import in_parts

    if as_json and markdown:
        raise InputError("the report is either JSON or Markdown; leave out --json or --markdown")
    verdicts = []
    with closing(Progress()) as progress:
        execution = execution_for(jobs, scheduler, bool(plugins), progress)
        gate = Gate(tolerance_of(tolerance), fail_on_improvement, update, execution, force)
        with prints_aside():
            pending = gate.check(
                [(file, open_study(file, settings, plugins)) for file in scenarios], baseline, out
            )
        for _ in in_parts(scenarios, progress):
            with prints_aside():
                verdicts.append(next(pending))
            if not update and (refusal := verdicts[-1].refusal()):
                print_err(f"error: {refusal}")
            elif not (as_json or markdown):
                print_out(str(verdicts[-1]))
    if as_json:
        print_json([_as_data(verdict) for verdict in verdicts])
    if markdown:
        _print_report(verdicts, update)
    for verdict in verdicts:
        if verdict.saved:
            print_err(f"Wrote {verdict.saved}")
    if not update and any(verdict.other_work for verdict in verdicts):
        raise typer.Exit(2)
    if not all(verdicts):
        if not update:
            print_err("If these changes are meant, accept them with --update.")
        raise typer.Exit(1)


def _print_report(verdicts: "list[Verdict]", update: bool) -> None:
    """A row for each scenario, and then a section for each one that has more to say."""
    failed = sum(not verdict for verdict in verdicts)
    outcome = f"{failed:,} of {len(verdicts):,} failed" if failed else "updated" if update else "passed"
    print_unbroken(f"### Performance check: {outcome}\n")
    rows = [[each.name, each.outcome, each.counts, each.baseline] for each in verdicts]
    title = f"The tolerance is {verdicts[0].tolerance * 100:g}%."
    print_markdown(["scenario", "outcome", "points", "baseline"], rows, title)
    for verdict in verdicts:
        if (
            verdict.differences
            or verdict.inputs
            or verdict.regressions
            or verdict.improvements
            or verdict.notes
        ):
            print_unbroken(f"\n#### Scenario {escaped(verdict.name)}")
            _print_changes(verdict)
    if failed and not update:
        print_unbroken("\nIf these changes are meant, accept them with `omnipipe check --update`.")


def _print_changes(verdict: "Verdict") -> None:
    if verdict.differences:
        print_unbroken()
        title = f"Points with other work, whose times cannot be compared: {verdict.other_work:,}."
        print_markdown(["what differs"], [[text] for text in verdict.differences], title)
    if verdict.inputs:
        print_unbroken()
        title = f"Inputs that differ from the baseline's: {len(verdict.inputs):,}."
        print_markdown(["input"], [[text] for text in verdict.listed_inputs], title)
    for what, verb, changes, count in (
        ("worse", "grew", verdict.regressions, verdict.regressed),
        ("better", "fell", verdict.improvements, verdict.improved),
    ):
        if changes:
            print_unbroken()
            shown = f"; here are {len(changes):,} of them" if count > len(changes) else ""
            rows = [
                [change.place, _told(change), "; ".join(map(str, change.parts)) or None] for change in changes
            ]
            print_markdown(
                ["point", "change", f"what {verb}"], rows, f"Points that are {what}: {count:,}{shown}."
            )
    for note in verdict.notes:
        print_unbroken(f"\nNote: {escaped(note)}.")


def _told(change: "Change") -> str:
    return f"{change.what}; algorithm used: {change.algorithms}" if change.algorithms else change.what


def _as_data(verdict: "Verdict") -> dict[str, Any]:
    return asdict(verdict) | {
        name: [change._asdict() | {"parts": [part._asdict() for part in change.parts]} for change in changes]
        for name, changes in (("regressions", verdict.regressions), ("improvements", verdict.improvements))
    }
