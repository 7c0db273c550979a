"""One step among rivals: timed as if alone, plus what each lane loses while it holds its links."""

from collections.abc import Generator
from typing import Any

import numpy as np
from simpy import Environment, Event

from sim.base.errors import InputError
from sim.collectives.schedule import Exchange
from sim.engine import meeting
from sim.engine.clocks import Clock
from sim.engine.lanes import Lane, even_lane, lanes_of
from sim.engine.links import Links
from sim.engine.site import Site
from sim.engine.traffic import traffic_of

MAX_SHARED_STEPS = 2_000_000

Play = Generator[Event, Any, Clock]
_Even = tuple[tuple[Lane, ...], float, float]
"""The lane, setup time and wire time of a step that is the same for every rank."""


class Sharing:
    def __init__(self, env: Environment) -> None:
        self._links, self._steps = Links(env), 0
        self._evens: dict[tuple[Site, Exchange], _Even | None] = {}

    def exchange(self, site: Site, step: Exchange, clock: Clock, quiet_until_us: float) -> Play:
        """What the step did before `quiet_until_us`, it did with no rival."""
        self._steps += 1
        if self._steps > MAX_SHARED_STEPS:
            raise InputError(
                f"concurrent operations share links for more than the limit of {MAX_SHARED_STEPS:,} steps; "
                "use fewer repeats, a larger buffer, or an algorithm with fewer steps"
            )
        if isinstance(clock, float) and (even := self._even(site, step)):
            lanes, setup_us, work_us = even
            begin_us = clock + setup_us
            left_us = work_us - max(quiet_until_us - begin_us, 0)
            (lost_us,) = yield self._links.carry(lanes, [begin_us], [left_us])
            return begin_us + work_us + float(lost_us)
        traffic = traffic_of(site.span(step), step.pattern, folded=False)
        lanes, wire_us = lanes_of(traffic, site.network.us_per_byte), site.wire_us(traffic, step)
        lines, starts_us = meeting.starts_of(traffic, clock)
        ends_us = (starts_us + (site.setup_us(traffic, step.writes) + wire_us)).ravel()
        wires_us = np.broadcast_to(wire_us, traffic.shape).ravel()
        members = [lane.listed.transfers for lane in lanes]
        last = [transfers[ends_us[transfers].argmax()] for transfers in members]
        works_us = wires_us[last]
        lefts_us = np.minimum(works_us, ends_us[last] - quiet_until_us)
        losses_us = yield self._links.carry(lanes, (ends_us[last] - works_us).tolist(), lefts_us.tolist())
        for transfers, lost_us, work_us in zip(members, losses_us, works_us, strict=True):
            if lost_us:
                ends_us[transfers] += wires_us[transfers] * (lost_us / work_us)
        return meeting.after_listed(traffic, lines, ends_us)

    def _even(self, site: Site, step: Exchange) -> _Even | None:
        if (key := (site, step)) not in self._evens:
            times_us = site.even_us(step)
            lanes = times_us and even_lane(site.span(step), step.pattern, site.network.us_per_byte)
            self._evens[key] = (lanes, *times_us) if lanes and times_us else None
        return self._evens[key]
