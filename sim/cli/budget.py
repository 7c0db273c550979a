"""`omnipipe budget`."""

import json
import shlex
import sys
from collections import defaultdict
from functools import partial
from itertools import chain
from typing import Annotated, Any
from zlib import crc32

import typer

from sim.base.units import format_size, format_time
from sim.cli.groups import format_ranks
from sim.cli.options import AsJson, Plugins, Points, ScenarioFile, Settings, naming_options, open_study
from sim.cli.output import format_value, print_arguments, print_out, print_table
from sim.cli.plan import format_collectives
from sim.cli.window import columns_of

_FIGURES = ("streams", "events", "notifies", "tasks", "sync_tasks", "workspace_bytes", "buffer_bytes")
_TITLES = {"tasks": "Queue depth"}
_MOST_HOLDERS = 4
_MOST_REPEATED = 3
"""A point of at most so many operations lists them, even if an earlier point has."""


def budget(
    scenario: ScenarioFile,
    settings: Settings = None,
    points: Points = None,
    rank: Annotated[int | None, typer.Option(metavar="N", help="Show only this rank's totals.")] = None,
    deterministic: Annotated[
        str, typer.Option(metavar="OPTION", help="HCCL's deterministic option: disable, enable or strict.")
    ] = "disable",
    aiv: Annotated[
        str, typer.Option(metavar="MODE", help="Use of the vector cores: none, aiv, aiv_rdma or aiv_only.")
    ] = "none",
    pipeline: Annotated[bool, typer.Option("--pipeline", help="Let HCCL cut pipeline slices.")] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Count streams as HCCL does when it compiles without devices.")
    ] = False,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Compare the streams, tasks and buffers that a job needs with the device's limits, and advise."""
    from sim.budgets.reservation import HcclOptions
    from sim.cli.rows import print_answers
    from sim.studies.budget import budget_study

    written = {"deterministic": deterministic, "aiv": aiv, "pipeline": pipeline, "offline": offline}
    with naming_options(*written):
        options = HcclOptions.parse(written)
    study = open_study(scenario, settings, plugins)
    with naming_options("rank", "point", *written):
        answers = budget_study(study, options, rank, points)
    print_answers(study, answers, partial(_show, first_points={}), as_json)


def _show(answer: dict[str, Any], first_points: dict[str, int]) -> None:
    if "operations" in answer:  # Without the memory or the buffer, no schedule was built.
        _show_figures(answer, first_points)
    if "advice" in answer:
        _show_advice(answer["advice"])


def _show_advice(advice: dict[str, Any]) -> None:
    from sim.base.documents import as_text

    waits = advice["time_us"] is not None
    for limit in advice["limits"]:
        resource, holders = limit["resource"], limit["holders"]
        text = format_size if resource in ("buffer", "memory") else format_value
        purpose = "to run without waiting" if waits else "to fit"
        print_out(
            f"{_TITLES.get(resource, resource.capitalize())}: a rank needs {text(limit['need'])} {purpose}, "
            f"and the limit is {text(limit['limit'])}. The holders are:"
        )
        for holder in holders[:_MOST_HOLDERS]:
            print_out(f"  {text(holder['amount'])}: {_names(holder['names'])}, {holder['what']}")
        if len(holders) > _MOST_HOLDERS:
            print_out(f"  and {len(holders) - _MOST_HOLDERS} more")
    if advice["changes"][0]["target"] != "job":
        print_out(
            f"No change to the job was found that {'ends the wait and is faster' if waits else 'fits'}."
        )
    for change in advice["changes"]:
        before = f", not {format_time(advice['time_us'])}" if waits else ""
        memory = f" and {format_size(change['memory_bytes'])} ({change['fit']})" if "fit" in change else ""
        print_out(
            f"With the smallest change to the {change['target']}, it takes "
            f"{format_time(change['time_us'])}{before}{memory}:"
        )
        settings = (f"{key}={as_text(value)}" for key, value in change["settings"].items())
        print_arguments([f"--set {shlex.quote(setting)}" for setting in settings], "  ")


