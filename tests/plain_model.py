"""The engine's oracle: a SimPy process for every rank and transfer, and an exact fluid model of the links.

It is written straight from docs/timing-model.md and shares only the schedule types with the engine.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import prod

import numpy as np
import simpy

from sim.collectives.patterns import AllPairs, Shift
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
    def __init__(self, cluster, factors=None, delays_us=None):
        """`factors[level][place]` scales a rank's links, and `delays_us[place]` is when it starts."""
        self.levels, self.device = cluster.levels, cluster.device
        self.sizes = [level.size for level in self.levels]
        self.factors, self.delays_us = factors, delays_us
        self.env = simpy.Environment()
        self.tables, self.meetings = {}, {}
        self.on_link = defaultdict(lambda: defaultdict(set))
        self.ends = defaultdict(self.env.event)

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
                yield self.env.timeout(self.device.launch_us if op.schedule else op.compute_us)
                for number, loop in enumerate(op.schedule.loops if op.schedule else ()):
                    yield from self.walk(
                        Repeat(loop.body, loop.count), (index, turn, number), group[position]
                    )
            self.ends[index, rank].succeed()

    def walk(self, node, path, rank):
        device = self.device
        if isinstance(node, Serial | Repeat):
            for index, part in enumerate(
                node.parts if isinstance(node, Serial) else [node.body] * node.count
            ):
                yield from self.walk(part, (*path, index), rank)
        elif isinstance(node, Fork):
            yield self.env.timeout(device.notify_us * len(node.parts))
            yield self.env.all_of(
                [self.env.process(self.walk(part, (*path, i), rank)) for i, part in enumerate(node.parts)]
            )
            yield self.env.timeout(device.notify_us * len(node.parts))
        elif isinstance(node, Local):
            rate = device.reduce_bytes_per_s if node.reduces else device.copy_bytes_per_s
            yield self.env.timeout(
                node.tasks * device.task_us + (node.size_bytes / rate * 1e6 if rate else 0)
            )
        else:
            yield self.env.all_of(
                [self.meet(path, *transfer) for transfer in self.table(path[0], node)[rank]]
            )

    def table(self, index, step):
        """Each rank's transfers in a step, with their setup times and their shares of their links."""
        if (index, step) in self.tables:
            return self.tables[index, step]
        schedule = self.ops[index].schedule
        sizes = [axis.size for axis in schedule.shape.axes]
        stride, n = prod(sizes[: step.axes.start]), prod(sizes[step.axes.start : step.axes.stop])
        if isinstance(step.pattern, AllPairs | Shift):
            distances = step.pattern.distances if isinstance(step.pattern, Shift) else range(1, n)
            pairs, streams = [(p, (p + d) % n) for d in distances for p in range(n)], len(distances)
        else:
            pairs, streams = list(zip(step.pattern.sources, step.pattern.targets, strict=True)), 1
        transfers = [
            (group[first + p * stride], group[first + q * stride], float(size))
            for group in self.ops[index].groups
            for first in range(len(group))
            if first // stride % n == 0
            for (p, q), size in zip(pairs, np.broadcast_to(step.size_bytes, len(pairs)), strict=True)
        ]
        routes = [self.route(source, target) for source, target, _ in transfers]
        counts = Counter(link for route in routes for link in route)
        table = self.tables[index, step] = defaultdict(list)
        for number, ((source, target, size), route) in enumerate(zip(transfers, routes, strict=True)):
            setup_us = sum(self.levels[level].latency_us for level in {link[0] for link in route})
            setup_us += step.writes * self.device.task_us + 2 * (streams - 1) * self.device.notify_us
            shares = {
                link: rate * self.efficiency(link[0], schedule.request.op, size) / counts[link]
                for link, rate in route.items()
            }
            for rank in (source, target):
                table[rank].append((number, setup_us, size, shares))
        return table

    def efficiency(self, level, op, size):
        curves = dict(self.levels[level].efficiency)
        points = np.log(curves.get(op) or curves.get("default") or [(1, 1)])
        return np.exp(np.interp(np.log(max(size, 1)), *points.T)) if curves else 1.0

    def route(self, source, target):
        """Bytes per microsecond of each link crossed."""
        here, there = (
            [r // prod(self.sizes[:i]) % n for i, n in enumerate(self.sizes)] for r in (source, target)
        )
        differing = [level for level in range(len(here)) if here[level] != there[level]]
        if self.levels[differing[-1]].topology == "switch":
            return self.switched(differing[-1], here, there)
        links = {}
        for level in differing:
            n, topology = self.sizes[level], self.levels[level].topology
            direction = 1 if (there[level] - here[level]) % n <= n / 2 else -1
            while here[level] != there[level]:
                onward = list(here)
                onward[level] = (here[level] + direction) % n if topology == "ring" else there[level]
                if topology == "switch":
                    links |= self.switched(level, here, onward)
                else:
                    links[level, tuple(here), tuple(onward)] = min(
                        self.rate(level, here), self.rate(level, onward)
                    )
                here = onward
        return links

    def switched(self, level, here, there):
        links, spec = {}, self.levels[level]
        for side, end in (("out", here), ("in", there)):
            links[level, side, tuple(end)] = self.rate(level, end)
            if spec.oversubscription > 1:
                ports = prod(self.sizes[:level]) * spec.bandwidth_bytes_per_s / 1e6
                links[level, f"uplink {side}", tuple(end[level:])] = ports / spec.oversubscription
        return links

    def rate(self, level, coordinates):
        place = sum(c * prod(self.sizes[:i]) for i, c in enumerate(coordinates))
        factor = 1 if self.factors is None else self.factors[level][place]
        return self.levels[level].bandwidth_bytes_per_s / 1e6 * factor

    def meet(self, step, number, *transfer):
        """The transfer's end. It starts when the second of its two ranks gets here."""
        if (step, number) not in self.meetings:
            self.meetings[step, number] = self.env.event()
            return self.meetings[step, number]
        done = self.meetings.pop((step, number))
        self.env.process(self.transfer(step[0], done, *transfer))
        return done

    def transfer(self, op, done, setup_us, left_bytes, shares):
        """Links are shared between operations: the steps of one keep their fixed shares."""
        env, me = self.env, self.env.active_process
        yield env.timeout(setup_us)
        for link in shares:
            self.on_link[link][op].add(me)
            if len(self.on_link[link][op]) == 1:
                self.reshare(link, op)
        while left_bytes > 0:
            rate, since = min(share / len(self.on_link[link]) for link, share in shares.items()), env.now
            try:
                yield env.timeout(left_bytes / rate)
                break
            except simpy.Interrupt:
                left_bytes -= rate * (env.now - since)
        for link in shares:
            self.on_link[link][op].remove(me)
            if not self.on_link[link][op]:
                del self.on_link[link][op]
                self.reshare(link, op)
        done.succeed()

    def reshare(self, link, changed):
        for op, transfers in self.on_link[link].items():
            for transfer in transfers if op != changed else ():
                transfer.interrupt()
