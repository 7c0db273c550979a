"""`omnipipe tune --export`."""

from pathlib import Path
from typing import Any

import typer

from sim.base.errors import InputError, within
from sim.base.outputs import guard
from sim.base.spec import pick
from sim.base.units import format_size
from sim.cli.output import print_err, print_json, print_out, print_table
from sim.cli.rows import format_cell
from sim.scenario.study import Study
from sim.studies.run import inputs_of
from sim.studies.tune.export import LIBRARIES, export_tuning
from sim.studies.tune.export.library import Library
from sim.studies.tune.export.search import Size, Table


def export(
    study: Study,
    scenario: Path,
    form: str | None,
    out: Path | None,
    force: bool,
    jobs: int | None,
    as_json: bool,
) -> None:
    if form is None:
        raise InputError(f"say what to write, with --export {' or '.join(LIBRARIES)}", key="--out")
    with within("--export"):
        library = LIBRARIES[pick("export", form, LIBRARIES)]
    if out is None:
        raise InputError("name the file to write, with --out FILE", key="--export")
    output = guard(out, library.kind, inputs_of(study, scenario), force=force)
    tables = export_tuning(study, library, output, jobs)
    if as_json:
        print_json([_as_data(table) for table in tables])
    for table in () if as_json else tables:
        if table.sizes:
            _print_table(study, library, table)
    for message in dict.fromkeys(message for table in tables for message in table.messages):
        print_err(message)
    if not any(table.rules for table in tables):
        print_err(f"There is no rule to export, so {out} was not written")
        raise typer.Exit(1)
    print_err(f"Wrote {out}. To use it, {library.usage.format(out)}")


def _print_table(study: Study, library: Library, table: Table) -> None:
    title = ", ".join(f"{key}: {format_cell(study, key, cell)}" for key, cell in table.cells.items())
    rows = [
        [
            format_size(size.size_bytes),
            " ".join(size.choice.names) if size.choice else f"none: {library.name}'s own is faster",
            size.time_us,
            f"{size.untuned_time_us / size.time_us:.2f}x" if size.untuned_time_us else None,
            f"{_gain(size):.2f}x",
            str(size.best_algorithm) if _gain(size) > 1 else None,
        ]
        for size in table.sizes
    ]
    print_table(
        ["size", "rule", "time (us)", "speed-up", "outside gain", "winner, not exportable"], rows, title
    )
    most = max(table.sizes, key=_gain)
    if _gain(most) > 1:
        print_out(
            f"A winner outside what {library.name} can be told to run would gain up to {_gain(most):.2f}x, "
            f"at {format_size(most.size_bytes)}."
        )
    else:
        print_out(f"No winner outside what {library.name} can be told to run would gain anything.")
    print_out()


def _gain(size: Size) -> float:
    return size.time_us / size.best_time_us if size.best_time_us else 1.0


def _as_data(table: Table) -> dict[str, Any]:
    sizes = [
        {
            "size_bytes": size.size_bytes,
            "rule": size.choice and list(size.choice.names),
            "algorithm": size.choice and size.choice.algorithm.written(),
            "time_us": size.time_us,
            "untuned_time_us": size.untuned_time_us,
            "best_algorithm": size.best_algorithm.written(),
            "best_time_us": size.best_time_us,
            "outside_gain": _gain(size),
        }
        for size in table.sizes
    ]
    rules = [
        {"min_bytes": rule.min_bytes, "max_bytes": rule.max_bytes, "rule": list(rule.choice.names)}
        for rule in table.rules
    ]
    return table.cells | {"sizes": sizes, "rules": rules, "messages": table.messages}
