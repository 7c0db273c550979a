"""How the members of one level are wired. A new topology is one class and an entry in `TOPOLOGIES`."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints


class Hops(NamedTuple):
    """Links crossed on one level, an entry per crossing."""

    transfer: Ints | slice
    """Which transfer crosses the link."""
    at: Ints
    """The member that the link belongs to."""
    port: Ints | int
    """Which of that member's links it is; below twice the level's size."""
    to: Ints
    """The member at its other end: a link runs at its slower end's rate."""
    arrives: bool = False
    """Whether it lies on the target's line of the level. Only a switch lets that differ from the source's."""


class Topology(ABC):
    """A level's wiring. It must look the same from every member, since one's transfers stand for all."""

    switched = False
    """Whether it reaches any rank of another unit directly, and can be oversubscribed."""
    relays = False
    """Whether transfers pass through other members, so that a member's position matters."""
    default_algorithm: str

    @abstractmethod
    def links_in(self, members: int, size: int) -> int:
        """How many links can bring data to one of `members` ranks, on a level of `size`."""

    @abstractmethod
    def hops(self, source: Ints, target: Ints, size: int) -> list[Hops]:
        """The links crossed by transfers between different members."""

    def hop_count(self, source: Ints, target: Ints, size: int) -> int:
        """How many crossings `hops` would list, without listing them."""
        return len(source)


class Mesh(Topology):
    default_algorithm = "mesh"

    def links_in(self, members: int, size: int) -> int:
        return members - 1

    def hops(self, source: Ints, target: Ints, size: int) -> list[Hops]:
        return [Hops(slice(None), source, (target - source) % size, target)]


class Switch(Topology):
    switched = True
    default_algorithm = "nhr"

    def links_in(self, members: int, size: int) -> int:
        return min(members - 1, 1)

    def hops(self, source: Ints, target: Ints, size: int) -> list[Hops]:
        return [Hops(slice(None), source, 0, source), Hops(slice(None), target, 1, target, True)]


class Ring(Topology):
    """Transfers go the shorter way round, and forwards on a tie."""

    relays = True
    default_algorithm = "ring"

    def links_in(self, members: int, size: int) -> int:
        return min(size - 1, 2) if members > 1 else 0

    def hops(self, source: Ints, target: Ints, size: int) -> list[Hops]:
        ahead = (target - source) % size
        backwards = 2 * ahead > size
        lengths = np.where(backwards, size - ahead, ahead)
        transfer = np.repeat(np.arange(len(source)), lengths)
        done = np.arange(len(transfer)) - (np.cumsum(lengths) - lengths)[transfer]
        port = backwards[transfer].astype(np.int64)
        at = (source[transfer] + done * (1 - 2 * port)) % size
        return [Hops(transfer, at, port, (at + 1 - 2 * port) % size)]

    def hop_count(self, source: Ints, target: Ints, size: int) -> int:
        ahead = (target - source) % size
        return int(np.minimum(ahead, size - ahead).sum())


TOPOLOGIES: dict[str, Topology] = {"mesh": Mesh(), "ring": Ring(), "switch": Switch()}
