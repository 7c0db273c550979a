"""Asking one question of each point of a study, but only once of points that must give the same answer."""

from collections.abc import Callable
from functools import partial

from sim.base.errors import InputError, OverBudgetError
from sim.base.types import Row
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.sweep.execute import usable_cores
from sim.studies.sweep.local import answers_to

MAX_SURVEYED_POINTS = 10_000

_WORKERS_PAY_FROM = 30


def survey(
    study: Study, examine: Callable[[Scenario], Row], matters: Callable[[str], bool], jobs: int | None = 1
) -> list[Row]:
    """An answer for each combination of the swept keys that matter, with its `point`, `status` and `message`.

    Bad input at some points makes them `invalid`. At all of them, it is raised. `jobs=None` uses all cores
    once that pays.
    """
    if len(study) > MAX_SURVEYED_POINTS:
        message = f"{len(study):,} points is past this command's limit of {MAX_SURVEYED_POINTS:,}"
        raise study.located(InputError(f"{message}; fix some keys with --set", key="sweep"))
    alike: dict[tuple[tuple[str, object], ...], list[int]] = {}
    for point in range(len(study)):
        cells = tuple(cell for cell in study.cells(point).items() if matters(cell[0]))
        alike.setdefault(cells, []).append(point)
    jobs = jobs or (usable_cores() if len(alike) >= _WORKERS_PAY_FROM else 1)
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
