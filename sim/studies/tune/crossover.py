"""Which of two algorithms is faster at which sizes of a collective."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise
from math import inf, isqrt
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from sim.base.errors import InputError, OverBudgetError, within
from sim.base.types import Row
from sim.base.units import GIB, KIB
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.best import MARGIN
from sim.engine.simulate import cost_on
from sim.scenario.references import References
from sim.scenario.scenario import Scenario
from sim.scenario.study import Source, Study
from sim.studies.sweep.execute import Execution, workers_that_pay
from sim.studies.sweep.workers import answers_to
from sim.studies.tune.collective import PRECISION, call_of, other_cells, scenarios_by_size, series_of
from sim.studies.tune.frame import frame_of

if TYPE_CHECKING:
    import pandas as pd

LEAST_BYTES, MOST_BYTES = KIB, 16 * GIB
"""The sizes that are searched if the scenario sweeps none."""

_SERIES_S = 0.3  # Assumed. It only decides whether workers pay.

Pair = tuple[Algorithm, Algorithm]


def crossover(
    scenario: Source,
    first: str | Mapping[str, Any],
    second: str | Mapping[str, Any],
    *,
    jobs: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> "pd.DataFrame":
    """The ranges of a collective's size in which each of two algorithms is `faster`, smallest first.

    A row's `from_bytes` is a crossover, to within 1 %, unless it is the first of its swept keys. The search
    spans the scenario's swept sizes, or else 1 KiB to 16 GiB.
    """
    execution, study = Execution(jobs), Study(scenario, settings)
    pair = parse_algorithm(first, "first"), parse_algorithm(second, "second")
    answers = crossovers_of(study, pair, execution.jobs)
    return frame_of(
        [
            answer["point"] | {"status": answer["status"], "message": answer["message"]} | found
            for answer in answers
            for found in answer["ranges"] or [{}]
        ]
    )


def parse_algorithm(given: object, key: str) -> Algorithm:
    """`key` is the parameter that holds it."""
    with within(key):
        return Algorithm.parse(References().resolve(given, ("algorithm",), Path()))


def crossovers_of(study: Study, pair: Pair, jobs: int | None = None) -> list[Row]:
    """An answer with `ranges` for each combination of the swept keys other than size and algorithm."""
    if study.workload_key != "collective":
        message = "a crossover is a size of one `collective`; here, sweep `algorithm` and compare the rows"
        raise study.located(InputError(message, key=study.workload_key))
    series = series_of(study)
    jobs = jobs or workers_that_pay(len(series) * _SERIES_S, len(series))
    answers = answers_to(partial(_answer, pair=pair), study, series, jobs)
    if all(answer["status"] == "invalid" for answer in answers):
        raise study.located(answers[0]["message"])
    return [answer | {"message": str(answer["message"])} for answer in answers]


def _answer(study: Study, points: Sequence[int], pair: Pair) -> Row:
    """If the points are invalid, the message is the error itself."""
    answer: Row = {"point": other_cells(study, points[0]), "status": "ok", "message": "", "ranges": []}
    faults: list[str] = []
    try:
        if not (by_size := scenarios_by_size(study, points, faults)):
            raise InputError(faults[0])
        contest = _Contest(by_size[min(by_size)][0], pair)
        return answer | {"ranges": contest.ranges(_sizes(list(by_size))), "message": contest.message}
    except InputError as error:
        return answer | {"status": "invalid", "message": error}
    except OverBudgetError as error:
        return answer | {"status": "over_budget", "message": str(error)}


def _sizes(swept_bytes: list[int]) -> list[int]:
    """The ends of the search and every power of two between them."""
    least_bytes, most_bytes = min(swept_bytes), max(swept_bytes)
    if least_bytes == most_bytes:
        least_bytes, most_bytes = min(least_bytes or LEAST_BYTES, LEAST_BYTES), max(most_bytes, MOST_BYTES)
    powers = (1 << power for power in range(least_bytes.bit_length(), most_bytes.bit_length()))
    return sorted({least_bytes, most_bytes, *powers})


class _Verdict(NamedTuple):
    faster: Algorithm | None
    """None in a tie."""
    speedup: float
    """Infinite where the other cannot run."""


class _Contest:
    def __init__(self, scenario: Scenario, pair: Pair) -> None:
        self._scenario, self._call, self._pair = scenario, call_of(scenario), pair
        if self._call.size_bytes is None or self._call.op == "barrier":
            raise InputError(
                "a crossover is a value of `size`, and this collective has none", key="collective"
            )
        self._verdicts: dict[int, _Verdict] = {}
        self._refusals: dict[Algorithm, Exception] = {}
        self._has_run: set[Algorithm] = set()

    @property
    def message(self) -> str:
        return "; ".join(f"{one} cannot run every size: {why}" for one, why in self._refusals.items())

    def ranges(self, sizes_bytes: list[int]) -> list[Row]:
        runnable = [size_bytes for size_bytes in sizes_bytes if self._verdict(size_bytes).speedup > 0]
        for algorithm in self._pair:
            if algorithm not in self._has_run:
                raise self._refusals[algorithm]
        found = [runnable[0], *(at for ends in pairwise(runnable) for at in self._changes(*ends))]
        runs = [list(run) for _, run in groupby(found, lambda size_bytes: self._verdict(size_bytes).faster)]
        ends_bytes = [*(run[0] for run in runs[1:]), runnable[-1]]
        return [self._range(run, end_bytes) for run, end_bytes in zip(runs, ends_bytes, strict=True)]

    def _range(self, sizes_bytes: list[int], end_bytes: int) -> Row:
        at_bytes = max(sizes_bytes, key=lambda size_bytes: self._verdict(size_bytes).speedup)
        faster, speedup = self._verdict(at_bytes)
        is_known = faster is not None and speedup < inf
        return {
            "from_bytes": sizes_bytes[0],
            "to_bytes": end_bytes,
            "faster": str(faster) if faster else "neither",
            "most_speedup": speedup if is_known else None,
            "most_at_bytes": at_bytes if is_known else None,
        }

    def _changes(self, below_bytes: int, last_bytes: int) -> Iterator[int]:
        """The size at which the last one's verdict begins, if that is a new one, and then the last."""
        last, above_bytes = self._verdict(last_bytes).faster, last_bytes
        if self._verdict(below_bytes).faster != last:
            while above_bytes - below_bytes > max(PRECISION * below_bytes, 1):
                middle_bytes = max(isqrt(below_bytes * above_bytes), below_bytes + 1)
                if self._verdict(middle_bytes).faster == last:
                    above_bytes = middle_bytes
                else:
                    below_bytes = middle_bytes
            yield above_bytes
        yield last_bytes

    def _verdict(self, size_bytes: int) -> _Verdict:
        """The speed-up is 0 where neither can run."""
        if size_bytes not in self._verdicts:
            times_us = [self._time_us(algorithm, size_bytes) for algorithm in self._pair]
            least_us, most_us = sorted(times_us)
            if least_us >= most_us * (1 - MARGIN):
                verdict = _Verdict(None, float(least_us < inf))
            else:
                verdict = _Verdict(
                    self._pair[times_us.index(least_us)], most_us / least_us if least_us else inf
                )
            self._verdicts[size_bytes] = verdict
        return self._verdicts[size_bytes]

    def _time_us(self, algorithm: Algorithm, size_bytes: int) -> float:
        setting = self._scenario.model_copy(update={"algorithm": algorithm}).setting()
        try:
            collective = self._call.model_copy(update={"size_bytes": size_bytes}).collective(
                setting, "collective"
            )
            if (time_us := cost_on(setting.network, collective.placement)(collective.schedule)) == inf:
                raise OverBudgetError(f"{algorithm} does not fit the device's streams and notifies")
        except (InputError, OverBudgetError) as error:
            if isinstance(error, InputError) and (error.key or "").startswith("algorithm"):
                error.key = None  # It is not the scenario's algorithm that is at fault.
            self._refusals.setdefault(algorithm, error)
            return inf
        self._has_run.add(algorithm)
        return time_us
