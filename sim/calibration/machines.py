"""The machines that a fit may start from, and the search for the one that explains the rows best."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from sim.base.errors import InputError
from sim.base.operations import SHARDED_OPS
from sim.calibration.figures import with_level
from sim.calibration.physics import Fit, Sample, sample_of
from sim.calibration.series import Series
from sim.calibration.timing import Timing, request_of
from sim.cluster.calibration import LARGE_BYTES
from sim.cluster.cluster import Cluster
from sim.collectives.bounds import bound_us

RARITY = {
    **dict.fromkeys(("dgx-h100", "dgx-a100", "dgx-b200"), 0.0),
    **dict.fromkeys(("atlas-a2", "atlas-a3", "mi300x", "gb200-nvl72"), 1.0),
    "atlas-950": 4.0,
}
"""The presets that are tried if none is named, each with its rarity."""
PLAIN_RARITY = 5.0
LOSS_SHARE = 0.15
"""Each unit of rarity adds 1 to a candidate's loss, and this share of it, since rows err together."""

_SEARCH_ROWS, _FINAL_ROWS = 36, 72
_FINALISTS, _FINALIST_LOSS = 3, 1.3
"""After one round, so many candidates go on, if their loss is within this factor of the best."""
_MOST_UNEVEN_RANKS = 256
_PLAUSIBLE_SHARES = (0.2, 1.02)
"""Of a node's hardware rate, which the fastest large row on one node reaches."""


class Candidate(NamedTuple):
    name: str
    cluster: Cluster
    is_preset: bool = True
    rarity: float = 0.0


class Found(NamedTuple):
    machine: Candidate
    fit: Fit

    @property
    def loss(self) -> float:
        return self.fit.loss * (1 + LOSS_SHARE * self.machine.rarity) + self.machine.rarity


def preset_machine(name: str) -> Candidate:
    """The preset, running its maker's library."""
    cluster = Cluster.parse({"preset": name})
    if cluster.device.base != "ideal" and "hccl" not in str(cluster.written().get("algorithm")):
        cluster = Cluster.parse({"preset": name, "algorithm": "hccl"})
    # A level keeps the room that it has in the preset, even if fewer of its members were measured.
    split = cluster.levels_in_node
    levels = [
        level.model_copy(update={"capacity": level.capacity or level.size}) if index < split - 1 else level
        for index, level in enumerate(cluster.levels)
    ]
    return Candidate(name, cluster.model_copy(update={"levels": tuple(levels)}), rarity=RARITY.get(name, 0.0))


def _plain_machines() -> Iterator[Candidate]:
    for topology, bandwidth in (("mesh", "50 GB/s"), ("switch", "200 GB/s")):
        levels = [
            {"name": "server", "size": 8, "topology": topology, "bandwidth": bandwidth, "latency": "2 us"},
            {"name": "network", "size": 1, "topology": "switch", "bandwidth": "25 GB/s", "latency": "8 us"},
        ]
        levels[1]["shares_port"] = False if topology == "switch" else None
        keys = {"levels": levels, "device": {"launch": "15 us"}, "algorithm": "hierarchical"}
        yield Candidate(f"plain {topology}", Cluster.parse(keys), False, PLAIN_RARITY)


def node_topology(cluster: Cluster) -> str:
    """How a node's largest level is wired."""
    return max(cluster.levels[: cluster.levels_in_node], key=lambda level: level.size).topology


def candidates(series: Sequence[Series], topology: str | None) -> list[Candidate]:
    """The machines with such nodes, on whose links the rows are neither too fast nor far too slow."""
    presets = [machine for machine in map(preset_machine, RARITY) if _is_plausible(machine.cluster, series)]
    return [one for one in (*presets, *_plain_machines()) if topology in (None, node_topology(one.cluster))]


def _is_plausible(cluster: Cluster, series: Sequence[Series]) -> bool:
    if max(one.ranks_per_node for one in series) > cluster.ranks_per_node:
        return False
    # A large job on unevenly filled racks is unusual, and slow to time.
    if any(
        one.ranks > _MOST_UNEVEN_RANKS and cluster.resized(one.nodes, one.ranks_per_node).absent
        for one in series
    ):
        return False
    timing = Timing(cluster)
    shares = [
        bound_us(request_of(point), timing.shape(point)) / one.times_us[one.fastest]
        for one in series
        if one.nodes == 1 and (point := one.point(one.fastest)).size_bytes >= LARGE_BYTES
    ]
    return not shares or _PLAUSIBLE_SHARES[0] <= max(shares) <= _PLAUSIBLE_SHARES[1]


