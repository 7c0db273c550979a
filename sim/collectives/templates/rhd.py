"""RHD, recursive halving and doubling, among a *core* whose size is the greatest power of two in n.

Each of the other members is the odd one of a pair at the start of the line, and works through the even one.
"""

from functools import partial

import numpy as np

from sim.base.types import Ints
from sim.collectives.patterns import Pairs
from sim.collectives.payload import PayloadRoutes
from sim.collectives.templates.logarithmic import Tree
from sim.collectives.templates.rounds import Mode, Round, Rounds, backwards, listed, per_transfer, runs
from sim.collectives.templates.template import Template, doubling, rounds_of


class Rhd(Template):
    name = "rhd"

    def broadcast_rounds(self, n: int) -> Rounds:
        return Tree().broadcast_rounds(n)

    def all_gather_rounds(self, n: int) -> Rounds:
        _, odd = _core(n)
        if not len(odd):
            return _doubling(n)
        # The whole result is timed, as HCCL sends it, though an odd member has its own block set already.
        result = listed(odd - 1, odd, odd + 1, n - 1, n, Mode.COPY)._replace(block_sets=n)
        return [listed(odd, odd - 1, odd, 1, n, Mode.COPY), *_doubling_whole_sets(n), result]

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        _, odd = _core(n)
        if not len(odd):
            return backwards(_doubling(n))
        shares = listed(odd - 1, odd, odd, 1, n, Mode.HAND_OVER)
        return [*backwards([*_doubling_whole_sets(n), *_to_the_odd(n)]), shares]

    def all_reduce_rounds(self, n: int) -> Rounds:
        outwards = [*_doubling(n), *_to_the_odd(n)]
        return [*backwards(outwards), *outwards]

    def reduce_rounds(self, n: int) -> Rounds:
        core, _ = _core(n)
        both_ways = rounds_of(self, "all_reduce", n)
        senders = {distance: np.arange(distance, len(core), 2 * distance) for distance in doubling(len(core))}
        gather = [_slices(n, member, distance) for distance, member in senders.items()]
        return [*both_ways[: len(both_ways) // 2], *gather]

    def peers(self, n: int) -> int:
        return len(doubling(n))


def _core(n: int) -> tuple[Ints, Ints]:
    """The positions of the core's members, and of the others."""
    size = 1 << n.bit_length() - 1
    member = np.arange(size)
    return member + np.minimum(member, n - size), np.arange(1, 2 * (n - size), 2)


def _to_the_odd(n: int) -> Rounds:
    _, odd = _core(n)
    return [listed(odd - 1, odd, 0 * odd, n, n, Mode.COPY)] if len(odd) else []


def _doubling(n: int) -> Rounds:
    member = np.arange(len(_core(n)[0]))
    return [_slices(n, member, distance) for distance in doubling(len(member))]


def _slices(n: int, member: Ints, distance: int) -> Round:
    """Members send the `distance` slices that they hold to their partners. The core has a slice each."""
    core, odd = _core(n)
    size = len(core)
    source, target = core[member], core[member ^ distance]

    def routes(_: int) -> PayloadRoutes:
        # On a scale where a block set is `size` long, a slice is n long.
        start = member // distance * distance * n
        end = start + distance * n
        counts = -(-end // size) - start // size
        whole = runs(source, target, start // size, counts, n)
        low, high = (np.clip(np.repeat(at, counts) - whole.block_sets * size, 0, size) for at in (start, end))
        return whole._replace(stretch=(low, high, size)) if len(odd) else whole

    return Round(Pairs(source, target), distance * n / size, routes, fractional=len(odd) > 0)


def _doubling_whole_sets(n: int) -> Rounds:
    """Far partners come first: that spreads the members with two block sets evenly over the transfers."""
    core, _ = _core(n)
    member = np.arange(len(core))
    return [
        Round(
            Pairs(core, core[member ^ distance]),
            per_transfer((n - 1 - member % (2 * distance)) // (2 * distance) + 1),
            partial(_interleaved, n, distance),
        )
        for distance in reversed(doubling(len(core)))
    ]


def _interleaved(n: int, distance: int, _: int) -> PayloadRoutes:
    """Each member sends the block sets of every member that equals it modulo twice the distance."""
    core, odd = _core(n)
    member = np.arange(len(core))
    owner = np.concatenate((member, np.arange(len(odd))))
    sender, held = np.nonzero((member[:, None] - owner) % (2 * distance) == 0)
    return PayloadRoutes(core[sender], core[sender ^ distance], np.concatenate((core, odd))[held])
