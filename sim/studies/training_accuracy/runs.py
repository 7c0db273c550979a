"""A published run as a job on a cluster, from its configuration alone."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from pydantic import Field

from sim.base.columns import match_columns
from sim.base.errors import InputError, within
from sim.base.integers import ceil_div, round_up
from sim.base.spec import Count, Number, Spec
from sim.cluster.cluster import Cluster
from sim.engine.simulate import simulate
from sim.groups.parallel import Parallel
from sim.scenario.scenario import Scenario
from sim.studies.tune.training import RECIPE_KEYS, bound_us, recipe_choices
from sim.workloads.training.accelerator import UNFITTED, Accelerator
from sim.workloads.training.iteration import Iteration
from sim.workloads.training.job import TrainingJob, predates_flash
from sim.workloads.training.memory import fits, peak_bytes
from sim.workloads.training.placer import MessagePlacer
from sim.workloads.training.recipe import OVERLAPS, Recipe
from sim.workloads.training.sheets import SHEETS
from sim.workloads.training.workload import Training

_TRAINING_KEYS = (
    *("model", "gpu", "global_batch", "micro_batch", "seq_len", "virtual_stages", "precision"),
    *("recompute", "sequence_parallel", "dp_mode", "overlap", "cp_algo", "flash_attention"),
)
_PRESETS = {"A100": "dgx-a100", "H100": "dgx-h100", "B200": "dgx-b200", "a3": "atlas-a3", "950": "ubx"}


class _Machine(Spec):
    gpus: Count | None = None
    gpus_per_node: Count | None = None
    node_network_gbps: Number | None = Field(None, gt=0)
    tp: Count = 1
    cp: Count = 1
    ep: Count = 1
    dp: Count | None = None
    pp: Count = 1


CONFIGURATION_KEYS = (*_TRAINING_KEYS, *_Machine.model_fields)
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
        machine = _Machine.parse({key: row[key] for key in _Machine.model_fields if key in row})
        given = {key: row[key] for key in _TRAINING_KEYS if key in row}
        if isinstance(given.get("overlap"), list | tuple):  # A ring of cp always overlaps.
            given["overlap"] = [name for name in given["overlap"] if name != "cp"]
        recipe = Training.parse(given)
        if recipe.gpu is None:
            raise InputError("this key is required; add it", key="gpu")
        self.gpu = recipe.gpu
        sizes = machine.model_dump(include={"tp", "cp", "dp", "pp"}, exclude_none=True)
        parallel = Parallel.filling(sizes, machine.gpus) if machine.gpus else Parallel.parse(sizes)
        is_early = _is_early(recipe, self.gpu) and parallel.cp == 1
        keys = _period_defaults(recipe, is_early) | given
        if not keys["sequence_parallel"] and parallel.tp > 1:
            keys["overlap"] = [name for name in Training.parse(keys).overlap if name != "tp"]
            keys["scatter_gather"] = is_early
        if parallel.dp % machine.ep:
            keys["expert_grid"] = {"ep": machine.ep}
        else:
            parallel = Parallel.parse(parallel.written() | {"ep": machine.ep})
        cluster = _cluster(machine, parallel.world_size, self.gpu)
        self._setting = Scenario(cluster=cluster, training=recipe).setting()
        self.job = self._completed(Training.parse(keys), keys, parallel)

    def time_s(self, gpu: Accelerator | None = None) -> float:
        """The iteration's time whether or not it fits in memory, by default on the row's accelerator."""
        job = TrainingJob(self.job.recipe, self.job.parallel, gpu or self.gpu)
        return simulate(Iteration(job, self._placer).operations, self._setting.network).time_us / 1e6

    def bound_s(self, gpu: Accelerator) -> float:
        """A close lower bound on the iteration's time, in seconds. It is far quicker to find."""
        return bound_us(TrainingJob(self.job.recipe, self.job.parallel, gpu), self._placer) / 1e6

    def _completed(self, recipe: Recipe, settled: Collection[str], parallel: Parallel) -> TrainingJob:
        # Chosen with the unfitted numbers, so that no fit changes which configuration it is fitted to.
        gpu = Accelerator.parse(self.gpu.written() | UNFITTED)
        recipes, jobs = list(_choices(recipe, settled, parallel)), []
        for choice in recipes:
            with suppress(InputError):
                jobs.append(TrainingJob(choice, parallel, gpu))
        jobs = jobs or [TrainingJob(recipes[0], parallel, gpu)]
        self._placer = MessagePlacer(jobs[0], self._setting)
        fitting = [job for job in jobs if fits(job)] or [min(jobs, key=peak_bytes)]
        return min(fitting, key=lambda job: bound_us(job, self._placer)) if fitting[1:] else fitting[0]


def _is_early(recipe: Recipe, gpu: Accelerator) -> bool:
    """Whether the run is taken to predate flash attention. GPT on Ampere does too, unless it used FSDP."""
    is_ampere = gpu.family == "A100"
    return predates_flash(recipe) or (recipe.model.is_gpt2 and is_ampere and recipe.dp_mode != "fsdp")


def _period_defaults(recipe: Recipe, is_early: bool) -> dict[str, Any]:
    """Megatron-LM's practice before flash attention, or since."""
    if is_early:
        # Selective recomputation and sequence parallelism came together. Until then, layers were recomputed.
        cut = recipe.recompute == "selective"
        usual = {"flash_attention": False, "sequence_parallel": cut, "dp_mode": "all_reduce", "overlap": []}
        return usual if recipe.sequence_parallel else usual | {"recompute": "full"}
    return {"sequence_parallel": True, "overlap": OVERLAPS}


def _choices(recipe: Recipe, settled: Collection[str], parallel: Parallel) -> Iterator[Recipe]:
    held = {key: [getattr(recipe, key)] for key in RECIPE_KEYS if key in settled}
    for choice in chain.from_iterable(recipe_choices(recipe, parallel, held)):
        # A batch that does not divide takes as long as the next one that does.
        step = parallel.dp * choice.micro_batch * (parallel.pp if recipe.virtual_stages > 1 else 1)
        yield choice.model_copy(update={"global_batch": round_up(recipe.global_batch, step)})


def _cluster(machine: _Machine, ranks: int, gpu: Accelerator) -> Cluster:
    """The preset nearest to the accelerator, with its own links and the row's network."""
    sheet = SHEETS[gpu.base]
    preset = _PRESETS.get(gpu.family, "dgx-h100" if sheet.link_gb_per_s else "atlas-a2")
    per_node = machine.gpus_per_node or Cluster.parse({"preset": preset}).ranks_per_node
    levels = {"server": {"bandwidth": f"{sheet.link_gb_per_s} GB/s"}} if sheet.link_gb_per_s else {}
    if machine.node_network_gbps:
        levels["network"] = {"bandwidth": f"{machine.node_network_gbps / per_node:f} Gb/s"}
    nodes, width = ceil_div(ranks, per_node), min(per_node, ranks)
    keys = {"preset": preset, "nodes": nodes, "ranks_per_node": width, "levels": levels}
    with within("gpus"):
        return Cluster.parse(keys | ({"absent": list(range(ranks, nodes * width))} if ranks % width else {}))
