"""`omnipipe plan`."""

import json
from collections import defaultdict
from itertools import groupby
from typing import Any

import typer

from sim.base.units import format_size
from sim.cli.options import AsJson, Plugins, Points, ScenarioFile, Settings, naming_options, open_study
from sim.cli.output import print_json, print_out, print_table

_Entry = dict[str, Any]

_MOST_IN_FULL = 3
"""Of a point with more distinct collectives, those that differ only in size share a table."""
_MOST_STEPS_IN_A_ROW = 32


def plan(
    scenario: ScenarioFile,
    settings: Settings = None,
    points: Points = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
) -> None:
    """Show each collective's loops and scratch, and the mode and bytes of every level's steps."""
    from sim.cli.rows import point_title
    from sim.studies.plan import plan_study

    study = open_study(scenario, settings, plugins)
    with naming_options("point"):
        answers = plan_study(study, points)
    if as_json:
        print_json(answers)
    first_points: dict[str, int] = {}
    numbers = dict.fromkeys(points or range(len(study)))
    for number, answer in () if as_json else zip(numbers, answers, strict=True):
        if study.is_sweep:
            print_out(point_title(study, {key: answer[key] for key in study.sweep.keys}, number))
        if answer["status"] != "ok":
            print_out(f"{answer['status']}: {answer['message']}\n")
        elif not answer["collectives"]:
            print_out("There is no collective to plan.\n")
        _show_point(number, answer["collectives"], first_points)
    statuses = {answer["status"] for answer in answers}
    if "failed" in statuses or "ok" not in statuses:
        raise typer.Exit(1)


def _show_point(number: int, collectives: list[_Entry], first_points: dict[str, int]) -> None:
    """Show each plan once. `first_points` has, for each plan shown so far, the point that it stands under."""
    distinct = {_mark(collective): collective for collective in collectives}
    by_point = defaultdict(list)
    for mark, collective in distinct.items():
        by_point[first_points.setdefault(mark, number)].append(collective)
    fresh, kinds = by_point.pop(number, []), defaultdict(list)
    for point, known in by_point.items():
        print_out(f"As at point {point}: {format_collectives(known)}\n")
    for collective in fresh:
        if len(distinct) > _MOST_IN_FULL and (kind := _kind(collective)):
            kinds[kind].append(collective)
        else:
            _show(collective)
    for alike in kinds.values():
        # One collective of many steps is easier to read with a row for each step.
        if len(alike) == 1 and len(alike[0]["loops"][0]["steps"]) > _MOST_IN_FULL:
            _show(alike[0])
        else:
            _show_sizes(alike)


def _mark(value: object) -> str:
    return json.dumps(value, default=str)


def format_collectives(collectives: list[_Entry]) -> str:
    """Such as `all_gather of 1 MiB, 4 MiB; all_reduce of 4 B`."""
    sizes = defaultdict(set)
    for collective in collectives:
        sizes[collective["op"]].add(collective["size_bytes"])
    return "; ".join(
        f"{op} of {', '.join(dict.fromkeys(map(format_size, sorted(own))))}" for op, own in sizes.items()
    )


def _kind(collective: _Entry) -> str | None:
    """What the collectives of one table have in common. None if a loop of this one is too much for a row."""
    steps = {tuple(map(_step_header, loop["steps"])) for loop in collective["loops"]}
    if "templates" in collective or len(steps) != 1 or len(*steps) > _MOST_STEPS_IN_A_ROW:
        return None
    own = (
        ("size_bytes", "loops")
        if len(collective.get("shares", ())) > 1
        else ("size_bytes", "loops", "shares")
    )
    return _mark([{key: collective[key] for key in collective if key not in own}, *steps])


def _step_header(step: _Entry) -> str:
    return f"{step['step']}: {step['level']} {_mode(step)}"


def _mode(step: _Entry) -> str:
    return f"{step['mode']} x {step['rounds']:,}" if step["rounds"] > 1 else str(step["mode"])


