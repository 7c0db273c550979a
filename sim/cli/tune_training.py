"""`omnipipe tune` on training."""

from contextlib import closing

from sim.base.types import Row
from sim.base.units import format_size, format_time
from sim.cli.answers import print_answers
from sim.cli.output import print_table, say
from sim.cli.progress import Progress
from sim.scenario.study import Study
from sim.studies.training.search import tune_training
from sim.studies.training.space import PARALLEL_KEYS, RECIPE_KEYS


def show(study: Study, jobs: int | None, as_json: bool) -> None:
    with closing(Progress()) as progress:
        answers = tune_training(study, jobs, progress)
    print_answers(study, answers, _show_point, as_json)


def _show_point(answer: Row) -> None:
    layouts = answer["layouts"]
    keys = [key for key in PARALLEL_KEYS if key != "ep" or any(row["ep"] > 1 for row in layouts)]
    keys += RECIPE_KEYS
    print_table(
        [*keys, "iteration", "tokens/s", "MFU", "bubble", "memory"],
        [
            [
                *(row[key] for key in keys),
                format_time(row["time_us"]),
                round(row["tokens_per_s"]),
                f"{row['mfu']:.1%}",
                f"{row['bubble_us'] / row['time_us']:.1%}",
                format_size(row["memory_bytes"]),
            ]
            for row in layouts
        ],
    )
    say()
    rest = (
        "the others cannot be faster"
        if answer["exhaustive"]
        else "that is the limit, and others may be faster"
    )
    say(
        f"Of {answer['valid']:,} valid candidates {answer['fitting']:,} fit on {layouts[0]['gpu']}. "
        f"{answer['simulated']:,} were simulated; {rest}. To run the best, add"
    )
    say(answer["paste"])
