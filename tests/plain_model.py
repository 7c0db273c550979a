"""The engine's oracle: a SimPy process for every rank and transfer, and an exact fluid model of the links.

It is written straight from docs/timing-model.md and shares only the schedule types with the engine.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from math import isclose, prod

import numpy as np
import simpy

from sim.collectives.patterns import AllPairs, InSwitch, Periodic, Shift
from sim.collectives.schedule import Fork, Local, Repeat, Serial


@dataclass
class PlainOp:
    """A schedule in each of `groups` (rows of grid places), or compute on their ranks."""

    groups: list
    schedule: object = None
    compute_us: float = 0.0
    stream: str = "main"
    after: list = field(default_factory=list)
    repeat: int = 1


class PlainModel:
    def __init__(self, cluster, factors=None, delays_us=None, speeds=None):
        """By place, `factors[level]` scales the links and `speeds` the compute; `delays_us` is the start."""
        self.speeds = speeds or {}
        self.levels, self.device = cluster.levels, cluster.device
        self.sizes = [level.size for level in self.levels]
        self.factors, self.delays_us = factors, delays_us
        self.env = simpy.Environment()
        self.tables, self.meetings = {}, {}
        self.on_link = defaultdict(lambda: defaultdict(set))
        self.ends = defaultdict(self.env.event)
        self.engines = defaultdict(list)
        self.step_ends_us, self.in_step = {}, True
        """Whether all the ranks of each step have ended it at the same time."""
        self.busy_us = defaultdict(float)
        """For each link, the time that all its bytes take at its rate."""

    def time_us(self, ops):
        self.ops = ops
        self.members = [{rank for group in op.groups for rank in group} for op in ops]
        streams = defaultdict(list)
        for index, op in enumerate(ops):
            for group in op.groups:
                for position, rank in enumerate(group):
                    streams[rank, op.stream].append((index, group, position))
        self.env.run(self.env.all_of([self.env.process(self.stream(r, s)) for (r, _), s in streams.items()]))
        return self.env.now

    def stream(self, rank, entries):
        yield self.env.timeout(0 if self.delays_us is None else self.delays_us[rank])
        for index, group, position in entries:
            op = self.ops[index]
            for other in op.after:
                if rank in self.members[other]:
                    yield self.ends[other, rank]
                elif not self.members[other] & self.members[index]:
                    yield self.env.all_of([self.ends[other, member] for member in self.members[other]])
            for turn in range(op.repeat):
                if op.schedule:
                    yield from self.collective(op.schedule, (index, turn), group[position])
                else:
                    yield self.env.timeout(op.compute_us / self.speeds.get(rank, 1))
            self.ends[index, rank].succeed()

    def collective(self, schedule, path, rank):
        device, op, start_us = self.device, schedule.request.op, self.env.now
        yield self.env.timeout(
            self.time_factor(path[0])
            * either(schedule.protocol, "launch_us", dict(device.launch_by_op).get(op, device.launch_us))
        )
        for number, loop in enumerate(schedule.loops):
            yield from self.walk(Repeat(loop.body, loop.count), (*path, number), path[:1], rank)
        yield self.env.timeout(
            max(
                start_us
                + self.time_factor(path[0])
                * either(schedule.protocol, "floor_us", dict(device.floor_by_op).get(op, device.floor_us))
                - self.env.now,
                0,
            )
        )

    def walk(self, node, path, branch, rank):
        device = self.device
        if isinstance(node, Serial | Repeat):
            for index, part in enumerate(
                node.parts if isinstance(node, Serial) else [node.body] * node.count
            ):
                yield from self.walk(part, (*path, index), branch, rank)
        elif isinstance(node, Fork):
            yield self.env.timeout(self.time_factor(path[0]) * device.notify_us * len(node.parts))
            yield self.env.all_of(
                [
                    self.env.process(self.walk(part, (*path, i), (*branch, i), rank))
                    for i, part in enumerate(node.parts)
                ]
            )
            yield self.env.timeout(self.time_factor(path[0]) * device.notify_us * len(node.parts))
        elif isinstance(node, Local):
            protocol, key = self.ops[path[0]].schedule.protocol, "reduce" if node.reduces else "copy"
            rate = either(protocol, f"{key}_bytes_per_s", getattr(device, f"{key}_bytes_per_s"))
            work_us = node.tasks * either(protocol, "task_us", device.task_us) + (
                node.size_bytes / rate * 1e6 if rate else 0
            )
            if work_us := work_us * self.time_factor(path[0]):
                queue = self.engines[rank]
                queue.append((self.env.now, branch, work_us, done := self.env.event()))
                if len(queue) == 1:
                    self.env.process(self.engine(queue))
                yield done
        else:
            yield self.env.all_of(
                [self.meet(path, branch, *each) for each in self.table(path[0], node)[rank]]
            )
            self.in_step &= isclose(self.step_ends_us.setdefault(path, self.env.now), self.env.now)

    def engine(self, queue):
        """A rank's local work, in the order of arrival. Of simultaneous jobs, the first listed leads."""
        while queue:
            yield self.env.timeout(noise_us := 1e-12 * self.env.now)
            first = min((job for job in queue if job[0] <= queue[0][0] + noise_us), key=lambda job: job[1])
            yield self.env.timeout(max(first[2] - noise_us, 0))
            queue.remove(first)
            first[3].succeed()

    def table(self, index, step):
        """Each rank's transfers in a step: who meets for one, its costs, and how long it holds each link."""
        if (index, step) in self.tables:
            return self.tables[index, step]
        schedule, pattern = self.ops[index].schedule, step.pattern
        sizes = [axis.size for axis in schedule.shape.axes]
        stride, n = prod(sizes[: step.axes.start]), prod(sizes[step.axes.start : step.axes.stop])
        pairs, streams = pairs_of(pattern, n)
        lines = [
            [group[first + p * stride] for p in range(n)]
            for group in self.ops[index].groups
            for first in range(len(group))
            if first // stride % n == 0
        ]
        transfers, on_link = [], defaultdict(list)
        for line in lines:
            for (p, q), size in zip(
                pairs, np.broadcast_to(step.size_bytes, len(pairs)).tolist(), strict=True
            ):
                levels, rates = self.route(line[p], line[q], step.via)
                if isinstance(pattern, InSwitch):
                    rates = {link: rate / pattern[link[1].endswith("in")] for link, rate in rates.items()}
                for link in rates:
                    on_link[link].append(size)
                together = isinstance(pattern, InSwitch) or getattr(pattern, "together", False)
                transfers.append((line if together else [line[p], line[q]], size, levels, rates))
        device_us = step.writes * either(schedule.protocol, "task_us", self.device.task_us)
        device_us = step.turns * (device_us + step.batched * self.device.piece_us)
        device_us += 2 * (streams - 1) * self.device.notify_us
        factor = self.time_factor(index)
        table = self.tables[index, step] = defaultdict(list)
        for number, (ranks, size, levels, rates) in enumerate(transfers):
            holds_us = {
                link: sum(min(size, other) for other in on_link[link])
                / (rate * min(self.efficiency(link[0], index, size) / factor, 1))
                for link, rate in rates.items()
                if size
            }
            wires_us = {link: size / rate for link, rate in rates.items()}
            latency_us = step.turns * sum(
                either(self.own(schedule, level), "latency_us", self.levels[level].latency_us)
                * either(self.own(schedule, level), "latency_factor", 1)
                for level in levels
            )
            for rank in ranks:
                before_us = (device_us + (step.turns - 1) * latency_us) * factor
                table[rank].append((number, len(ranks), before_us, holds_us, wires_us, latency_us * factor))
        return table

    def time_factor(self, index):
        return either(self.ops[index].schedule.protocol, "time_factor", 1)

    def own(self, schedule, level):
        """The protocol's figures for a level."""
        entries = either(schedule.protocol, "levels", ())
        return next((entry for entry in entries if entry.name == self.levels[level].name), None)

    def efficiency(self, level, index, size):
        spec, schedule = self.levels[level], self.ops[index].schedule
        members = spec.size if schedule.shape.uneven else schedule.shape.axes[level].size
        own, op = self.own(schedule, level), schedule.request.op
        efficiency, scaling = (
            getattr(own, key, ()) or getattr(spec, key) for key in ("efficiency", "scaling")
        )
        share = min(curve_at(efficiency, op, size) * curve_at(scaling, op, members), 1)
        share *= either(schedule.protocol, "payload_share", 1) * either(own, "payload_share", 1)
        return (
            share * spec.unaligned_efficiency
            if spec.alignment_bytes and size % spec.alignment_bytes
            else share
        )

    def route(self, source, target, via=None):
        """The levels whose latency a transfer pays, and the bytes per microsecond of each of its links."""
        here, there = (
            [r // prod(self.sizes[:i]) % n for i, n in enumerate(self.sizes)] for r in (source, target)
        )
        if via is not None:
            return {via}, self.switched(via, here, there)
        differing = [level for level in range(len(here)) if here[level] != there[level]]
        if not differing:
            return set(), {}
        if via is not None:
            return {via}, self.switched(via, here, there)
        top = differing[-1]
        if self.levels[top].topology == "switch":
            first = self.first_tier(top)
            relay = here
            if self.levels[first].rails and self.card(first, here) != self.card(first, there):
                relay = there[:first] + here[first:]
            levels, links = self.route(source, self.place(relay))
            return levels | {top}, links | self.switched(top, relay, there)
        levels, links = set(), {}
        for level in differing:
            n, topology = self.sizes[level], self.levels[level].topology
            first = self.first_tier(level)
            if any(self.first_tier(above) == first for above in differing if above > level):
                continue  # The tiers of one network are crossed at once.
            levels.add(level)
            direction = 1 if (there[level] - here[level]) % n <= n / 2 else -1
            while here[level] != there[level]:
                onward = there[: level + 1] + here[level + 1 :]
                if topology == "ring":
                    onward[level] = (here[level] + direction) % n
                if topology == "switch":
                    links |= self.switched(level, here, onward)
                else:
                    links[level, "link", tuple(here), tuple(onward)] = min(
                        self.rate(level, here), self.rate(level, onward)
                    )
                here = onward
        return levels, links

    def first_tier(self, level):
        return self.first_tier(level - 1) if self.levels[level].shares_port else level

    def card(self, first, coordinates):
        ranks = prod(self.sizes[:first])
        return self.place(coordinates) % ranks * (self.levels[first].nics or ranks) // ranks

    def switched(self, level, here, there):
        links, first = {}, self.first_tier(level)
        ranks = prod(self.sizes[:first])
        for side, end in (("out", here), ("in", there)):
            card = self.card(first, end)
            unit = [[*inner[::-1], *end[first:]] for inner in product(*map(range, self.sizes[:first][::-1]))]
            on_card = [member for member in unit if self.card(first, member) == card]
            for tier in range(first, level + 1):
                spec = self.levels[tier]
                links[tier, f"port {side}", card, *end[first:]] = min(
                    self.rate(tier, each) for each in on_card
                )
                if spec.oversubscription > 1:
                    per_rail = self.levels[first].rails and tier == first + 1
                    ports = prod(self.sizes[first:tier]) * (
                        1 if per_rail else self.levels[first].nics or ranks
                    )
                    rate = ports * spec.bandwidth_bytes_per_s / 1e6 / spec.oversubscription
                    links[tier, f"uplink {side}", card if per_rail else None, *end[tier:]] = rate
        return links

    def place(self, coordinates):
        return sum(c * prod(self.sizes[:i]) for i, c in enumerate(coordinates))

    def rate(self, level, coordinates):
        factor = 1 if self.factors is None else self.factors[level][self.place(coordinates)]
        return self.levels[level].bandwidth_bytes_per_s / 1e6 * factor

    def meet(self, step, branch, number, ranks, *transfer):
        """The transfer's end. It starts when the last of its ranks gets here."""
        done, arrived = self.meetings.pop((step, number), None) or (self.env.event(), 0)
        if arrived + 1 < ranks:
            self.meetings[step, number] = done, arrived + 1
        else:
            self.env.process(self.transfer(branch, done, *transfer))
        return done

    def transfer(self, branch, done, device_us, holds_us, wires_us, latency_us):
        for link, wire_us in wires_us.items():
            self.busy_us[link] += wire_us
        yield self.env.timeout(device_us)
        yield self.env.all_of([self.env.process(self.hold(branch, *each)) for each in holds_us.items()])
        yield self.env.timeout(latency_us)
        done.succeed()

    def hold(self, branch, link, left_us):
        """Branches and operations share a link equally. The steps of one keep their fixed shares."""
        env, me, users = self.env, self.env.active_process, self.on_link[link]
        users[branch].add(me)
        if len(users[branch]) == 1:
            self.reshare(link, branch)
        while left_us > 0:
            sharers, since_us = len(users), env.now
            try:
                yield env.timeout(left_us * sharers)
                break
            except simpy.Interrupt:
                left_us -= (env.now - since_us) / sharers
        users[branch].remove(me)
        if not users[branch]:
            del users[branch]
            self.reshare(link, branch)

    def reshare(self, link, changed):
        for branch, holds in self.on_link[link].items():
            for hold in holds if branch != changed else ():
                hold.interrupt()


def pairs_of(pattern, n):
    """The (source, target) positions of a pattern, and the streams that it takes."""
    if isinstance(pattern, AllPairs | Shift):
        distances = pattern.distances if isinstance(pattern, Shift) else range(1, n)
        return [(p, (p + d) % n) for d in distances for p in range(n)], len(distances)
    if isinstance(pattern, InSwitch):
        return [(p, (p + n // 2) % n) for p in range(n)], 1
    pairs = list(zip(pattern.sources, pattern.targets, strict=True))
    if isinstance(pattern, Periodic):
        return [(first + p, (first + q) % n) for first in range(0, n, pattern.period) for p, q in pairs], 1
    return pairs, 1


def either(keys, name, default):
    value = getattr(keys, name, None)
    return default if value is None else value


def curve_at(curves, op, x):
    curves = dict(curves)
    points = np.log(curves.get(op) or curves.get("default") or [(1, 1)])
    return float(np.exp(np.interp(np.log(max(x, 1)), *points.T))) if curves else 1.0
