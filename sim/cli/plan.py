"""`omnipipe plan`."""

from itertools import groupby
from typing import Any

import typer

from sim.base.units import format_size
from sim.cli.options import AsJson, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import print_json, print_out, print_table


def plan(
    scenario: ScenarioFile, settings: Settings = None, plugins: Plugins = None, as_json: AsJson = False
) -> None:
    """Show each collective's loops and scratch, and the mode and bytes of every level's steps."""
    from sim.cli.rows import format_cell
    from sim.studies.plan import plan_study

    study = open_study(scenario, settings, plugins)
    points = plan_study(study)
    if as_json:
        print_json(points)
    for point in () if as_json else points:
        if study.is_sweep:
            print_out(
                "== "
                + ", ".join(f"{key} = {format_cell(study, key, point[key])}" for key in study.sweep.keys)
            )
        if point["status"] != "ok":
            print_out(f"{point['status']}: {point['message']}\n")
        elif not point["collectives"]:
            print_out("There is no collective to plan.\n")
        for collective in point["collectives"]:
            _show(collective)
    statuses = {point["status"] for point in points}
    if "failed" in statuses or "ok" not in statuses:
        raise typer.Exit(1)


def _show(collective: dict[str, Any]) -> None:
    levels = " x ".join(f"{size} {name}" for name, size in collective["levels"].items())
    what = f"{collective['op']} of {format_size(collective['size_bytes'])}"
    print_out(f"{what} by {collective['algorithm']} on {collective['ranks']:,} ranks ({levels})")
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


def _show_steps(op: str, steps: list[dict[str, Any]], collective: dict[str, Any]) -> None:
    """A row for each step, and two columns for each level. An outer step joins its first inner one."""
    used = {step["level"] for step in steps}
    levels = sorted(used, key=lambda name: ([*collective["levels"], name].index(name), name))
    numbers = {step["step"] for step in steps}
    rows: dict[str, dict[str, list[str]]] = {}
    for step in steps:
        number = f"{step['step']}.0" if f"{step['step']}.0" in numbers else step["step"]
        mode = step["mode"] + (f" x {step['rounds']:,}" if step["rounds"] > 1 else "")
        rows.setdefault(number, {})[step["level"]] = [mode, format_size(step["size_bytes"])]
    templates = collective.get("templates", {})
    names = [f"{level} ({templates[level]})" if level in templates else level for level in levels]
    print_table(
        [op, *(header for name in names for header in (name, "per peer"))],
        [
            [number, *(cell for level in levels for cell in rows[number].get(level, ["", ""]))]
            for number in sorted(rows, key=lambda number: [int(part) for part in number.split(".")])
        ],
    )
