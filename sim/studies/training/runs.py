"""A published run as a job on a cluster, from its configuration alone."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import Any

from pydantic import Field

from sim.base.errors import InputError, within
from sim.base.spec import Count, Number, Spec
from sim.cluster.cluster import Cluster
from sim.engine.simulate import simulate
from sim.groups.parallel import Parallel
from sim.scenario.scenario import Scenario
from sim.studies.training.bound import bound_us
from sim.workloads.training.accelerator import PRESET_GPUS, SHEETS, UNFITTED, Accelerator
from sim.workloads.training.iteration import Iteration
from sim.workloads.training.job import Job, predates_flash
from sim.workloads.training.memory import fits, peak_bytes
from sim.workloads.training.recipe import OVERLAPS, RECOMPUTES, Recipe
from sim.workloads.training.sites import Sites
from sim.workloads.training.workload import Training, divisors

_RECIPE_KEYS = (
    *("model", "gpu", "global_batch", "micro_batch", "seq_len", "virtual_stages", "precision"),
    *("recompute", "sequence_parallel", "dp_mode", "overlap", "cp_algo", "flash_attention"),
)
_ASCEND_PRESETS = {"a3": "atlas-a3", "950": "ubx"}
_MAX_MICRO_BATCH = 16


class _Machine(Spec):
    gpus: Count | None = None
    gpus_per_node: Count | None = None
    node_network_gbps: Number | None = Field(None, gt=0)
    tp: Count = 1
    cp: Count = 1
    ep: Count = 1
    dp: Count | None = None
    pp: Count = 1


CONFIGURATION_KEYS = (*_RECIPE_KEYS, *_Machine.model_fields)
"""All that a prediction reads of a row."""


class Run:
    """What the row leaves unsaid is set as its authors would have: to the fastest choice that fits."""

    def __init__(self, row: Mapping[str, Any]) -> None:
        """`row` has no nulls."""
        machine = _Machine.parse({key: row[key] for key in _Machine.model_fields if key in row})
        given = {key: row[key] for key in _RECIPE_KEYS if key in row}
        if isinstance(given.get("overlap"), list | tuple):  # A ring of cp always overlaps.
            given["overlap"] = [name for name in given["overlap"] if name != "cp"]
        recipe = Training.parse(given)
        if recipe.gpu is None:
            raise InputError("this key is required; add it", key="gpu")
        self.gpu = recipe.gpu
        sizes = machine.model_dump(include={"tp", "cp", "dp", "pp"}, exclude_none=True)
        parallel = Parallel.filling(sizes, machine.gpus) if machine.gpus else Parallel.parse(sizes)
        keys = _period_defaults(recipe) | given
        if not keys["sequence_parallel"] and parallel.tp > 1:
            keys["overlap"] = [name for name in Training.parse(keys).overlap if name != "tp"]
            keys["scatter_gather"] = predates_flash(recipe)
        if parallel.dp % machine.ep:
            keys["expert_grid"] = {"ep": machine.ep}
        else:
            parallel = Parallel.parse(parallel.written() | {"ep": machine.ep})
        cluster = _cluster(machine, parallel.world_size, self.gpu)
        self._setting = Scenario(cluster=cluster, training=recipe).setting()
        self.job = self._completed(Training.parse(keys), given, parallel)

    def time_s(self, gpu: Accelerator | None = None) -> float:
        """The iteration's time whether or not it fits in memory, by default on the row's accelerator."""
        job = Job(self.job.recipe, self.job.parallel, gpu or self.gpu)
        return simulate(Iteration(job, self._sites).operations, self._setting.network).time_us / 1e6

    def _completed(self, recipe: Recipe, given: Mapping[str, Any], parallel: Parallel) -> Job:
        # Chosen with the unfitted numbers, so that no fit changes which configuration it is fitted to.
        gpu = Accelerator.parse(self.gpu.written() | UNFITTED)
        recipes, jobs = list(_choices(recipe, given, parallel)), []
        for choice in recipes:
            with suppress(InputError):
                jobs.append(Job(choice, parallel, gpu))
        jobs = jobs or [Job(recipes[0], parallel, gpu)]
        self._sites = Sites(jobs[0], self._setting)
        fitting = [job for job in jobs if fits(job)] or [min(jobs, key=peak_bytes)]
        return min(fitting, key=lambda job: bound_us(job, self._sites)) if fitting[1:] else fitting[0]


def _period_defaults(recipe: Recipe) -> dict[str, Any]:
    """Megatron-LM's practice before flash attention, or since."""
    if predates_flash(recipe):
        return {"sequence_parallel": recipe.recompute == "selective", "dp_mode": "all_reduce", "overlap": []}
    return {"sequence_parallel": True, "overlap": OVERLAPS}


def _choices(recipe: Recipe, given: Mapping[str, Any], parallel: Parallel) -> Iterator[Recipe]:
    sequences = -(-recipe.global_batch // parallel.dp)
    stage_layers = -(-recipe.model.num_hidden_layers // parallel.pp)
    options: dict[str, Any] = {
        "micro_batch": [size for size in divisors(sequences) if size <= _MAX_MICRO_BATCH],
        "virtual_stages": divisors(stage_layers) if parallel.pp > 1 else [1],
        "recompute": RECOMPUTES,
    }
    options |= {key: [getattr(recipe, key)] for key in options if key in given}
    for values in product(*options.values()):
        choice = dict(zip(options, values, strict=True))
        # A batch that does not divide takes as long as the next one that does.
        step = choice["micro_batch"] * (parallel.pp if given.get("virtual_stages", 1) != 1 else 1)
        yield recipe.model_copy(update=choice | {"global_batch": -(-sequences // step) * step * parallel.dp})


def _cluster(machine: _Machine, ranks: int, gpu: Accelerator) -> Cluster:
    """The preset nearest to the accelerator, with its own links and the row's network."""
    sheet = SHEETS[gpu.base]
    presets = {SHEETS[name].like: preset for preset, name in PRESET_GPUS.items()}
    preset = presets.get(sheet.like) or _ASCEND_PRESETS.get(gpu.base, "atlas-a2")
    per_node = machine.gpus_per_node or Cluster.parse({"preset": preset}).ranks_per_node
    levels = {"server": {"bandwidth": f"{sheet.link_gb_per_s} GB/s"}} if sheet.link_gb_per_s else {}
    if machine.node_network_gbps:
        levels["network"] = {"bandwidth": f"{machine.node_network_gbps / per_node:f} Gb/s"}
    nodes, width = -(-ranks // per_node), min(per_node, ranks)
    keys = {"preset": preset, "nodes": nodes, "ranks_per_node": width, "levels": levels}
    with within("gpus"):
        return Cluster.parse(keys | ({"absent": list(range(ranks, nodes * width))} if ranks % width else {}))
