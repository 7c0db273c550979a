"""The regression gate, for pytest."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from sim.results.verdict import Verdict
from sim.scenario.study import Source
from sim.studies.check import check


def assert_no_regression(
    scenario: Source,
    baseline: str | PathLike[str] | None = None,
    *,
    tolerance: float | str = "1%",
    fail_on_improvement: bool = False,
    out: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
) -> Verdict:
    """As `check`, but raises an `AssertionError` that names the worst points. It never writes a baseline."""
    __tracebackhide__ = True
    verdict = check(
        scenario,
        baseline,
        tolerance=tolerance,
        fail_on_improvement=fail_on_improvement,
        out=out,
        settings=settings,
        jobs=jobs,
    )
    if not verdict:
        raise AssertionError(str(verdict))
    return verdict
