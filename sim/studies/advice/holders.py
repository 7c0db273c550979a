"""Which operations hold a device's resource, and which algorithms would hold less of it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from sim.base.errors import InputError, OverBudgetError
from sim.base.types import Row
from sim.base.units import format_size
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import best
from sim.collectives.build import named
from sim.engine.graph import Collective, Operation, Program, collectives_in
from sim.engine.resources import ResourceDemand, demand_of
from sim.engine.simulate import cost_on
from sim.scenario.scenario import Scenario
from sim.studies.advice.trials import Settings

_FRUGAL = [(name, template) for name in ("hierarchical", "flat") for template in ("nhr", "ring")]
"""Algorithms with one stream and few peers on each line."""
_MOST_ENTRIES = 4
"""Up to so many entries of `ops` get an algorithm each. With more, the scenario's is changed."""


class Holder(NamedTuple):
    """The operations that run one collective, or only compute, and the most of a resource that one holds."""

    collective: Collective | None
    indices: list[int]
    names: list[str]
    amount: int

    def row(self) -> Row:
        what = "compute"
        if self.collective:
            schedule = self.collective.schedule
            size, ranks = format_size(schedule.request.size_bytes), schedule.shape.ranks
            what = f"{self.collective.label} of {size} on {ranks:,} ranks by {schedule.algorithm}"
        return {"names": list(dict.fromkeys(self.names)), "what": what, "amount": self.amount}


def holders_over(operations: Sequence[Operation], resource: str, limit: int) -> list[Holder]:
    """The operations that can never fit the limit."""
    amounts = _amounts(operations, resource)
    return _holders(operations, resource, {at: n for at, n in enumerate(amounts) if n > limit})


def holders_at_once(operations: Sequence[Operation], resource: str) -> list[Holder]:
    """The greediest operation of each stream."""
    amounts = _amounts(operations, resource)
    greediest = {operations[at].stream: at for at in sorted(range(len(amounts)), key=amounts.__getitem__)}
    return _holders(operations, resource, {at: amounts[at] for at in greediest.values() if amounts[at]})


def holders_of_buffer(operations: Sequence[Operation], needs: dict[object, int]) -> list[Holder]:
    """The operations that make these requests, each with the least buffer that it needs, in bytes."""
    found: dict[Collective, Holder] = {}
    for index, operation in enumerate(operations):
        for one in collectives_in([operation]):
            if need_bytes := needs.get((one.schedule.request, one.schedule.shape)):
                holder = found.setdefault(one, Holder(one, [], [], need_bytes))
                holder.indices.append(index)
                holder.names.append(operation.name)
    return sorted(found.values(), key=lambda holder: -holder.amount)


def _amounts(operations: Sequence[Operation], resource: str) -> list[int]:
    known: dict[Program, ResourceDemand] = {}
    return [getattr(demand_of(operation.program, known), resource) for operation in operations]


def _holders(operations: Sequence[Operation], resource: str, amounts: dict[int, int]) -> list[Holder]:
    """An operation with several collectives is put down to the greediest."""
    known: dict[Program, ResourceDemand] = {}
    found: dict[tuple[object, ...], Holder] = {}
    for index, amount in sorted(amounts.items(), key=lambda entry: -entry[1]):
        own = collectives_in([operations[index]])
        one = max(own, key=lambda each: getattr(demand_of(each, known), resource), default=None)
        holder = found.setdefault((one and one.schedule, amount), Holder(one, [], [], amount))
        holder.indices.append(index)
        holder.names.append(operations[index].name)
    return list(found.values())


def algorithm_changes(scenario: Scenario, holders: Collection[Holder]) -> Iterator[Settings]:
    """Other algorithms for the holders: the fastest that fits each one alone, and then frugal ones."""
    by_key: dict[str, Collective] = {}
    for holder in holders:
        if holder.collective:
            by_key = dict.fromkeys(_keys(scenario, holder), holder.collective) | by_key
    if scenario.ops and len(by_key) > _MOST_ENTRIES and not any(entry.algorithm for entry in scenario.ops):
        by_key = {"algorithm": next(iter(by_key.values()))}
    if not by_key:
        return
    network = scenario.setting().network
    winners: dict[Collective, Algorithm] = {}
    with suppress(InputError, OverBudgetError):
        for one in dict.fromkeys(by_key.values()):
            request, shape, cost = one.schedule.request, one.schedule.shape, cost_on(network, one.placement)
            winners[one] = best.choose(request, shape, network.device, cost).algorithm
        # A job that does not run NCCL may be on a device that cannot.
        if all(winners[one].name != "nccl" or one.schedule.algorithm.startswith("nccl") for one in winners):
            yield {key: _written(winners[one]) for key, one in by_key.items()}
    for name, template in _FRUGAL:
        frugal = _written(named(name, levels=template))
        yield dict.fromkeys(by_key, frugal)
        if len(by_key) > 1:
            yield from ({key: frugal} for key in list(by_key)[:_MOST_ENTRIES])


def _written(algorithm: Algorithm) -> object:
    keys = algorithm.written()
    return keys if len(keys) > 1 else algorithm.name


def _keys(scenario: Scenario, holder: Holder) -> list[str]:
    """The keys that choose the holder's algorithm, and as little else as they can."""
    assert holder.collective
    if scenario.ops:
        return [f"ops.{index}.algorithm" for index in sorted(holder.indices)]
    if scenario.training:  # A message's label starts with its kind of group.
        return [f"training.algorithms.{holder.collective.label.split()[0]}"]
    return ["algorithm"]
