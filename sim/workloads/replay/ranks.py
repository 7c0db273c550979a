"""Which traced rank each rank of the cluster repeats, and where the trace's groups lie."""

from typing import NamedTuple

import numpy as np

from sim.base.errors import InputError, quoted
from sim.base.types import Ints
from sim.groups.cohort import Cohort
from sim.groups.placement import Placement
from sim.traces.names import TRANSFER
from sim.traces.trace import Trace, TracedCollective
from sim.workloads.workload import Setting


class Replica(NamedTuple):
    """Ranks that repeat one traced rank, with the same faults, and so share one clock."""

    source: int
    rank: int
    """The lowest of them."""
    cohort: Cohort
    slowdown: float


def in_step(places: Ints) -> Cohort:
    """The places as a cohort with one clock: what it runs starts when its last rank is ready."""
    return Cohort(np.sort(places, axis=None), np.zeros(places.size, np.int64))


class Ranks:
    def __init__(self, trace: Trace, setting: Setting, is_simulated: bool) -> None:
        self._trace, self._setting, cluster = trace, setting, setting.cluster
        world, traced = trace.world_size, np.array(list(trace.ranks))
        if cluster.ranks < world:
            message = f"the traced job has {world} ranks and the cluster only {cluster.ranks}"
            raise InputError(f"{message}; a replay cannot leave ranks out", key="cluster")
        partial = next((each for each in trace.collectives if not _can_grow(each)), None)
        if partial and cluster.ranks > world and is_simulated:
            what = "has sends and receives" if partial.call.op == TRANSFER else "holds only some of the ranks"
            raise InputError(
                f"the group {quoted(partial.call.group)} {what}, so the trace does not say how the job would "
                f"grow from {world} to {cluster.ranks} ranks; give a cluster of {world} ranks",
                key="cluster",
            )
        self.count = world if partial else cluster.ranks
        ranks = traced if partial else np.arange(self.count)
        sources = np.where(np.isin(ranks % world, traced), ranks % world, traced[ranks % world % len(traced)])
        places, network = cluster.places_of(ranks), setting.network
        faults = [np.zeros(len(ranks)), np.ones(len(ranks))]
        for index, (values, key) in enumerate(
            [(network.delays_us, "late"), (network.compute_slowdowns, "slow")]
        ):
            if values is not None:
                if np.count_nonzero(values != index) > np.count_nonzero(values[places] != index):
                    message = (
                        "in a job with groups of some of the ranks, only a traced rank can have this fault"
                    )
                    raise InputError(
                        f"{message}; choose from {quoted(traced.tolist())}", key=f"faults.{key}_ranks"
                    )
                faults[index] = values[places]
        kinds, firsts, which = np.unique(
            np.stack([sources, *faults], 1), axis=0, return_index=True, return_inverse=True
        )
        alike = np.split(
            places[which.ravel().argsort(kind="stable")], np.cumsum(np.bincount(which.ravel()))[:-1]
        )
        replicas = [
            Replica(int(source), int(ranks[first]), in_step(own), float(slowdown))
            for (source, _, slowdown), first, own in zip(kinds, firsts, alike, strict=True)
        ]
        self.replicas = sorted(replicas, key=lambda replica: replica.rank)
        self._placed: dict[tuple[int, ...], tuple[Placement, Cohort]] = {}

    def groups(self) -> dict[str, Ints]:
        """The groups of the collectives by name. Those of one name share it while they are disjoint."""
        found: dict[str, list[tuple[int, ...]]] = {}
        for label, members in dict.fromkeys((c.call.group, c.call.members) for c in self._trace.collectives):
            if members is not None and (label != "world" or members):
                members = members or tuple(range(self.count))
                rows = found.get(name := str(label), [])
                if label == "world" or any(len(row) != len(members) or {*row} & {*members} for row in rows):
                    name = f"{label} {quoted(list(members))}"
                found.setdefault(name, []).append(members)
        return {name: np.array(sorted(rows)) for name, rows in found.items()}

    def place(self, collective: TracedCollective) -> tuple[Placement, Cohort]:
        members = collective.call.members
        if (key := tuple(collective.tasks) if members is None else members) not in self._placed:
            groups = self._with_untraced_twins(key) if key else np.arange(self.count)[None]
            placement = self._setting.groups.place(groups)
            self._placed[key] = placement, in_step(placement.places)
        return self._placed[key]

    def _with_untraced_twins(self, members: tuple[int, ...]) -> Ints:
        """The group, and those of its pattern without a traced rank, which use the links meanwhile."""
        own, traced, world = np.array(members), list(self._trace.ranks), self._trace.world_size
        if len(traced) == world or len(members) == 1:
            return own[None]
        free, pattern, tiles = np.ones(world + int(np.ptp(own)), bool), own - own.min(), []
        free[world:] = False
        for rank in range(world):
            if free[rank]:
                if not free[pattern + rank].all():
                    return own[None]
                free[pattern + rank] = False
                tiles.append(pattern + rank)
        grid = np.array(tiles)
        if not (grid == own).all(axis=1).any():
            return own[None]
        is_traced = np.isin(grid, traced).any(axis=1)
        first = grid[is_traced.argmax()]
        return np.vstack([own, grid[~is_traced]]) if (first == own).all() else own[None]


def _can_grow(collective: TracedCollective) -> bool:
    members = collective.call.members
    return members is not None and len(members) < 2 and collective.call.op != TRANSFER
