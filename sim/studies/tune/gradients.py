"""The best gradient split, beside HCCL's default and DDP's buckets."""

from functools import partial

from sim.base.types import Row
from sim.engine.simulate import simulate
from sim.groups.named import WORLD_NAMES
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.distinct_points import map_distinct_points
from sim.workloads.gradients.frameworks import buckets_at
from sim.workloads.gradients.split import Split
from sim.workloads.gradients.tuning import tuned_split


def tune_gradients(study: Study, jobs: int | None = None) -> list[Row]:
    """An answer for each point. Points that differ only in their split are one."""

    def matters(name: str) -> bool:
        return not name.startswith("gradients.split") or name.endswith(".max_segments")

    return map_distinct_points(
        study, partial(_tune, compare_own=all(map(matters, study.sweep.keys))), matters, jobs
    )


def _tune(scenario: Scenario, compare_own: bool) -> Row:
    gradients = scenario.gradients
    if gradients is None:
        raise TypeError("the scenario has no gradients to tune")
    step, own = gradients.step(scenario.setting()), gradients.split
    found = tuned_split(step, own.max_segments)
    tuned = buckets_at(step.profile.sizes_bytes, found.ends)
    tuned_us = simulate(step.graph(tuned).operations, step.setting.network).time_us
    baselines = {name: Split.parse(name) for name in ("hccl", "ddp")}
    if compare_own and own.name != "tuned" and own not in baselines.values():
        baselines["scenario"] = own
    splits = []
    for name, buckets in {
        "tuned": tuned,
        **{name: rule.buckets(step) for name, rule in baselines.items()},
    }.items():
        time_us = step.time_us(buckets)
        fits = time_us < float("inf")
        splits.append(
            {
                "split": name,
                "ends": buckets.ends,
                "time_us": time_us if fits else None,
                "exposed_comm_us": max(time_us - step.compute_us, 0.0) if fits else None,
                "gain": 1 - tuned_us / time_us if fits and time_us else None,
            }
        )
    group = "" if gradients.group in WORLD_NAMES else f", group={gradients.group!r}"
    return {
        "max_segments": own.max_segments,
        "optimal": found.optimal,
        "splits": splits,
        "paste": f"set_split_strategy_by_idx({found.ends}{group})",
    }
