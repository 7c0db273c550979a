"""`omnipipe budget`."""

import shlex
from typing import Annotated, Any

import typer

from sim.base.documents import as_text
from sim.base.units import format_size, format_time
from sim.cli.groups import format_ranks
from sim.cli.options import AsJson, Plugins, ScenarioFile, Settings, naming_options, open_study
from sim.cli.output import format_value, print_out, print_table

_FIGURES = ("streams", "events", "notifies", "tasks", "sync_tasks", "workspace_bytes", "buffer_bytes")
_TITLES = {"tasks": "Queue depth"}
_MOST_HOLDERS = 4


def budget(
    scenario: ScenarioFile,
    settings: Settings = None,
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
    """Show what HCCL reserves, what the simulated schedules use, the device's limits, and how to fit them."""
    from sim.budgets.reservation import HcclOptions
    from sim.cli.rows import print_answers
    from sim.studies.budget import budget_study

    written = {"deterministic": deterministic, "aiv": aiv, "pipeline": pipeline, "offline": offline}
    with naming_options(*written):
        options = HcclOptions.parse(written)
    study = open_study(scenario, settings, plugins)
    with naming_options("rank", *written):
        answers = budget_study(study, options, rank)
    print_answers(study, answers, _show, as_json)


def _show(answer: dict[str, Any]) -> None:
    if "operations" in answer:  # Without the memory or the buffer, no schedule was built.
        _show_figures(answer)
    if "advice" in answer:
        _show_advice(answer["advice"])


def _show_advice(advice: dict[str, Any]) -> None:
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
        print_out("  " + " ".join(f"--set {shlex.quote(setting)}" for setting in settings))


def _names(names: list[str]) -> str:
    first, *others = names
    return f"{first} and {len(others)} more" if others else first


def _show_figures(answer: dict[str, Any]) -> None:
    if answer["device"] != answer["hccl_device"]:
        print_out(
            f"The device is {answer['device']}, so HCCL's figures are those for an {answer['hccl_device']}."
        )
    rows: list[list[Any]] = []
    for entry in answer["operations"]:
        slices = entry["reserved"]["pipeline_slices"]
        rows += _rows(
            _names(entry["names"]),
            f"{entry['op']} of {format_size(entry['size_bytes'])} in {entry['group']}",
            entry,
            f" ({slices} slices)" if slices else "",
        )
    for entry in answer["ranks"]:
        groups = ", ".join(entry["groups"]) or "no group"
        rows += _rows(f"each of ranks {format_ranks(entry['ranks'].tolist())}", f"in {groups}", entry)
    limits = answer["limits"] | {"tasks": answer["limits"]["queue_depth"]}
    rows.append([f"device {answer['device']}", "limit", *_figures(limits)])
    print_table(["for", "what", *(name.removesuffix("_bytes").replace("_", " ") for name in _FIGURES)], rows)


def _rows(title: str, detail: str, entry: dict[str, Any], remark: str = "") -> list[list[Any]]:
    return [
        [title, f"HCCL reserves{remark}", *_figures(entry["reserved"])],
        [f"  {detail}", "simulated", *_figures(entry["used"])],
    ]


def _figures(figures: dict[str, int | None]) -> list[Any]:
    cells = ((name, figures.get(name)) for name in _FIGURES)
    return [
        format_size(cell) if name.endswith("_bytes") and cell is not None else cell for name, cell in cells
    ]
