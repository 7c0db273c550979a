"""`omnipipe tune --between`."""

from sim.base.errors import InputError
from sim.base.types import Row
from sim.base.units import format_size
from sim.cli.output import print_err, print_table
from sim.cli.rows import print_answers
from sim.scenario.study import Study
from sim.studies.tune.crossover import crossovers_of, parse_algorithm


def between(study: Study, names: tuple[str, str], jobs: int | None, as_json: bool) -> None:
    try:
        pair = parse_algorithm(names[0], ""), parse_algorithm(names[1], "")
    except InputError as error:
        error.file = error.file or "--between"
        raise
    print_answers(study, crossovers_of(study, pair, jobs), _print_ranges, as_json)


def _print_ranges(answer: Row) -> None:
    rows = [
        [
            *(format_size(found[key]) for key in ("from_bytes", "to_bytes")),
            found["most_speedup"] and f"{found['most_speedup']:.2f}x",
            found["most_speedup"] and format_size(found["most_at_bytes"]),
            found["faster"],
        ]
        for found in answer["ranges"]
    ]
    if rows:
        print_table(["from", "to", "by up to", "at", "faster"], rows)
        if answer["message"]:
            print_err(answer["message"])
