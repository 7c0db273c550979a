"""What `omnipipe plan`, `budget` and `groups` print, for Python: the same data as their `--json`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sim.base.errors import InputError
from sim.base.spec import UNKNOWN_KEY
from sim.base.types import Row
from sim.budgets.reservation import HcclOptions
from sim.scenario.study import Source, Study
from sim.studies.budget import budget_study
from sim.studies.groups import groups_of_study, with_a_workload
from sim.studies.plan import plan_study


def plan(
    scenario: Source, *, settings: Mapping[str, Any] | None = None, point: int | Iterable[int] | None = None
) -> list[Row]:
    """An entry for each point: its swept keys, `status`, `message` and distinct `collectives`.

    A collective has its `loops`, and a loop has the `steps` of each level. `point` chooses one point of a
    sweep, or several, counted from 0.
    """
    return _plain(plan_study(Study(scenario, settings), point))


def budget(
    scenario: Source,
    *,
    settings: Mapping[str, Any] | None = None,
    point: int | Iterable[int] | None = None,
    rank: int | None = None,
    deterministic: str | bool = "disable",
    aiv: str = "none",
    pipeline: bool = False,
    offline: bool = False,
) -> list[Row]:
    """An entry for each point: what HCCL reserves and the schedules use, by `operations` and by `ranks`.

    It also has the device's `limits`, and `advice` if the point is over one. With `rank`, only that rank's
    totals are listed, and `point` is as in `plan`. The other parameters are HCCL's options.
    """
    written = {"deterministic": deterministic, "aiv": aiv, "pipeline": pipeline, "offline": offline}
    options = HcclOptions.parse(written)
    with _as_parameters():
        return _plain(budget_study(Study(scenario, settings), options, rank, point))


def describe_groups(
    scenario: Source, *, settings: Mapping[str, Any] | None = None, rank: int = 0, kind: str | None = None
) -> list[Row]:
    """An entry for each distinct layout: its `kinds` of group, or `kind` alone, and the place of `rank`.

    The scenario needs no workload.
    """
    with _as_parameters():
        return _plain(groups_of_study(Study(scenario, with_a_workload(scenario, settings)), rank, kind))


@contextmanager
def _as_parameters() -> Iterator[None]:
    """A rank or a kind is checked against the scenario, but it is not written in its file."""
    try:
        yield
    except InputError as error:
        if error.key in ("rank", "kind") and error.rule != UNKNOWN_KEY:
            error.file = error.line = None
        raise


def _plain(answers: list[Row]) -> list[Row]:
    """Arrays and tuples become lists, so that answers can be compared and saved."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(entry) for key, entry in value.items()}
        if isinstance(value, list | tuple):
            return [plain(entry) for entry in value]
        return value.tolist() if hasattr(value, "tolist") else value

    return list(map(plain, answers))
