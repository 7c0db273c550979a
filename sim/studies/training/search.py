"""The fastest layouts that fit: a best-first search that simulates only what its bounds cannot rule out."""

import shlex
from functools import partial
from heapq import heapify, heappop, heappush
from math import inf

from sim.base.documents import as_text
from sim.base.errors import InputError, OverBudgetError
from sim.base.types import Row
from sim.groups.parallel import Parallel
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.progress import SILENT, watched
from sim.studies.run import run_study
from sim.studies.survey import survey
from sim.studies.sweep.execute import Execution, Watcher
from sim.studies.training.bound import bound_us, compute_bound_us
from sim.studies.training.space import PARALLEL_KEYS, RECIPE_KEYS, Held, Space, likeness
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.workload import Training

RANKED = 10
MAX_SIMULATED = 100

_SEARCHED = (*(f"parallel.{key}" for key in PARALLEL_KEYS), *(f"training.{key}" for key in RECIPE_KEYS))

Sizes = tuple[int, ...]


def tune_training(study: Study, jobs: int | None = None, watcher: Watcher = SILENT) -> list[Row]:
    """An answer for each point. A searched key that is set or swept takes only those values."""
    given = {name: [value] for name, value in study.settings.items()}
    values = given | {name: swept.values for name, swept in study.sweep.keys.items()}
    held = {name.partition(".")[2]: values[name] for name in _SEARCHED if name in values}
    execution = Execution(jobs, watcher=watcher)
    return survey(study, partial(_tune, held=held, execution=execution), lambda name: name not in _SEARCHED)


def _tune(scenario: Scenario, held: Held, execution: Execution) -> Row:
    space = Space(scenario, held, execution.watcher)
    search = _Search(scenario, space.fitting, execution)
    exhaustive = search.run()
    if not search.best:
        raise InputError(f"no layout that fits can run: {search.fault}", key="training")
    ranked = [search.best[sizes] for sizes in sorted(search.best, key=search.time_us)[:RANKED]]
    winner, row = ranked[0]
    settings = [f"parallel={as_text(winner)}", *(f"training.{key}={row[key]}" for key in RECIPE_KEYS)]
    return {
        "valid": space.valid,
        "fitting": len(space.fitting),
        "simulated": search.simulated,
        "exhaustive": exhaustive,
        "layouts": [row for _, row in ranked],
        "paste": shlex.join(word for setting in settings for word in ("--set", setting)),
    }


def _sizes(job: TrainingJob) -> Sizes:
    return job.tp, job.cp, job.pp, job.ep


class _Search:
    """Ranks sets of parallel sizes, each with the best values of the other keys."""

    def __init__(self, scenario: Scenario, candidates: list[TrainingJob], execution: Execution) -> None:
        self._scenario, self._candidates, self._execution = scenario, candidates, execution
        self._healthy = scenario.model_copy(update={"faults": None}).setting()
        self._placer: dict[Parallel, MessagePlacer] = {}
        self.best: dict[Sizes, tuple[Parallel, Row]] = {}
        self.simulated = 0
        self.fault = ""

    def run(self) -> bool:
        """Bound a candidate by its compute, then with its messages, then simulate. False if cut short."""
        alike = {likeness(job): job for job in self._candidates}
        bounds_us = {
            key: compute_bound_us(job) for key, job in watched(alike.items(), self._execution.watcher)
        }
        queue = [(bounds_us[likeness(job)], index, False) for index, job in enumerate(self._candidates)]
        heapify(queue)
        while (batch := self._next_batch(queue)) and self.simulated < MAX_SIMULATED:
            self._simulate(batch)
        return not batch

    def time_us(self, sizes: Sizes) -> float:
        return float(self.best[sizes][1]["time_us"]) if sizes in self.best else inf

    def _next_batch(self, queue: list[tuple[float, int, bool]]) -> list[TrainingJob]:
        """The most promising candidate of as many sets of sizes as are ranked."""
        times_us = sorted(map(self.time_us, self.best))
        limit_us = times_us[RANKED - 1] if len(times_us) >= RANKED else inf
        batch: dict[Sizes, TrainingJob] = {}
        later = []
        while queue and queue[0][0] < limit_us and len(batch) < RANKED:
            self._execution.watcher.progress(len(batch), RANKED)
            least_us, index, has_messages = entry = heappop(queue)
            job = self._candidates[index]
            if least_us >= self.time_us(_sizes(job)):
                continue
            if _sizes(job) in batch:
                later.append(entry)
            elif has_messages:
                batch[_sizes(job)] = job
            else:
                heappush(queue, (self._bound_us(job), index, True))
        self._execution.watcher.progress(RANKED, RANKED)
        for entry in later:
            heappush(queue, entry)
        return list(batch.values())

    def _bound_us(self, job: TrainingJob) -> float:
        if job.parallel not in self._placer:
            self._placer[job.parallel] = MessagePlacer(job, self._healthy)
        try:
            return bound_us(job, self._placer[job.parallel])
        except (InputError, OverBudgetError) as error:
            self.fault = str(error)
            return inf

    def _simulate(self, batch: list[TrainingJob]) -> None:
        together = {
            "parallel": [job.parallel.written() for job in batch],
            **{f"training.{key}": [getattr(job.recipe, key) for job in batch] for key in RECIPE_KEYS},
        }
        sections = {key: value for key, value in self._scenario if value and key != "parallel"}
        study = Study(sections | {"sweep": {"together": together}})
        self.simulated += len(batch)
        for job, row in zip(batch, run_study(study, None, self._execution).to_pylist(), strict=True):
            if row["status"] != "ok":
                self.fault = row["message"]
            elif row["time_us"] < self.time_us(_sizes(job)):
                keys = {key: getattr(job.parallel, key) for key in PARALLEL_KEYS}
                keys |= {key: getattr(job.recipe, key) for key in RECIPE_KEYS}
                figures = {key: row[key] for key in ("time_us", *Training.COLUMNS)}
                self.best[_sizes(job)] = job.parallel, keys | figures
