"""`sim.tune`: what the search of each workload finds, as a table."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from sim.base.documents import as_text
from sim.base.errors import InputError
from sim.base.types import Row
from sim.scenario.study import Source, Study
from sim.studies.sweep.execute import Execution

if TYPE_CHECKING:
    import pandas as pd


def tune(
    scenario: Source, *, jobs: int | None = None, settings: Mapping[str, Any] | None = None
) -> "pd.DataFrame":
    """Search as `omnipipe tune` does, and give what it prints: a row per entry, best first in each ranking.

    Every row has the swept keys of its ranking, `status`, `message`, its `place` from 1 and `time_us`.
    A ranking without an entry keeps one row.
    """
    execution, study = Execution(jobs), Study(scenario, settings)
    refuse_untunable(study)
    return frame_of(list(_ROWS[study.workload_key](study, execution.jobs)), "place", "time_us")


def frame_of(rows: list[Row], *always: str) -> "pd.DataFrame":
    """The rows as a table. It has the columns named in `always` even if no row does."""
    import pandas as pd

    names = dict.fromkeys([*(name for row in sorted(rows, key=len, reverse=True) for name in row), *always])
    return pd.DataFrame({name: _column([row.get(name) for row in rows]) for name in names})


def refuse_untunable(study: Study) -> None:
    if study.workload_key not in _ROWS:
        message = f"only {', '.join(_ROWS)} can be tuned; here, try `algorithm: best`"
        raise study.located(InputError(message, key=study.workload_key))


def _column(cells: list[Any]) -> Any:
    """Whole numbers stay whole beside a missing cell."""
    import pandas as pd

    kinds = set(map(type, cells))
    return pd.array(cells, dtype="Int64") if kinds == {int, type(None)} else pd.Series(cells)


def _collective_rows(study: Study, jobs: int | None) -> Iterator[Row]:
    """Each size is a ranking of one, its winner."""
    from sim.studies.tune.collective import tune_collective

    for tuning in tune_collective(study, jobs):
        message, crossovers = "; ".join(tuning.messages), iter(tuning.crossovers)
        if not tuning.winners:
            yield tuning.cells | {"status": "invalid", "message": message}
        for before, winner in zip([None, *tuning.winners], tuning.winners, strict=False):
            changed = before is not None and before.algorithm != winner.algorithm
            own_us, time_us = winner.own_time_us, winner.time_us
            yield tuning.cells | {
                "status": "ok",
                "message": message,
                "size_bytes": winner.size_bytes,
                "place": 1,
                "algorithm": str(winner.algorithm),
                "time_us": time_us,
                "bound_us": winner.bound_us,
                "own_time_us": own_us,
                "speedup": own_us / time_us if own_us and time_us else None,
                "crossover_bytes": next(crossovers).size_bytes if changed else None,
            }


def _entries(answers: list[Row], entries_of: Callable[[Row], list[Row]]) -> Iterator[Row]:
    for answer in answers:
        outcome = answer["point"] | {"status": answer["status"], "message": answer["message"]}
        entries = entries_of(answer) if answer["status"] == "ok" else []
        if not entries:
            yield outcome
        for place, entry in enumerate(entries, 1):
            yield outcome | {"place": place} | entry


def _gradient_rows(study: Study, jobs: int | None) -> Iterator[Row]:
    from sim.studies.tune.gradients import tune_gradients

    def entries_of(answer: Row) -> list[Row]:
        splits = sorted(answer["splits"], key=lambda split: (split["time_us"] is None, split["time_us"]))
        return [
            {"split": split["split"], "buckets": len(split["ends"]), **split}
            | {"optimal": answer["optimal"] and split["split"] == "tuned"}
            | {"paste": answer["paste"] if split["split"] == "tuned" else None}
            for split in splits
        ]

    return _entries(tune_gradients(study, jobs), entries_of)


def _training_rows(study: Study, jobs: int | None) -> Iterator[Row]:
    from sim.studies.tune.training import tune_training

    def entries_of(answer: Row) -> list[Row]:
        search = {key: answer[key] for key in ("valid", "fitting", "simulated", "exhaustive")}
        return [layout | search for layout in answer["layouts"]]

    return _entries(tune_training(study, jobs), entries_of)


def _replay_rows(study: Study, jobs: int | None) -> Iterator[Row]:
    """The collectives that gain most come first."""
    from sim.studies.tune.replay import tune_replay

    def entries_of(answer: Row) -> list[Row]:
        step = {"own_step_us": answer["own_time_us"], "step_us": answer["time_us"], "gain": answer["gain"]}
        return [
            row
            | {"algorithm": as_text(row["algorithm"]) if row["algorithm"] else row["own_algorithm"]}
            | step
            for row in answer["collectives"]
        ]

    return _entries(tune_replay(study, jobs), entries_of)


_ROWS = {
    "collective": _collective_rows,
    "gradients": _gradient_rows,
    "training": _training_rows,
    "replay": _replay_rows,
}
