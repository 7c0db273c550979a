"""What holds a training job's memory, and the fewest keys that make the job fit."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, islice, product
from typing import Any

from sim.base.errors import InputError
from sim.base.integers import divisors
from sim.base.types import Row
from sim.scenario.scenario import Scenario
from sim.studies.advice.trials import Settings, Trials
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.memory import FITS, NO_MARGIN, TOO_BIG, Footprint, footprint

FREE_DP = "parallel.dp"
"""The key that a change clears, so that dp fills the cluster again."""

_MOST_KEYS, _MOST_FOOTPRINTS, _MOST_CHANGES = 4, 600, 6
_MOST_VALUES = 4
"""Of one key: its nearest ones, and the furthest."""


def _job(scenario: Scenario) -> TrainingJob:
    assert scenario.training
    return scenario.training.job(scenario.setting())


def memory_holders(scenario: Scenario) -> list[Row]:
    """The parts of the fullest stage's memory, in bytes, the largest first."""
    stage, memory = max(enumerate(footprint(_job(scenario)).stages), key=lambda entry: sum(entry[1]))
    return [
        {"names": [part.removesuffix("_bytes")], "what": f"on stage {stage}", "amount": size_bytes}
        for part, size_bytes in sorted(memory._asdict().items(), key=lambda entry: -entry[1])
        if size_bytes
    ]


def memory_changes(trials: Trials, given: Settings) -> list[Settings]:
    """The changes of the fewest keys that make the job fit. Each key goes no further than it must.

    A change that leaves a safe margin goes before one that is `tight`. The cluster grows only if nothing else
    helps.
    """
    scenario = trials.scenario(given)

    def memory(change: Settings) -> Footprint | None:
        with suppress(InputError):
            return footprint(_job(trials.scenario({**given, **_with_free_dp(scenario, change)})))
        return None

    def helps(key: str, value: Any) -> bool:
        found = memory({key: value})
        return found is not None and (key.startswith("cluster") or found.peak_bytes(NO_MARGIN) < need_bytes)

    def fewest(options: dict[str, list[Any]]) -> list[Settings]:
        for count in range(1, _MOST_KEYS + 1):
            found: dict[str, list[Settings]] = {}
            for keys in islice(combinations(options, count), _MOST_FOOTPRINTS // _MOST_VALUES):
                # If the furthest values are valid and do not fit, no nearer ones do.
                furthest = memory({key: options[key][-1] for key in keys})
                if furthest and furthest.verdict == TOO_BIG:
                    continue
                for change in islice(_nearest_first(options, keys), _MOST_FOOTPRINTS // len(options)):
                    if (trial := memory(change)) and trial.verdict != TOO_BIG:
                        found.setdefault(trial.verdict, []).append(change)
                        if trial.verdict == FITS:
                            break
                if len(found.get(FITS, ())) >= _MOST_CHANGES:
                    break
            if found:
                return (found.get(FITS) or found.popitem()[1])[:_MOST_CHANGES]
        return []

    job = _job(scenario)
    need_bytes, options = footprint(job).peak_bytes(NO_MARGIN), {}
    for key, values in _options(scenario, job).items():
        if useful := [value for value in values if helps(key, value)]:
            options[key] = [*useful[:-1][: _MOST_VALUES - 1], useful[-1]]
    in_place = {key: values for key, values in options.items() if not key.startswith("cluster")}
    return [_with_free_dp(scenario, change) for change in fewest(in_place) or fewest(options)]


def _options(scenario: Scenario, job: TrainingJob) -> dict[str, list[Any]]:
    """The keys that may save memory but keep the model and the batch, with their values, nearest first."""
    recipe, ranks = job.recipe, scenario.cluster.ranks
    options: dict[str, list[Any]] = {
        "training.micro_batch": sorted(divisors(recipe.micro_batch), reverse=True)[1:],
        "training.recompute": ["selective", "full"],
        "training.dp_mode": ["distributed_optimizer", "fsdp"],
        "training.sequence_parallel": [True],
        "training.flash_attention": [True],
        "training.recomputed_share": [1],
        "training.pipeline_schedule": ["1f1b"],
    }
    for axis in ("pp", "tp", "ep", "cp") if scenario.parallel else ():
        options[f"parallel.{axis}"] = [n for n in sorted(divisors(ranks)) if n > getattr(job.parallel, axis)]
    nodes = -(-ranks // scenario.cluster.ranks_per_node)
    return options | {"cluster.nodes": [nodes * factor for factor in (2, 4, 8, 16)]}


def _nearest_first(options: dict[str, list[Any]], keys: tuple[str, ...]) -> Iterator[Settings]:
    for places in sorted(product(*(range(len(options[key])) for key in keys)), key=sum):
        yield {key: options[key][place] for key, place in zip(keys, places, strict=True)}


def _with_free_dp(scenario: Scenario, change: Settings) -> Settings:
    """The change, with the dp that fills the cluster where the scenario's own would no longer do so."""
    moves_dp = change.keys() & {"parallel.pp", "parallel.tp", "parallel.cp", "cluster.nodes"}
    return {**change, FREE_DP: None} if moves_dp and scenario.parallel else change
