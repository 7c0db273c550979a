"""`omnipipe tune`."""

from __future__ import annotations

import shlex
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.base.errors import InputError
from sim.base.units import format_size, format_time
from sim.cli.options import AsJson, Force, Jobs, Plugins, ScenarioFile, Settings, open_study
from sim.cli.output import print_arguments, print_err, print_json, print_out, print_table

if TYPE_CHECKING:
    from sim.base.types import Row
    from sim.scenario.study import Study
    from sim.studies.tune.collective import Tuning


_SPLIT_TITLES = {"hccl": "HCCL's default", "ddp": "DDP's buckets", "scenario": "this scenario's"}


def tune(
    scenario: ScenarioFile,
    settings: Settings = None,
    jobs: Jobs = None,
    plugins: Plugins = None,
    as_json: AsJson = False,
    export: Annotated[
        str | None,
        typer.Option(
            metavar="nccl-tuner|hccl-tuner", help="Search what this library can run, and write its rules."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="The file for --export.")] = None,
    force: Force = False,
    between: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="A B", help="Find the sizes at which each of these two algorithms is faster."),
    ] = None,
) -> None:
    """Find the best algorithm for a collective or a replay, split for gradients, or layout for training."""
    from sim.studies.tune.frame import refuse_untunable

    study = open_study(scenario, settings, plugins)
    if between:
        from sim.cli import tune_between

        if export is not None or out is not None:
            raise InputError("a crossover is not exported; leave out --export and --out", file="--between")
        tune_between.between(study, between, jobs, as_json)
        return
    if export is not None or out is not None:
        from sim.cli import tune_export

        tune_export.export(study, scenario, export, out, force, jobs, as_json)
        return
    tuners = {
        "collective": _tune_collective,
        "gradients": _tune_gradients,
        "training": _tune_training,
        "replay": _tune_replay,
    }
    refuse_untunable(study)
    tuners[study.workload_key](study, jobs, as_json)


def _tune_collective(study: Study, jobs: int | None, as_json: bool) -> None:
    from sim.studies.tune.collective import tune_collective

    tunings = tune_collective(study, jobs)
    if as_json:
        print_json([_as_data(tuning) for tuning in tunings])
    for index, tuning in enumerate(() if as_json else tunings):
        if index:
            print_out()
        _print_winners(study, tuning)
    if not any(tuning.winners for tuning in tunings):
        raise typer.Exit(1)


def _print_winners(study: Study, tuning: Tuning) -> None:
    from sim.cli.rows import format_cell

    title = ", ".join(f"{key}: {format_cell(study, key, cell)}" for key, cell in tuning.cells.items())
    rows = [
        [
            format_size(size_bytes),
            time_us,
            f"{bound_us / time_us:.1%}" if time_us else None,
            f"{own_time_us / time_us:.2f}x" if own_time_us and time_us else None,
            str(algorithm),
        ]
        for size_bytes, algorithm, time_us, bound_us, own_time_us in tuning.winners
    ]
    print_table(["size", "time (us)", "of bound", "speed-up", "best algorithm"], rows, title)
    if tuning.crossovers:
        print_out()
        rows = [
            [format_size(size_bytes), str(below), str(above)]
            for size_bytes, below, above in tuning.crossovers
        ]
        print_table(["crossover", "below", "above"], rows)
    for message in tuning.messages:
        print_err(message)


def _as_data(tuning: Tuning) -> dict[str, Any]:
    return tuning.cells | {
        "sizes": [winner._asdict() | {"algorithm": winner.algorithm.written()} for winner in tuning.winners],
        "crossovers": [
            {"size_bytes": size_bytes, "below": below.written(), "above": above.written()}
            for size_bytes, below, above in tuning.crossovers
        ],
        "messages": tuning.messages,
    }


def _tune_gradients(study: Study, jobs: int | None, as_json: bool) -> None:
    from sim.cli.rows import print_answers
    from sim.studies.tune.gradients import tune_gradients

    print_answers(study, tune_gradients(study, jobs), _print_splits, as_json)


def _print_splits(answer: Row) -> None:
    print_table(
        ["split", "buckets", "step (us)", "exposed comm (us)", "tuned gains"],
        [
            [
                _SPLIT_TITLES.get(split["split"], split["split"]),
                len(split["ends"]),
                split["time_us"],
                split["exposed_comm_us"],
                None if split["split"] == "tuned" or split["gain"] is None else f"{split['gain']:.2%}",
            ]
            for split in answer["splits"]
        ],
    )
    print_out()
    quality = "The optimal split" if answer["optimal"] else "The best split found"
    print_out(f"{quality} into at most {answer['max_segments']} segments:")
    print_out(answer["paste"])


def _tune_training(study: Study, jobs: int | None, as_json: bool) -> None:
    from sim.cli.progress import Progress
    from sim.cli.rows import print_answers
    from sim.studies.tune.training import tune_training

    with closing(Progress()) as progress:
        answers = tune_training(study, jobs, progress)
    print_answers(study, answers, _print_layouts, as_json)


def _print_layouts(answer: Row) -> None:
    from sim.studies.tune.training import PARALLEL_KEYS, RECIPE_KEYS

    layouts = answer["layouts"]
    keys = [key for key in PARALLEL_KEYS if key != "ep" or any(row["ep"] > 1 for row in layouts)]
    keys += RECIPE_KEYS
    print_table(
        [*keys, "iteration", "tokens/s", "MFU", "bubble", "memory", "fit"],
        [
            [
                *(row[key] for key in keys),
                format_time(row["time_us"]),
                round(row["tokens_per_s"]),
                f"{row['mfu']:.1%}",
                f"{row['bubble_us'] / row['time_us']:.1%}",
                format_size(row["memory_bytes"]),
                row["fit"],
            ]
            for row in layouts
        ],
        keys=len(keys),
    )
    print_out()
    if layouts[-1]["fit"] == "tight":
        print_out("A tight layout may run out of memory, so those are ranked last.")
    tight = f", {answer['tight']:,} of them tightly" if answer["tight"] else ""
    rest = (
        "the others cannot be faster"
        if answer["exhaustive"]
        else "that is the limit, and others may be faster"
    )
    print_out(
        f"Of {answer['valid']:,} valid candidates {answer['fitting']:,} fit on {layouts[0]['gpu']}{tight}. "
        f"{answer['simulated']:,} were simulated; {rest}. To run the best, add"
    )
    words = shlex.split(answer["paste"])
    print_arguments([shlex.join(words[at : at + 2]) for at in range(0, len(words), 2)])


def _tune_replay(study: Study, jobs: int | None, as_json: bool) -> None:
    from sim.cli.rows import print_answers
    from sim.studies.tune.replay import tune_replay

    print_answers(study, tune_replay(study, jobs), _print_choices, as_json)


def _print_choices(answer: Row) -> None:
    from sim.base.documents import as_text
    from sim.base.units import format_size

    print_table(
        ["group", "op", "size", "per step", "now", "time now (us)", "best", "best time (us)"],
        [
            [
                *(row["group"], row["op"], format_size(row["size_bytes"]), f"{row['per_step']:g}"),
                *(row["own_algorithm"], row["own_time_us"]),
                *(as_text(row["algorithm"]) if row["algorithm"] else "the same", row["time_us"]),
            ]
            for row in answer["collectives"]
        ],
        keys=3,
    )
    print_out()
    times = f"{format_time(answer['own_time_us'])} to {format_time(answer['time_us'])}"
    print_out(f"With the best algorithms the step goes from {times}, a gain of {answer['gain']:.2%}.")
