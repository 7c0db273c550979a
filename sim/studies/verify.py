"""Proving the schedules of every point of a study."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim.base.errors import InputError, VerificationError
from sim.collectives.verifier import verify_schedule
from sim.engine.graph import Collective, collectives_in
from sim.scenario.study import Source, Study
from sim.studies.point import POINT_FAULTS, outcome, refuse_common_faults


class VerifyResult(NamedTuple):
    """What became of one point. One that is `invalid` or `over_budget` has no schedule to prove."""

    point: int
    status: str
    algorithms: str = ""
    schedules: int = 0
    message: str = ""


def verify(scenario: Source) -> None:
    """Raise a `VerificationError`, naming step, rank and bytes, unless every point's schedules are right.

    Impossible combinations in a sweep are passed over, but at least one point must be proved. A group past
    the verifier's limits is an `InputError`.
    """
    study = Study(scenario)
    found = []
    for result in verify_points(study):
        found.append(result)
        if result.status == "failed":
            break
    require_proof(study, found)


def verify_points(study: Study) -> Iterator[VerifyResult]:
    """A result for each point, in sweep order."""
    if study.is_sweep:
        refuse_common_faults(study)
    for point in range(len(study)):
        try:
            scenario = study.scenario(point)
            collectives = collectives_in(scenario.workload.lower(scenario.setting()).operations)
        except POINT_FAULTS as error:  # A plug-in's plan is checked as it is made.
            yield VerifyResult(point, **outcome(study, error))
        else:
            yield _proved(study, point, collectives, scenario.cluster.device.buffer_bytes)


def require_proof(study: Study, found: Sequence[VerifyResult]) -> None:
    """Raise for the first point that failed, or if none had a schedule."""
    for result in found:
        if result.status == "failed":
            raise VerificationError(_at(study, result.point) + result.message)
    if not any(result.status == "ok" for result in found):
        first = found[0]
        raise VerificationError(
            f"no point has a schedule to verify; {_at(study, first.point)}{first.message}"
        )


def _proved(
    study: Study, point: int, collectives: Sequence[Collective], buffer_bytes: int | None
) -> VerifyResult:
    algorithms = ", ".join(dict.fromkeys(each.schedule.algorithm for each in collectives))
    for each in collectives:
        try:
            verify_schedule(each.schedule, buffer_bytes)
        except VerificationError as error:
            message = f"{each.label} by {each.schedule.algorithm}: {error}"
            return VerifyResult(point, "failed", algorithms, len(collectives), message)
        except InputError as error:
            raise study.located(InputError(_at(study, point) + error.message, key="cluster")) from None
    return VerifyResult(point, "ok", algorithms, len(collectives))


def _at(study: Study, point: int) -> str:
    cells = ", ".join(f"{key}={value}" for key, value in study.cells(point).items())
    return f"at {cells}: " if cells else ""
