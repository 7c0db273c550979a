"""`omnipipe tune` on a collective."""

from typing import Any

import typer

from sim.base.units import format_size
from sim.cli.output import print_json, print_table, say, tell
from sim.cli.rows import spell_cell
from sim.scenario.study import Study
from sim.studies.tune_collective import Tuning, tune_collective


def show(study: Study, jobs: int | None, as_json: bool) -> None:
    tunings = tune_collective(study, jobs)
    if as_json:
        print_json([_as_data(tuning) for tuning in tunings])
    for index, tuning in enumerate(() if as_json else tunings):
        if index:
            say()
        _print(study, tuning)
    if not any(tuning.winners for tuning in tunings):
        raise typer.Exit(1)


def _print(study: Study, tuning: Tuning) -> None:
    title = ", ".join(f"{key}: {spell_cell(study, key, cell)}" for key, cell in tuning.cells.items())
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
        say()
        rows = [
            [format_size(size_bytes), str(below), str(above)]
            for size_bytes, below, above in tuning.crossovers
        ]
        print_table(["crossover", "below", "above"], rows)
    for message in tuning.messages:
        tell(message)


def _as_data(tuning: Tuning) -> dict[str, Any]:
    return tuning.cells | {
        "sizes": [winner._asdict() | {"algorithm": winner.algorithm.written()} for winner in tuning.winners],
        "crossovers": [
            {"size_bytes": size_bytes, "below": below.written(), "above": above.written()}
            for size_bytes, below, above in tuning.crossovers
        ],
        "messages": tuning.messages,
    }
