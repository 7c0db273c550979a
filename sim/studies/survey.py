"""Asking one question of each point of a study, but only once of points that must give the same answer."""

from collections.abc import Callable

from sim.base.errors import InputError, OverBudgetError
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.workloads.workload import Row

MAX_SURVEYED_POINTS = 10_000


def survey(study: Study, examine: Callable[[Scenario], Row], matters: Callable[[str], bool]) -> list[Row]:
    """An answer for each combination of the swept keys that matter, with its `point`, `status` and `message`.

    Bad input at some points makes them `invalid`. At all of them, it is raised.
    """
    if len(study) > MAX_SURVEYED_POINTS:
        message = f"{len(study):,} points is past this command's limit of {MAX_SURVEYED_POINTS:,}"
        raise study.located(InputError(f"{message}; fix some keys with --set", key="sweep"))
    answers: dict[tuple[object, ...], Row] = {}
    fault = None
    for point in range(len(study)):
        cells = {name: cell for name, cell in study.cells(point).items() if matters(name)}
        key = tuple(cells.values())
        if key in answers and answers[key]["status"] != "invalid":
            continue
        answers[key] = answer = {"point": cells, "status": "ok", "message": ""}
        try:
            answer |= examine(study.scenario(point))
        except InputError as error:
            fault = fault or error
            answer |= {"status": "invalid", "message": str(error)}
        except OverBudgetError as error:
            answer |= {"status": "over_budget", "message": str(error)}
    if fault and all(answer["status"] == "invalid" for answer in answers.values()):
        raise study.located(fault)
    return list(answers.values())
