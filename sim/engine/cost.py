"""The simulated time of a schedule by itself, for whatever chooses between schedules."""

from math import inf

from sim.base.errors import OverBudgetError
from sim.collectives.schedule import Cost, Schedule
from sim.engine.graph import Collective, Operation
from sim.engine.network import Network
from sim.engine.simulate import simulate
from sim.groups.placement import Placement


def cost_on(network: Network, placement: Placement) -> Cost:
    """Times schedules for the placement's shape, in all its groups at once."""

    def cost_us(schedule: Schedule) -> float:
        operation = Operation(schedule.algorithm, placement.cohort, Collective(schedule, placement))
        try:
            return simulate([operation], network).time_us
        except OverBudgetError:
            return inf

    return cost_us
