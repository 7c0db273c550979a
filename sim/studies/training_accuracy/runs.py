"""A published run as a job on a cluster, from its configuration alone."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain
from math import gcd
from typing import Any, Self

from sim.base.columns import match_columns
from sim.base.errors import InputError, quoted
from sim.base.integers import divisors, round_up
from sim.base.spec import Count, Spec, pick
from sim.groups.layouts import MINDSPEED
from sim.groups.parallel import Parallel
from sim.scenario.scenario import Scenario
from sim.studies.training_accuracy.launch_flags import LaunchFlags
from sim.studies.training_accuracy.machines import Machine
from sim.studies.tune.training import RECIPE_KEYS, recipe_choices
from sim.workloads.training.accelerator import ATTENTION_KERNELS, Accelerator
from sim.workloads.training.bound import bound_us
from sim.workloads.training.calibration import Calibration
from sim.workloads.training.efficiency import unfitted
from sim.workloads.training.frameworks import FRAMEWORK_ALIASES, FRAMEWORKS
from sim.workloads.training.job import TrainingJob, predates_flash
from sim.workloads.training.memory import NO_MARGIN, TOO_BIG, footprint
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import KERNEL_ALIASES, OVERLAPS, Recipe
from sim.workloads.training.steady import time_iteration
from sim.workloads.training.workload import OFFLOAD_NOTE, Training

_TRAINING_KEYS = tuple(Training.keys_by_name())
_MINDSPEED_CP = {"ring": "megatron_cp_algo", "ulysses": "ulysses_cp_algo", "hybrid": "hybrid_cp_algo"}
_USUAL_NODE_RANKS = 8
_LONG_RING_RANKS = 64


class _Sizes(Spec):
    tp: Count = 1
    cp: Count = 1
    ep: Count = 1
    dp: Count | None = None
    pp: Count = 1


CONFIGURATION_KEYS = (*_TRAINING_KEYS, *Machine.model_fields, *_Sizes.model_fields, "options")
"""All that a prediction reads of a row."""

_PARALLELISMS = {"tp": "tensor", "pp": "pipeline", "cp": "context", "ep": "expert", "dp": "data"}
_OTHER_NAMES = {
    **{
        f"{word}{model}_parallel{size}": key
        for key, word in _PARALLELISMS.items()
        for model in ("", "_model")
        for size in ("", "_size", "_degree")
    },
    **dict.fromkeys(["vp", "vpp", "virtual_pipeline_model_parallel_size"], "virtual_stages"),
    **dict.fromkeys(["recompute_granularity", "activation_checkpointing"], "recompute"),
    "mbs": "micro_batch",
    "sp": "sequence_parallel",
    "world_size": "gpus",
}
"""What the frameworks call our optional keys. Their values may mean something else, so they are refused."""


def configuration_of(row: Mapping[str, Any]) -> dict[str, Any]:
    """The row's `CONFIGURATION_KEYS`. Another key is dropped, unless it seems meant as one that is absent."""
    names = list(row)
    found = {key: row[names[at]] for key, (at, _) in match_columns(names, CONFIGURATION_KEYS).items()}
    for name in names:
        key = _OTHER_NAMES.get(re.sub(r"[-\s]", "_", name.strip().lower()))
        if key and key not in found:
            raise InputError(f"did you mean {key!r}? Give that key too, or in place of this one", key=name)
    return found