def _names(names: list[str]) -> str:
    first, *others = names
    return f"{first} and {len(others)} more" if others else first


def _show_figures(answer: dict[str, Any], first_points: dict[str, int]) -> None:
    """Show each operation once. `first_points` has, for each one shown so far, the point it stands under."""
    if answer["device"] != answer["hccl_device"]:
        print_out(
            f"The device is {answer['device']}, so HCCL's figures are those for an {answer['hccl_device']}."
        )
    number, operations = answer["point_number"], _alike(answer["operations"], but="names")
    totals = [entry | {"ranks": crc32(entry["ranks"].tobytes())} for entry in answer["ranks"]]
    table = json.dumps([list(operations), totals, answer["limits"]], default=str)
    if (point := first_points.setdefault(table, number)) != number:
        print_out(f"The figures are those of point {point}.")
        return
    entries: list[tuple[str, str, dict[str, Any]]] = []
    known: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for mark, alike in operations.items():
        first = alike[0]
        if (point := first_points.setdefault(mark, number)) != number and len(operations) > _MOST_REPEATED:
            known[point].append(first)
            continue
        names = list(dict.fromkeys(name for entry in alike for name in entry["names"]))
        entries.append(
            (_names(names), f"{first['op']} of {format_size(first['size_bytes'])} in {first['group']}", first)
        )
    for alike in _alike(answer["ranks"], but="ranks").values():
        sets = [entry["ranks"].tolist() for entry in alike]
        if (ranks := sorted(chain(*sets)))[-1] - ranks[0] < len(
            ranks
        ):  # They have no gap, so one list will do.
            sets = [ranks]
        groups = ", ".join(alike[0]["groups"]) or "no group"
        entries.append((f"each of ranks {', '.join(map(format_ranks, sets))}", f"in {groups}", alike[0]))
    for point, shown in known.items():
        print_out(f"As at point {point}: {format_collectives(shown)}")
    _print_entries(entries, answer)


def _alike(entries: list[dict[str, Any]], but: str) -> dict[str, list[dict[str, Any]]]:
    """The entries, grouped by all that they hold but one key."""
    groups = defaultdict(list)
    for entry in entries:
        groups[json.dumps(entry | {but: None}, default=str)].append(entry)
    return groups


def _print_entries(entries: list[tuple[str, str, dict[str, Any]]], answer: dict[str, Any]) -> None:
    """Two rows for each title and detail. On a terminal the two texts make a line above them."""
    rows: list[list[Any]] = []
    headings = {}
    for title, detail, entry in entries:
        slices = entry["reserved"].get("pipeline_slices")
        remark = f" ({slices} slices)" if slices else ""
        headings[len(rows)] = f"{title}: {detail}{remark}"
        rows.append([title, "HCCL reserves", remark, *_figures(entry["reserved"])])
        rows.append([f"  {detail}", "simulated", "", *_figures(entry["used"])])
    headings[len(rows)] = device = f"device {answer['device']}"
    rows.append(
        [device, "limit", "", *_figures(answer["limits"] | {"tasks": answer["limits"]["queue_depth"]})]
    )
    headers = [name.removesuffix("_bytes").replace("_", " ") for name in _FIGURES]
    if columns_of(sys.stdout):
        print_table(["", *headers], [[f"  {what}", *cells] for _, what, _, *cells in rows], headings=headings)
    else:
        print_table(
            ["for", "what", *headers], [[text, what + remark, *cells] for text, what, remark, *cells in rows]
        )


def _figures(figures: dict[str, int | None]) -> list[Any]:
    cells = ((name, figures.get(name)) for name in _FIGURES)
    return [
        format_size(cell) if name.endswith("_bytes") and cell is not None else cell for name, cell in cells
    ]