def _show_sizes(collectives: list[_Entry]) -> None:
    """A row for each loop of each size, and a column for each step, with its bytes per peer."""
    first = collectives[0]
    _show_head(first, first["op"])
    print_table(
        ["size", "loops", "per block", "buffer", *map(_step_header, first["loops"][0]["steps"])],
        [
            [
                "" if at else format_size(collective["size_bytes"]),
                loop["count"],
                *(format_size(loop[key]) for key in ("block_bytes", "buffer_bytes")),
                *(format_size(step["size_bytes"]) for step in loop["steps"]),
            ]
            for collective in sorted(collectives, key=lambda collective: collective["size_bytes"])
            for at, loop in enumerate(collective["loops"])
        ],
        keys=2,
    )
    print_out()


def _show_head(collective: _Entry, what: str) -> None:
    levels = " x ".join(f"{size} {name}" for name, size in collective["levels"].items())
    algorithm, _, comment = collective["algorithm"].partition(" # ")
    print_out(f"{what} by {algorithm} on {collective['ranks']:,} ranks ({levels})")
    if comment:
        print_out(f"Choice: {comment}")
    if "paths" in (choice := collective.get("choice", {})):
        print_out(f"Chunks in a loop: {choice['chunks']}. Paths: {choice['paths']}")
    elif choice:
        sizes = " x ".join(map(str, choice["sizes"]))
        print_out(f"Machine: {collective['machine']}. HCCL sees this group as {choice['machine']}, {sizes}")
    elif collective["machine"] not in ("mesh", "clos", "mesh_clos", "three_level"):
        print_out(f"Machine: {collective['machine']}")
    if message := collective.get("message"):
        print_out(f"Note: {message}")
    print_out(f"Per rank: {collective['streams']:,} streams, {collective['notifies']:,} notifies")
    if len(shares := collective.get("shares", ())) > 1:
        print_out(
            "Shares: " + ", ".join(f"{share['ranks']:,} of {share['size_bytes']:,} B" for share in shares)
        )
    for op, rates in collective.get("planning_gb_per_s", {}).items():
        print_out(
            f"Per-peer GB/s believed in {op}: " + ", ".join(f"{name} {r:.4g}" for name, r in rates.items())
        )


def _show(collective: _Entry) -> None:
    _show_head(collective, f"{collective['op']} of {format_size(collective['size_bytes'])}")
    if not collective["loops"]:
        print_out("Nothing moves.")
    for loop in collective["loops"]:
        scratch = [f"{name} {format_size(n)}" for name, n in loop.get("scratch_bytes", {}).items() if n]
        loops = f"{loop['count']:,} loops" if loop["count"] > 1 else "1 loop"
        room = f"{format_size(loop['buffer_bytes'])} of buffer"
        room += f" (scratch: {', '.join(scratch)})" if scratch else ""
        print_out(f"\n{loops} of {format_size(loop['block_bytes'])} per block, in {room}")
        for op, steps in groupby(loop["steps"], key=lambda step: step["op"]):
            _show_steps(op, list(steps), collective)
    print_out()


def _show_steps(op: str, steps: list[_Entry], collective: _Entry) -> None:
    """A row for each step, and two columns for each level. An outer step joins its first inner one."""
    used = {step["level"] for step in steps}
    levels = sorted(used, key=lambda name: ([*collective["levels"], name].index(name), name))
    numbers = {step["step"] for step in steps}
    rows: dict[str, dict[str, list[str]]] = {}
    for step in steps:
        number = f"{step['step']}.0" if f"{step['step']}.0" in numbers else step["step"]
        rows.setdefault(number, {})[step["level"]] = [_mode(step), format_size(step["size_bytes"])]
    templates = collective.get("templates", {})
    names = [f"{level} ({templates[level]})" if level in templates else level for level in levels]
    print_table(
        [op, *(header for name in names for header in (name, "per peer"))],
        [
            [number, *(cell for level in levels for cell in rows[number].get(level, ["", ""]))]
            for number in sorted(rows, key=lambda number: [int(part) for part in number.split(".")])
        ],
    )
