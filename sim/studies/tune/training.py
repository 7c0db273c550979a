"""The fastest layouts that fit: a best-first search that simulates only what its bounds cannot rule out."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import product
from math import gcd, inf
from typing import Any

from sim.base.documents import as_text
from sim.base.errors import InputError, OverBudgetError, within
from sim.base.garbage import rare_collections
from sim.base.integers import divisors
from sim.base.types import Row
from sim.base.units import format_size
from sim.groups.layouts import MEGATRON, MEGATRON_DP_LAST
from sim.groups.parallel import Parallel
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.distinct_points import map_distinct_points
from sim.studies.progress import SILENT, watched
from sim.studies.sweep.execute import Execution, Watcher
from sim.studies.sweep.rows import RowStore
from sim.workloads.training.accelerator import accelerator_of
from sim.workloads.training.bound import SharedWork, bound_us, compute_bound_us
from sim.workloads.training.chunks import chunks_in
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.memory import FITS, NO_MARGIN, TIGHT, TOO_BIG, capacity_text, footprint
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import MODULES, Recipe
from sim.workloads.training.workload import Training

MAX_MICRO_BATCH = 16

PARALLEL_KEYS = ("layout", "tp", "cp", "pp", "dp", "ep")
RECIPE_KEYS = ("micro_batch", "virtual_stages", "recompute")
_CP_KEYS = ("cp_algo", "ulysses_degree", "window_size")

Held = Mapping[str, Sequence[Any]]
"""The values that some of those keys are held to."""


RANKED = 10
MAX_SIMULATED = 100

_SEARCHED = (*(f"parallel.{key}" for key in PARALLEL_KEYS), *(f"training.{key}" for key in RECIPE_KEYS))

Sizes = tuple[int, ...]
Recompute = str | tuple[str, ...]


def recipe_choices(recipe: Recipe, parallel: Parallel, held: Held) -> Iterator[list[Recipe]]:
    """For each micro-batch and interleaving, a recipe for each recomputation, the least first.

    Not every recipe need be valid.
    """
    sequences = -(-recipe.global_batch // parallel.dp)
    sizes = held.get("micro_batch") or [size for size in divisors(sequences) if size <= MAX_MICRO_BATCH]
    virtuals = held.get("virtual_stages") or _virtuals(recipe, parallel.pp)
    recomputes = sorted(held.get("recompute") or _recomputes(recipe), key=_recomputed_work)
    for size, virtual in product(sizes, virtuals):
        yield [
            recipe.model_copy(update={"micro_batch": size, "virtual_stages": virtual, "recompute": recompute})
            for recompute in recomputes
        ]


def _virtuals(recipe: Recipe, stages: int) -> Sequence[int]:
    """The numbers of virtual stages that are searched. Only 1F1B has a choice, and a layout leaves none."""
    if stages == 1 or recipe.pipeline_schedule != "1f1b":
        return [1]
    if recipe.pipeline_layout is not None:
        return [max(chunks_in(recipe.pipeline_layout) // stages, 1)]
    return divisors(-(-recipe.model.num_hidden_layers // stages))


def _recomputes(recipe: Recipe) -> list[Recompute]:
    """The recomputations that are searched: with experts also the cheap modules, and any that are listed."""
    if recipe.recomputed_share < 1:
        return ["full"]
    found: list[Recompute] = ["none", "selective", "full"]
    if recipe.model.has_experts:
        found.append(("layernorm", *("mla_up_proj",) * recipe.model.has_latent_attention, "moe_act"))
    return list(dict.fromkeys([*found, recipe.recompute]))


def _recomputed_work(recompute: Recompute) -> int:
    """A rough order of how much work is repeated."""
    if isinstance(recompute, str):
        return {"none": 0, "selective": 1, "full": 1 << len(MODULES)}[recompute]
    return sum(1 << MODULES.index(name) for name in recompute)


class Space:
    """A scenario's candidates. Raises if there is none."""

    def __init__(self, scenario: Scenario, held: Held, watcher: Watcher) -> None:
        if scenario.training is None:
            raise TypeError("the scenario has no training to tune")
        self._recipe, self._ranks = scenario.training, scenario.cluster.ranks
        self._own = scenario.parallel or Parallel()
        self._gpu = self._recipe.gpu or accelerator_of(scenario.cluster)
        self._held = {key: self._parsed(key, values) for key, values in held.items()}
        self._verdicts: dict[tuple[object, ...], str] = {}
        self._too_big_from: dict[tuple[object, ...], int] = {}
        self._least_bytes = inf
        self._fault = ""
        self.valid = 0
        parallels = watched(list(self._parallels()), watcher)
        self.jobs: dict[str, list[TrainingJob]] = {FITS: [], TIGHT: []}
        self.fitting = self.roomy = 0
        for parallel in parallels:
            self._add(parallel)
        if not self.valid:
            raise InputError(f"no layout is valid on {self._ranks:,} ranks{self._fault}", key="training")
        if not self.fitting:
            least = format_size(int(self._least_bytes))
            raise OverBudgetError(
                f"none of {self.valid:,} layouts fits: the leanest needs {least}, "
                f"and {capacity_text(self._gpu)}; add ranks"
            )

    def _parsed(self, key: str, values: Sequence[Any]) -> list[Any]:
        """The values as their section holds them, whichever spelling was used."""
        with within("training" if key in RECIPE_KEYS else "parallel"):
            sections = [
                Recipe.parse(self._recipe.written() | {key: value})
                if key in RECIPE_KEYS
                else Parallel.parse({key: value} | ({"dp": value} if key == "ep" else {}))
                for value in values
            ]
        return list(dict.fromkeys(getattr(section, key) for section in sections))

    def _parallels(self) -> Iterator[Parallel]:
        own, both = self._own.written(), [MEGATRON, MEGATRON_DP_LAST]
        layouts = self._held.get("layout") or (both if self._own.layout in both else [self._own.layout])
        for sizes, layout in product(self._sizes(), layouts):
            if layout == MEGATRON_DP_LAST and MEGATRON in layouts and 1 in (sizes["pp"], sizes["dp"]):
                continue  # The two orders then number the ranks alike.
            if all(size in self._held.get(key, [size]) for key, size in sizes.items()):
                kept = {key: own[key] for key in own if sizes["cp"] > 1 or key not in _CP_KEYS}
                with suppress(InputError):
                    if not (parallel := Parallel.parse(kept | sizes | {"layout": layout})).unused_keys:
                        yield parallel

    def _sizes(self) -> Iterator[dict[str, int]]:
        ranks, model = self._ranks, self._recipe.model
        experts = model.num_experts if model.has_experts and not self._recipe.expert_grid else 1
        for tp in divisors(ranks):
            for cp in divisors(gcd(ranks // tp, self._recipe.seq_len)):
                for pp in divisors(ranks // (tp * cp)):
                    for ep in divisors(gcd(ranks // (tp * pp), experts)):
                        yield {"tp": tp, "cp": cp, "pp": pp, "dp": ranks // (tp * cp * pp), "ep": ep}

    def _add(self, parallel: Parallel) -> None:
        """Add each choice with the recomputations that can be the fastest of their verdict."""
        for recipes in recipe_choices(self._recipe, parallel, self._held):
            try:
                leanest = TrainingJob(recipes[-1], parallel, self._gpu)
            except InputError as error:
                self._fault = self._fault or f"; for one, {error}"
                continue
            self.valid += 1
            if recipes[-1].recompute == "full" and self._verdict(leanest) == TOO_BIG:
                continue
            found: list[tuple[str, Recipe]] = []
            for recipe in recipes:
                job = leanest if recipe is recipes[-1] else TrainingJob(recipe, parallel, self._gpu)
                verdict = self._verdict(job)
                rivals = [other for its, other in found if its in (FITS, verdict)]
                if verdict != TOO_BIG and not any(_repeats_less(other, recipe) for other in rivals):
                    found.append((verdict, recipe))
                    self.jobs[verdict].append(job)
                if verdict == FITS and recipe.recompute == "none":
                    break
            self.fitting += bool(found)
            self.roomy += any(verdict == FITS for verdict, _ in found)

    def _verdict(self, job: TrainingJob) -> str:
        # A larger micro-batch never holds less.
        others, size = (*_sizes(job), job.recipe.virtual_stages, job.recipe.recompute), job.recipe.micro_batch
        if size >= self._too_big_from.get(others, inf):
            return TOO_BIG
        if (key := likeness(job)) not in self._verdicts:
            memory = footprint(job)
            if memory.verdict == TOO_BIG:
                self._too_big_from[others] = size
            self._verdicts[key] = memory.verdict
            self._least_bytes = min(self._least_bytes, memory.peak_bytes(NO_MARGIN))
        return self._verdicts[key]


def _repeats_less(one: Recipe, other: Recipe) -> bool:
    """Whether all that `one` recomputes is recomputed by `other` too, so that `other` cannot be faster."""
    if one.recompute == "none" or other.recompute == "full":
        return True
    return bool(one.recomputed_modules) and {*one.recomputed_modules} <= {*other.recomputed_modules}


def likeness(job: TrainingJob) -> tuple[object, ...]:
    """A key shared by candidates that differ only in layout, and so have the same compute and memory."""
    return job.tp, job.cp, job.pp, job.ep, *(getattr(job.recipe, key) for key in RECIPE_KEYS)


def tune_training(study: Study, jobs: int | None = None, watcher: Watcher = SILENT) -> list[Row]:
    """An answer for each point. A searched key that is set or swept takes only those values."""
    given = {name: [value] for name, value in study.settings.items()}
    values = given | {name: swept.values for name, swept in study.sweep.keys.items()}
    held = {name.partition(".")[2]: values[name] for name in _SEARCHED if name in values}
    execution = Execution(jobs, watcher=watcher)
    return map_distinct_points(
        study,
        partial(_tune, held=held, execution=execution),
        lambda name: name not in _SEARCHED,
        watcher=watcher,
    )


@rare_collections()
def _tune(scenario: Scenario, held: Held, execution: Execution) -> Row:
    watcher = execution.watcher
    with watcher.part(0, 0.2):
        space = Space(scenario, held, watcher)
    search = _Search(scenario, space.jobs[FITS], execution, RANKED, {})
    with watcher.part(0.2, 0.9):
        exhaustive, ranked, simulated = search.run(), search.ranked(), search.simulated
    if len(ranked) < RANKED:
        # A tight layout is worth its risk only if it beats the one of its sizes that fits.
        to_beat_us = {sizes: search.time_us(sizes) for sizes in search.best}
        tight = _Search(scenario, space.jobs[TIGHT], execution, RANKED - len(ranked), to_beat_us)
        with watcher.part(0.9, 1):
            exhaustive &= tight.run()
        ranked, simulated = ranked + tight.ranked(), simulated + tight.simulated
        if not ranked:
            raise InputError(f"no layout that fits can run: {search.fault or tight.fault}", key="training")
    settings = [f"{key}={as_text(value)}" for key, value in _settings(*ranked[0]).items()]
    return {
        "valid": space.valid,
        "fitting": space.fitting,
        "tight": space.fitting - space.roomy,
        "simulated": simulated,
        "exhaustive": exhaustive,
        "layouts": [row | {"settings": _settings(parallel, row)} for parallel, row in ranked],
        "paste": shlex.join(word for setting in settings for word in ("--set", setting)),
    }


def _settings(parallel: Parallel, row: Row) -> Row:
    """The settings that run a layout."""
    return {"parallel": parallel.written(), **{f"training.{key}": row[key] for key in RECIPE_KEYS}}


def _cell(value: int | Recompute) -> int | str:
    """A searched key's value as `--set` takes it."""
    return ",".join(value) if isinstance(value, tuple) else value


def _sizes(job: TrainingJob) -> Sizes:
    return job.tp, job.cp, job.pp, job.ep


class _Search:
    """A search that ranks sets of parallel sizes, each with the best values of the other keys."""

    def __init__(
        self,
        scenario: Scenario,
        candidates: list[TrainingJob],
        execution: Execution,
        places: int,
        to_beat_us: Mapping[Sizes, float],
    ) -> None:
        """`places` is the length of the ranking. Sizes in `to_beat_us` enter it only with a shorter time."""
        self._places, self._to_beat_us = places, to_beat_us
        self._scenario, self._candidates, self._execution = scenario, candidates, execution
        self._healthy = scenario.model_copy(update={"faults": None}).setting()
        self._placer: dict[Parallel, MessagePlacer] = {}
        self._shared = SharedWork()
        self.best: dict[Sizes, tuple[Parallel, Row]] = {}
        self.simulated = 0
        self.fault = ""

    def run(self) -> bool:
        """Bound a candidate by its compute, then with its messages, then simulate. False if cut short."""
        alike = {likeness(job): job for job in self._candidates}
        watcher = self._execution.watcher
        with watcher.part(0, done := 0.1):
            bounds_us = {
                key: compute_bound_us(job, self._shared) for key, job in watched(alike.items(), watcher)
            }
        queue = [(bounds_us[likeness(job)], index, False) for index, job in enumerate(self._candidates)]
        heapify(queue)
        while True:
            # The number of rounds is not known, so each takes half of what is left of the bar.
            with watcher.part(done, done := done + (1 - done) / 4):
                batch = self._next_batch(queue)
            if not batch or self.simulated >= MAX_SIMULATED:
                return not batch
            with watcher.part(done, done := done + (1 - done) / 3):
                self._simulate(batch)

    def time_us(self, sizes: Sizes) -> float:
        return (
            float(self.best[sizes][1]["time_us"]) if sizes in self.best else self._to_beat_us.get(sizes, inf)
        )

    def ranked(self) -> list[tuple[Parallel, Row]]:
        return [self.best[sizes] for sizes in sorted(self.best, key=self.time_us)[: self._places]]

    def _next_batch(self, queue: list[tuple[float, int, bool]]) -> list[TrainingJob]:
        """The most promising candidate of as many sets of sizes as are ranked."""
        times_us = sorted(map(self.time_us, self.best))
        limit_us = times_us[self._places - 1] if len(times_us) >= self._places else inf
        batch: dict[Sizes, TrainingJob] = {}
        later = []
        while queue and queue[0][0] < limit_us and len(batch) < self._places:
            self._execution.watcher.progress(len(batch), self._places)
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
        self._execution.watcher.progress(self._places, self._places)
        for entry in later:
            heappush(queue, entry)
        return list(batch.values())

    def _bound_us(self, job: TrainingJob) -> float:
        if job.parallel not in self._placer:
            self._placer[job.parallel] = MessagePlacer(job, self._healthy)
        try:
            return bound_us(job, self._placer[job.parallel], self._shared)
        except (InputError, OverBudgetError) as error:
            self.fault = str(error)
            return inf

    def _simulate(self, batch: list[TrainingJob]) -> None:
        together = {
            "parallel": [job.parallel.written() for job in batch],
            **{f"training.{key}": [_cell(getattr(job.recipe, key)) for job in batch] for key in RECIPE_KEYS},
        }
        sections = {key: value for key, value in self._scenario if value and key != "parallel"}
        study = Study(sections | {"sweep": {"together": together}})
        self.simulated += len(batch)
        self._execution.fill(study, store := RowStore(len(study)))
        for job, cells in zip(batch, store.rows(), strict=True):
            row = dict(zip(study.columns, cells, strict=True))
            if row["status"] != "ok":
                self.fault = row["message"]
            elif row["time_us"] < self.time_us(_sizes(job)):
                keys = {key: getattr(job.parallel, key) for key in PARALLEL_KEYS}
                keys |= {key: _cell(getattr(job.recipe, key)) for key in RECIPE_KEYS}
                figures = {key: row[key] for key in ("time_us", *Training.COLUMNS)}
                self.best[_sizes(job)] = job.parallel, keys | figures
