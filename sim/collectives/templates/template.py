"""What all templates share: a template lists its rounds, and this turns them into steps of a schedule."""

from abc import ABC, abstractmethod
from functools import lru_cache, partial
from math import ceil

import numpy as np

from sim.collectives.load import Load, moves_of
from sim.collectives.schedule import Exchange, Local, Moves, Node, Repeat, Replay, Serial
from sim.collectives.templates.rounds import Mode, Round, Rounds, backwards, listed, rooted_at


class Template(ABC):
    """An algorithm for one line of n > 1 ranks. Rooted operations are written for root 0.

    Only the all-gather is required: the reducing operations are the copying ones run backwards.
    """

    name: str
    needs_scratch = False
    """Whether several peers send the same bytes at once, so that they cannot be added in the link."""

    @abstractmethod
    def all_gather_rounds(self, n: int) -> Rounds: ...

    @abstractmethod
    def peers(self, n: int) -> int:
        """How many others a member exchanges with; the most, if members differ."""

    def streams(self, n: int) -> int:
        """Its own, without the caller's."""
        return min(n - 1, 1)

    def notifies(self, n: int) -> int:
        """Two to fork and join each of its streams, and two for the channel to each peer."""
        return 2 * (self.streams(n) + self.peers(n))

    def reduce_scatter_rounds(self, n: int) -> Rounds:
        return backwards(rounds_of(self, "all_gather", n))

    def all_reduce_rounds(self, n: int) -> Rounds:
        return [*rounds_of(self, "reduce_scatter", n), *rounds_of(self, "all_gather", n)]

    def gather_rounds(self, n: int) -> Rounds:
        """Up a binomial tree."""
        rounds = []
        for distance in doubling(n):
            source = np.arange(distance, n, 2 * distance)
            lists = np.minimum(distance, n - source)
            rounds.append(listed(source, source - distance, source, lists, n, Mode.HAND_OVER))
        return rounds

    def scatter_rounds(self, n: int) -> Rounds:
        return backwards(rounds_of(self, "gather", n))

    def broadcast_rounds(self, n: int) -> Rounds:
        return [*rounds_of(self, "scatter", n), *rounds_of(self, "all_gather", n)]

    def reduce_rounds(self, n: int) -> Rounds:
        return backwards(rounds_of(self, "broadcast", n))

    def all_gather(self, axes: range, n: int, load: Load, label: str) -> Node:
        """Member j starts with list j, and all end with every list."""
        return self.steps(rounds_of(self, "all_gather", n), axes, load, label)

    def reduce_scatter(self, axes: range, n: int, load: Load, label: str, in_link: bool) -> Node:
        """Member j ends with the sum of list j. With `in_link`, writes add as they land where they can."""
        return self.steps(rounds_of(self, "reduce_scatter", n), axes, load, label, in_link)

    def steps(self, rounds: Rounds, axes: range, load: Load, label: str, in_link: bool = False) -> Node:
        """The rounds with their sizes, in every line along `axes`."""
        list_bytes, pieces, _, packed, fractional = load
        reduces_afterwards = self.needs_scratch or not in_link
        nodes: list[Node] = []
        for one in rounds:
            pattern, lists, _, mode, repeats, sources, cut = one
            most = float(lists.max()) if isinstance(lists, np.ndarray) else lists
            writes = pieces if packed else pieces * ceil(most)
            adds = mode is Mode.ADD
            moves = partial(_moves, one, load, axes)
            hands_over, inexact = mode is Mode.HAND_OVER, fractional or cut
            step: list[Node] = [
                Exchange(axes, pattern, lists * list_bytes, writes, adds, moves, label, hands_over, inexact)
            ]
            if adds and reduces_afterwards and pieces:
                step.append(Local(sources * most * list_bytes, sources * writes, True, label))
            if repeats == 1:
                nodes += step
            else:
                nodes.append(Repeat(Serial(step) if len(step) > 1 else step[0], repeats))
        return nodes[0] if len(nodes) == 1 else Serial(nodes)


@lru_cache(maxsize=256)
def rounds_of(template: Template, op: str, n: int) -> Rounds:
    """A template's rounds for an operation, `scatter` and `gather` included."""
    rounds: Rounds = getattr(template, f"{op}_rounds")(n) if n > 1 else ()
    return rounds


@lru_cache(maxsize=64)
def rooted_rounds(template: Template, op: str, n: int, root: int, units: int) -> Rounds:
    """The rounds of a rooted operation, in the root's unit of a line of `units` times n members."""
    return rooted_at(rounds_of(template, op, n), n, root, units)


def doubling(n: int) -> list[int]:
    """The distances 1, 2, 4, ... below n."""
    return [1 << k for k in range((n - 1).bit_length())]


def _moves(one: Round, load: Load, axes: range, replay: Replay) -> Moves:
    return moves_of(one.cargo(replay.round if one.repeats > 1 else 0), load, axes, replay)
