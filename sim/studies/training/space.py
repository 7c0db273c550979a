"""The layouts, sizes, micro-batches, interleavings and recomputations that are worth trying."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import gcd
from typing import Any

from sim.base.errors import InputError, OverBudgetError, within
from sim.base.integers import divisors
from sim.base.units import format_size
from sim.groups.layouts import MEGATRON, MEGATRON_DP_LAST
from sim.groups.parallel import Parallel
from sim.scenario.scenario import Scenario
from sim.studies.progress import watched
from sim.studies.sweep.execute import Watcher
from sim.workloads.training.accelerator import accelerator_of
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.memory import peak_bytes
from sim.workloads.training.recipe import RECOMPUTES, Recipe

MAX_MICRO_BATCH = 16

PARALLEL_KEYS = ("layout", "tp", "cp", "pp", "dp", "ep")
RECIPE_KEYS = ("micro_batch", "virtual_stages", "recompute")
_CP_KEYS = ("cp_algo", "ulysses_degree", "window_size")

Held = Mapping[str, Sequence[Any]]
"""The values that some of those keys are held to."""


def recipe_choices(recipe: Recipe, parallel: Parallel, held: Held) -> Iterator[list[Recipe]]:
    """For each micro-batch and interleaving, a recipe for each recomputation, the least first.

    Not every recipe need be valid.
    """
    sequences = -(-recipe.global_batch // parallel.dp)
    stage_layers = -(-recipe.model.num_hidden_layers // parallel.pp)
    sizes = held.get("micro_batch") or [size for size in divisors(sequences) if size <= MAX_MICRO_BATCH]
    virtuals = held.get("virtual_stages") or (divisors(stage_layers) if parallel.pp > 1 else [1])
    for size, virtual in product(sizes, virtuals):
        yield [
            recipe.model_copy(update={"micro_batch": size, "virtual_stages": virtual, "recompute": recompute})
            for recompute in held.get("recompute") or RECOMPUTES
        ]


class Space:
    """A scenario's candidates. Raises if there is none."""

    def __init__(self, scenario: Scenario, held: Held, watcher: Watcher) -> None:
        if scenario.training is None:
            raise TypeError("the scenario has no training to tune")
        self._recipe, self._ranks = scenario.training, scenario.cluster.ranks
        self._own = scenario.parallel or Parallel()
        self._gpu = self._recipe.gpu or accelerator_of(scenario.cluster)
        self._held = {key: self._spelt(key, values) for key, values in held.items()}
        self._needs_bytes: dict[tuple[object, ...], int] = {}
        self._fault = ""
        self.valid = 0
        parallels = watched(list(self._parallels()), watcher)
        self.fitting = [job for parallel in parallels for job in self._fitting(parallel)]
        if not self.valid:
            raise InputError(f"no layout is valid on {self._ranks:,} ranks{self._fault}", key="training")
        if not self.fitting:
            least = format_size(min(self._needs_bytes.values()))
            raise OverBudgetError(
                f"none of {self.valid:,} layouts fits: the leanest needs {least}, "
                f"and {self._gpu.base} has {format_size(self._gpu.memory_bytes)}; add ranks"
            )

    def _spelt(self, key: str, values: Sequence[Any]) -> list[Any]:
        """The values as their section holds them, whichever spelling was used."""
        with within("training" if key in RECIPE_KEYS else "parallel"):
            sections = [
                Recipe.parse(self._recipe.written() | {key: value})
                if key in RECIPE_KEYS
                else Parallel.parse({key: value} | ({"dp": value} if key == "ep" else {}))
                for value in values
            ]
        spelt = list(dict.fromkeys(getattr(section, key) for section in sections))
        return sorted(spelt, key=RECOMPUTES.index) if key == "recompute" else spelt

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

    def _fitting(self, parallel: Parallel) -> Iterator[TrainingJob]:
        """Each choice with the least recomputation that fits, since more is never faster."""
        for recipes in recipe_choices(self._recipe, parallel, self._held):
            try:
                leanest = TrainingJob(recipes[-1], parallel, self._gpu)
            except InputError as error:
                self._fault = self._fault or f"; for one, {error}"
                continue
            self.valid += 1
            if self._fits(leanest):
                jobs = (TrainingJob(recipe, parallel, self._gpu) for recipe in recipes[:-1])
                yield next(filter(self._fits, jobs), leanest)

    def _fits(self, job: TrainingJob) -> bool:
        if (key := likeness(job)) not in self._needs_bytes:
            self._needs_bytes[key] = peak_bytes(job)
        return self._needs_bytes[key] <= self._gpu.memory_bytes


def likeness(job: TrainingJob) -> tuple[object, ...]:
    """Equal for candidates that differ only in layout, and so have the same compute and memory."""
    return job.tp, job.cp, job.pp, job.ep, *(getattr(job.recipe, key) for key in RECIPE_KEYS)
