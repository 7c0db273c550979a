"""Applying a function to a study's points, once for each set of points that must give the same answer."""

from collections.abc import Callable, Iterable
from functools import partial

from sim.base.errors import InputError, OverBudgetError
from sim.base.types import Row
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.point import chosen_points
from sim.studies.progress import SILENT, in_parts
from sim.studies.sweep.execute import Watcher, workers_that_pay
from sim.studies.sweep.workers import answers_to

MAX_POINTS = 10_000

_POINT_S = 0.07  # Assumed. It only decides whether workers pay.


def map_distinct_points(
    study: Study,
    examine: Callable[[Scenario], Row],
    matters: Callable[[str], bool],
    jobs: int | None = 1,
    points: int | Iterable[int] | None = None,
    watcher: Watcher = SILENT,
) -> list[Row]:
    """An answer for each combination of the swept keys that matter, with its `point`, `status` and `message`.

    Bad input at some points makes them `invalid`. At all of them, it is raised. `jobs=None` uses all cores
    once that pays.
    """
    alike: dict[tuple[tuple[str, object], ...], list[int]] = {}
    for point in chosen_points(study, points, MAX_POINTS, "for this command"):
        cells = tuple(cell for cell in study.cells(point).items() if matters(cell[0]))
        alike.setdefault(cells, []).append(point)
    jobs = jobs or workers_that_pay(len(alike) * _POINT_S, len(alike))
    if jobs == 1:
        answers = [_answer(study, some, examine) for some in in_parts(alike.values(), watcher)]
    else:
        answers = answers_to(partial(_answer, examine=examine), study, list(alike.values()), jobs)
    if all(answer["status"] == "invalid" for answer in answers):
        raise study.located(answers[0]["message"])
    return [
        {"point": dict(cells), **answer, "message": str(answer["message"])}
        for cells, answer in zip(alike, answers, strict=True)
    ]


def _answer(study: Study, points: list[int], examine: Callable[[Scenario], Row]) -> Row:
    """The answer for the first of the points that is valid. If none is, the message is the error itself."""
    faults = []
    for point in points:
        try:
            return {"status": "ok", "message": "", **examine(study.scenario(point))}
        except InputError as error:
            faults.append(error)
        except OverBudgetError as error:
            return {"status": "over_budget", "message": str(error)}
    return {"status": "invalid", "message": faults[0]}
