"""`omnipipe groups`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import typer

from sim.cli.options import AsJson, ScenarioFile, Settings, naming_options, parse_settings
from sim.cli.output import print_out, print_table

_LISTED_RANKS = 8


def groups(
    scenario: ScenarioFile,
    settings: Settings = None,
    rank: Annotated[int, typer.Option(metavar="N", help="Show the groups of this rank.")] = 0,
    kind: Annotated[
        str | None, typer.Option(metavar="NAME", help="List every group of this kind in full.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the rank groups, the levels that each kind spans, and one rank's memberships."""
    from sim.cli.rows import print_answers
    from sim.scenario.study import Study
    from sim.studies.groups import groups_of_study, with_a_workload

    study = Study(scenario, with_a_workload(scenario, parse_settings(settings)), settings_name="--set")
    with naming_options("rank", "kind"):
        answers = groups_of_study(study, rank, kind)
    print_answers(study, answers, partial(_show, in_full=kind is not None), as_json)


def _show(answer: dict[str, Any], in_full: bool) -> None:
    print_out(f"{answer['ranks']:,} ranks: {_format_grid(answer['levels'])}")
    if answer["parallel"]:
        print_out(", ".join(f"{key} {value}" for key, value in answer["parallel"].items()))
    print_out()
    rank = answer["rank"]
    rows = [
        [
            *(kind[key] for key in ("kind", "count", "size")),
            _format_grid(kind["shape"]) if kind["shape"] else f"{', '.join(kind['spans'])} (uneven)",
            kind["group_rank"],
            None
            if kind["group_index"] is None
            else format_ranks(kind["groups"][kind["group_index"]].tolist()),
        ]
        for kind in answer["kinds"]
    ]
    print_table(["kind", "groups", "ranks each", "spans", f"rank {rank} is member", "of the group"], rows)
    if in_full:
        print_out()
        print_out("\n".join(map(str, answer["kinds"][0]["groups"].tolist())))


def _format_grid(sizes: Mapping[str, int]) -> str:
    return " × ".join(f"{name} {size:,}" for name, size in sizes.items() if size > 1) or "-"


def format_ranks(ranks: Sequence[int]) -> str:
    """A list of ranks, with the middle of a long one left out."""
    if len(ranks) <= _LISTED_RANKS:
        return str(list(ranks))
    return f"[{', '.join(map(str, ranks[: _LISTED_RANKS - 4]))}, ..., {ranks[-1]}]"
