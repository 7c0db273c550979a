"""Advice for a point that is over a limit, or waits for one: what holds the resource, and what to change.

Every change is a set of dotted keys, and is offered only after the point has been simulated with it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from math import inf
from typing import Any

from sim.base.errors import OverBudgetError
from sim.base.integers import round_up
from sim.base.types import Row
from sim.base.units import MIB, format_exact_size
from sim.engine.graph import Operation
from sim.engine.resources import HELD
from sim.scenario.scenario import Scenario
from sim.studies.advice.holders import (
    Holder,
    algorithm_changes,
    holders_at_once,
    holders_of_buffer,
    holders_over,
)
from sim.studies.advice.memory import FREE_DP, memory_changes, memory_holders
from sim.studies.advice.trials import Settings, Trials, least

_DEVICE_KEYS = {name: name for name in (*HELD, "buffer")} | {"tasks": "queue_depth"}
_MOST_ROUNDS = 3
"""How often a change is extended, where it gets past one limit and meets another."""
_MOST_EXTENDED, _MOST_SPARED = 2, 8
_NOTICEABLE, _ROUNDING = 1e-3, 1e-9


def advice_for(written: Mapping[str, Any]) -> Row | None:
    """The limits that bind, and the changes that get past them; None if no limit costs the point anything."""
    trials = Trials(written)
    outcome = trials.outcome({})
    if isinstance(outcome, OverBudgetError):
        return _advice_to_fit(trials)
    return None if isinstance(outcome, Exception) else _advice_not_to_wait(trials)


def _advice_to_fit(trials: Trials) -> Row | None:
    needs, errors = _needs(trials, {})
    limits = {error.resource: error.limit for error in reversed(errors)}
    if not needs:
        return None
    for resource in needs.keys() & {*HELD, "buffer"}:  # An algorithm that chooses may do with less.
        fits = partial(_is_within, trials, needs, resource, inf)
        needs[resource] = least(limits[resource], needs[resource], fits)
    scenario = trials.scenario(_limits_at(trials, needs))
    holders = _holders(scenario, errors)
    binding = [
        _limit_row(resource, limits[resource], need, [holder.row() for holder in holders[resource]])
        if resource != "memory"
        else _limit_row(resource, limits[resource], need, memory_holders(scenario))
        for resource, need in needs.items()
    ]
    changes = _changes_that_fit(trials, {}, _MOST_ROUNDS)
    return _advice(trials, binding, _smallest(trials, changes, lambda one: trials.time_us(one) < inf), needs)


def _needs(trials: Trials, given: Settings) -> tuple[dict[str, int], list[OverBudgetError]]:
    """Amounts with which the point runs, for the limits that it is over, and the errors on the way there."""
    needs: dict[str, int] = {}
    errors = []
    while isinstance(error := trials.outcome({**given, **_limits_at(trials, needs)}), OverBudgetError):
        if error.need <= needs.get(error.resource, 0):
            return {}, []
        needs[error.resource] = error.need
        errors.append(error)
    return ({}, []) if isinstance(error, Exception) else (needs, errors)


def _holders(scenario: Scenario, errors: list[OverBudgetError]) -> dict[str, list[Holder]]:
    """By resource, the holders in a scenario whose limits have been raised past the errors."""
    limits = {error.resource: error.limit for error in reversed(errors) if error.resource != "memory"}
    operations = _operations(scenario) if limits else []
    buffers = {error.work: error.need for error in errors if error.resource == "buffer"}
    return {
        resource: holders_over(operations, resource, limit)
        if resource in HELD
        else holders_of_buffer(operations, buffers)
        for resource, limit in limits.items()
    }


def _changes_that_fit(trials: Trials, given: Settings, rounds: int) -> Iterator[Settings]:
    """The given changes to the job, or all their extensions, with which it runs."""
    outcome = trials.outcome(given)
    if not isinstance(outcome, Exception):
        yield given
    elif isinstance(outcome, OverBudgetError) and rounds:
        if outcome.resource == "memory":
            more = memory_changes(trials, given)
        else:
            needs, errors = _needs(trials, given)
            if "events" in needs:  # A collective holds one, whatever its algorithm.
                return
            found = _holders(trials.scenario({**given, **_limits_at(trials, needs)}), errors).values()
            more = list(algorithm_changes(trials.scenario(given), [one for some in found for one in some]))
        more = [{**given, **change} for change in more if change.keys() - given.keys()]
        if fitting := [change for change in more if trials.time_us(change) < inf]:
            yield from fitting
            return
        for change in more[:_MOST_EXTENDED]:
            if extended := list(_changes_that_fit(trials, change, rounds - 1)):
                yield from extended
                return


def _advice_not_to_wait(trials: Trials) -> Row | None:
    device, time_us = trials.original.cluster.device, trials.time_us({})
    limits = {resource: getattr(device, _DEVICE_KEYS[resource]) for resource in (*HELD, "tasks")}
    needs: dict[str, Any] = {resource: None for resource, limit in limits.items() if limit is not None}
    free = trials.outcome(unlimited := _limits_at(trials, needs))
    if isinstance(free, Exception) or free["time_us"] >= time_us * (1 - _NOTICEABLE):
        return None
    for resource in list(needs):
        is_enough = partial(_is_within, trials, needs, resource, free["time_us"] * (1 + _ROUNDING))
        if is_enough(limit := limits[resource]):
            del needs[resource]
        else:
            needs[resource] = least(limit, max(free[resource], limit + 1), is_enough)
    operations = _operations(trials.scenario(_limits_at(trials, needs)))
    holders = {resource: holders_at_once(operations, resource) for resource in needs}
    binding = [
        _limit_row(resource, limits[resource], need, [holder.row() for holder in holders[resource]])
        for resource, need in needs.items()
    ]
    changes = algorithm_changes(trials.original, [one for some in holders.values() for one in some])

    def gains_and_never_waits(change: Settings) -> bool:
        changed_us = trials.time_us(change)
        return changed_us < time_us * (1 - _NOTICEABLE) and (
            changed_us * (1 - _NOTICEABLE) <= trials.time_us({**change, **unlimited})
        )

    return _advice(trials, binding, _smallest(trials, changes, gains_and_never_waits), needs)


def _smallest(
    trials: Trials, changes: Iterable[Settings], will_do: Callable[[Settings], bool]
) -> Settings | None:
    """The fastest of the changes with the fewest keys that will do, less any key that it can spare."""
    change = min(
        filter(will_do, changes),
        key=lambda one: (len(one.keys() - {FREE_DP}), trials.time_us(one)),
        default=None,
    )
    for spared in list(change or ())[:_MOST_SPARED]:
        fewer = {key: value for key, value in (change or {}).items() if key != spared}
        if will_do(fewer):
            change = fewer
    return change


def _is_within(trials: Trials, needs: Mapping[str, Any], resource: str, most_us: float, amount: int) -> bool:
    return trials.time_us(_limits_at(trials, {**needs, resource: amount})) < most_us


def _operations(scenario: Scenario) -> list[Operation]:
    return list(scenario.workload.lower(scenario.setting()).operations)


def _limits_at(trials: Trials, amounts: Mapping[str, Any]) -> Settings:
    """The settings that give the device these amounts of each resource."""
    settings: dict[str, Any] = {}
    for resource, amount in amounts.items():
        if resource == "memory":
            assert trials.original.training
            gpu = trials.original.training.job(trials.original.setting()).gpu
            size_bytes = round_up(amount, MIB)
            size_bytes += MIB * (size_bytes == gpu.memory_bytes)  # The data sheet's size is not all usable.
            own = trials.original.training.gpu
            keys = own.written() if own else {"base": gpu.base}
            settings["training.gpu"] = keys | {"memory": f"{size_bytes // MIB} MiB"}
        else:
            value = format_exact_size(amount) if resource == "buffer" else amount
            settings[f"cluster.device.{_DEVICE_KEYS[resource]}"] = value
    return settings


def _limit_row(resource: str, limit: int, need: int, holders: list[Row]) -> Row:
    return {"resource": resource, "limit": limit, "need": need, "holders": holders}


def _advice(trials: Trials, limits: list[Row], change: Settings | None, needs: Mapping[str, int]) -> Row:
    def row(target: str, settings: Settings) -> Row:
        outcome = trials.outcome(settings)
        assert not isinstance(outcome, Exception)
        figures: Row = {key: outcome[key] for key in ("time_us", "memory_bytes", "fit") if key in outcome}
        return {"target": target, "settings": dict(settings), **figures}

    rows = [*([row("job", change)] if change else []), row("device", _limits_at(trials, needs))]
    time_us = trials.time_us({})
    return {"time_us": time_us if time_us < inf else None, "limits": limits, "changes": rows}