def best_machine(machines: Sequence[Candidate], series: Sequence[Series]) -> Found:
    """Each machine gets one round. The best few are settled, and their variants are tried."""
    sample = sample_of(series, _SEARCH_ROWS)
    found, refusals = [], []
    for machine in machines:
        try:
            found.append(Found(machine, Fit(machine.cluster, sample, machine.is_preset).improve(1)))
        except InputError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    found.sort(key=lambda one: one.loss)
    finalists = [one for one in found[:_FINALISTS] if one.loss <= _FINALIST_LOSS * found[0].loss + 1]
    machine, fit = min(
        (_with_best_variants(one, series, sample) for one in finalists), key=lambda one: one.loss
    )
    if len((final := sample_of(series, _FINAL_ROWS)).points) > len(sample.points):
        fit = Fit(machine.cluster, final, machine.is_preset, fit.logs)
    return Found(machine, fit.improve(4))


def _with_best_variants(best: Found, series: Sequence[Series], sample: Sample) -> Found:
    best.fit.improve(2)
    for variants, rarity in _VARIANTS:
        start = best.machine
        for cluster in variants(start.cluster, series):
            machine = start._replace(cluster=cluster, rarity=start.rarity + rarity)
            if machine.rarity < best.loss:
                try:
                    other = Found(machine, Fit(cluster, sample, machine.is_preset).improve(2))
                except InputError:  # The library does not offer this variant for all the rows.
                    continue
                best = min(best, other, key=lambda one: one.loss)
    return best


def _domains(cluster: Cluster, series: Sequence[Series]) -> Iterator[Cluster]:
    """A rack or super-pod that ends at a measured number of nodes, where the bandwidth drops by half."""
    index = cluster.levels_in_node
    if not (capacity := cluster.levels[index].capacity) or not cluster.levels[index].shares_port:
        return
    counts = sorted({one.nodes for one in series})
    for inside, outside in pairwise(counts):
        if inside > 1 and not inside <= capacity < outside:
            yield with_level(cluster, index, capacity=inside)


def _cards(cluster: Cluster, series: Sequence[Series]) -> Iterator[Cluster]:
    """Fewer network cards than ranks."""
    widest = max((one.ranks_per_node for one in series if one.nodes > 1), default=1)
    index = cluster.levels_in_node
    if cluster.gpu and cluster.levels[index].topology == "switch" and not cluster.levels[index].shares_port:
        for nics in (4, 2, 1):
            if nics < widest <= 4 * nics or nics == 1 < widest:
                yield with_level(cluster, index, nics=nics)


def _without_nvls(cluster: Cluster, series: Sequence[Series]) -> Iterator[Cluster]:
    """A node whose switch does not add."""
    if cluster.levels[0].switch_reduce and not cluster.levels[1].shares_port:
        yield with_level(cluster, 0, switch_reduce=False)


def _sharp(cluster: Cluster, series: Sequence[Series]) -> Iterator[Cluster]:
    """A network whose switches add."""
    domain = prod(level.capacity or 1 for level in cluster.levels[1:-1])
    if _library(cluster) == "nccl" and any(one.op == "all_reduce" and one.nodes > domain for one in series):
        yield with_level(cluster, -1, switch_reduce=True)


def _settings(cluster: Cluster, series: Sequence[Series]) -> Iterator[Cluster]:
    """The library, set up in another common way."""
    library, others = _library(cluster), list[Any]()
    if library == "hierarchical" and any(one.op in SHARDED_OPS and one.nodes > 1 for one in series):
        others = [[{"min_levels": 2, "use": name}, {"use": library}] for name in ("pipeline", "omnipipe")]
    if library == "hccl" and cluster.device.base in ("a3", "950"):
        others = [{"name": "hccl", "engine": "aiv"}]
    for algorithm in others:
        yield Cluster.parse(cluster.written() | {"algorithm": algorithm})


def _library(cluster: Cluster) -> str:
    use = cluster.algorithm[-1].use if cluster.algorithm else ""
    return str(use["name"] if isinstance(use, dict) else use)


_VARIANTS: tuple[tuple[Callable[[Cluster, Sequence[Series]], Iterator[Cluster]], float], ...] = (
    (_domains, 0.5),
    (_settings, 0.5),
    (_without_nvls, 0.5),
    (_cards, 0.2),
    (_sharp, 3.0),
)
"""Each kind of change, with its rarity."""