class PublishedRun:
    """A row as a job. What it leaves out is set as was usual at its time, or to the fastest that fits."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        """`row` has no nulls."""
        self.row = dict(row)
        machine = Machine.parse({key: row[key] for key in Machine.model_fields if key in row})
        sizes = _Sizes.parse({key: row[key] for key in _Sizes.model_fields if key in row})
        flags = LaunchFlags.parse(row.get("options", {}))
        self.notes: list[str] = []
        """What the prediction assumes in place of something that the row says."""
        given = self._as_recipe_keys({key: row[key] for key in _TRAINING_KEYS if key in row})
        given = flags.completed(given, sizes.ep)
        # Whether a bucket size has a use depends on defaults that are not yet known.
        recipe = Training.parse(given | {"bucket_size": None})
        if recipe.gpu is None:
            raise InputError("this key is required; add it", key="gpu")
        self.gpu = recipe.gpu
        written = sizes.model_dump(exclude={"ep"}, exclude_none=True)
        parallel = Parallel.filling(written, machine.gpus) if machine.gpus else Parallel.parse(written)
        is_early = _is_early(recipe, self.gpu) and parallel.cp == 1
        keys = _period_defaults(recipe, is_early) | given | flags.without_empty_layers(recipe, parallel.pp)
        if parallel.tp > 1 and not Training.parse(keys).sequence_parallel:
            keys["overlap"] = [name for name in Training.parse(keys).overlap if name != "tp"]
            keys.setdefault("scatter_gather", is_early)
        if _is_for_deepep(recipe, self.gpu, sizes.ep, given):
            keys["dispatcher"] = "deepep"
        if _has_long_rings_beside_tp(Training.parse(keys), self.gpu, parallel):
            keys.setdefault("algorithms", {"dp-cp": "hierarchical"})
        more = self._mindspeed_keys(flags, parallel, recipe)
        if "expert_grid" in keys or parallel.dp % sizes.ep:
            keys.setdefault("expert_grid", {"ep": sizes.ep})
        else:
            more["ep"] = sizes.ep
        recipe, parallel = Training.parse(keys), Parallel.parse(parallel.written() | more)
        self.notes += [OFFLOAD_NOTE] * bool(recipe.offload)
        cluster = machine.cluster(parallel.world_size, self.gpu)
        self._setting = Scenario(cluster=cluster, training=recipe).setting()
        self.job = self._completed(recipe, keys, parallel)

    def _as_recipe_keys(self, keys: dict[str, Any]) -> dict[str, Any]:
        """The keys, in the few places where a table of runs may say more than a scenario."""
        if isinstance(keys.get("overlap"), list | tuple):  # A ring of cp always overlaps.
            keys["overlap"] = [name for name in keys["overlap"] if name != "cp"]
        for key, choices, aliases, taken in (
            ("framework", FRAMEWORKS, FRAMEWORK_ALIASES, "is taken to behave like megatron"),
            (
                "attention_kernel",
                ATTENTION_KERNELS,
                KERNEL_ALIASES,
                "is taken to be the framework's usual one",
            ),
        ):
            if isinstance(name := keys.get(key), str):
                try:
                    pick(key, name, choices, aliases)
                except InputError:
                    keys[key] = "other" if key == "framework" else None
                    self.notes.append(f"{key} {quoted(name)} is not known, and {taken}")
        # Tables round a share of recomputed layers to `none` or `full`.
        if "recomputed_share" in keys and keys.get("recompute", "none") == "none":
            keys |= {"recompute": "full"} if keys["recomputed_share"] else {"recomputed_share": None}
        return keys

    def _mindspeed_keys(self, flags: LaunchFlags, parallel: Parallel, recipe: Recipe) -> dict[str, Any]:
        """The keys of `parallel` for a run that uses groups which only MindSpeed's layout has."""
        keys = flags.parallel_keys()
        if recipe.cp_algo == "hybrid" and "ulysses_degree" not in keys:
            sizes = divisors(gcd(parallel.cp, recipe.model.num_attention_heads // parallel.tp))
            most = max(min(_USUAL_NODE_RANKS // parallel.tp, parallel.cp // 2), 2)
            keys["ulysses_degree"] = degree = max(size for size in sizes if size <= most)
            self.notes.append(f"hybrid context parallelism is taken to have Ulysses over {degree} ranks")
        return keys and keys | {"layout": MINDSPEED, "cp_algo": _MINDSPEED_CP[recipe.cp_algo or "ring"]}

    def calibrated(self, calibration: Calibration) -> Self:
        """The same configuration on a calibrated stack."""
        run, job, before = copy(self), self.job, self.job.recipe.calibration
        run.job = TrainingJob(
            job.recipe.model_copy(update={"calibration": calibration}), job.parallel, job.gpu
        )
        if calibration.messages != (before.messages if before else 1):
            run._placer = MessagePlacer(run.job, self._setting)
        return run

    def time_s(self, gpu: Accelerator | None = None) -> float:
        """The iteration's time whether or not it fits in memory, by default on the row's accelerator."""
        job = TrainingJob(self.job.recipe, self.job.parallel, gpu or self.gpu)
        _, timeline, period = time_iteration(job, self._placer, self._setting.network)
        return (timeline.time_us + period.skipped_us) / 1e6

    def bound_s(self, gpu: Accelerator) -> float:
        """A close lower bound on the iteration's time, in seconds. It is far quicker to find."""
        return bound_us(TrainingJob(self.job.recipe, self.job.parallel, gpu), self._placer) / 1e6

    def _completed(self, recipe: Recipe, settled: Collection[str], parallel: Parallel) -> TrainingJob:
        # Chosen with the unfitted numbers, so that no fit changes which configuration it is fitted to.
        gpu = Accelerator.parse(self.gpu.written() | unfitted(self.gpu.family))
        recipes, jobs = list(_choices(recipe, settled, parallel)), []
        for choice in recipes:
            with suppress(InputError):
                jobs.append(TrainingJob(choice, parallel, gpu))
        jobs = jobs or [TrainingJob(recipes[0], parallel, gpu)]
        self._placer = MessagePlacer(jobs[0], self._setting)
        fitting = [job for job in jobs if footprint(job).verdict != TOO_BIG]
        fitting = fitting or [min(jobs, key=lambda job: footprint(job).peak_bytes(NO_MARGIN))]
        return min(fitting, key=lambda job: bound_us(job, self._placer)) if fitting[1:] else fitting[0]


def _is_early(recipe: Recipe, gpu: Accelerator) -> bool:
    """Whether the run is taken to predate flash attention. GPT on Ampere does too, unless it used FSDP."""
    is_ampere = gpu.family == "A100"
    if recipe.flash_attention:
        return False
    return predates_flash(recipe) or (recipe.model.is_gpt2 and is_ampere and recipe.dp_mode != "fsdp")


def _is_for_deepep(recipe: Recipe, gpu: Accelerator, ep: int, given: Collection[str]) -> bool:
    """Whether a run that says nothing of its messages sends each token to many experts on several nodes."""
    if {"dispatcher", "overlap"} & {*given} or not gpu.is_hopper_or_later:
        return False
    return ep > _USUAL_NODE_RANKS and recipe.model.num_experts_per_tok > 2


def _has_long_rings_beside_tp(recipe: Recipe, gpu: Accelerator, parallel: Parallel) -> bool:
    """Whether NCCL's rings would share links with tp for many steps, each of which is timed on its own."""
    is_long = parallel.dp * parallel.cp >= _LONG_RING_RANKS
    return is_long and parallel.tp > 1 and "dp" in recipe.overlap and not gpu.is_ascend


def _period_defaults(recipe: Recipe, is_early: bool) -> dict[str, Any]:
    """Megatron-LM's practice before flash attention, or since."""
    if is_early:
        # Selective recomputation and sequence parallelism came together. Until then, layers were recomputed.
        cut = recipe.recompute == "selective"
        usual = {"flash_attention": False, "sequence_parallel": cut, "dp_mode": "all_reduce", "overlap": []}
        return usual if recipe.sequence_parallel else usual | {"recompute": "full"}
    return {"sequence_parallel": True, "overlap": OVERLAPS}


def _choices(recipe: Recipe, settled: Collection[str], parallel: Parallel) -> Iterator[Recipe]:
    held: dict[str, Sequence[Any]] = {key: [getattr(recipe, key)] for key in RECIPE_KEYS if key in settled}
    if {"pipeline_layout", "first_stage_layers", "last_stage_layers"} & {*settled}:
        held.setdefault("virtual_stages", range(1, recipe.model.num_hidden_layers // parallel.pp + 2))
    for choice in chain.from_iterable(recipe_choices(recipe, parallel, held)):
        # A batch that does not divide takes as long as the next one that does.
        step = parallel.dp * choice.micro_batch * (parallel.pp if recipe.virtual_stages > 1 else 1)
        yield choice.model_copy(update={"global_batch": round_up(recipe.global_batch, step)})
