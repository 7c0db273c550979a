"""What an export must know of a library: the choices that its tuner file can force, and the file's form."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sim.base.outputs import Kind
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.schedule import Request
from sim.groups.shape import Shape

NO_LIMIT_BYTES = (1 << 63) - 1
"""The last rule's upper bound. The files' fields have 64 bits, and this also suits a signed reader."""


class Choice(NamedTuple):
    names: tuple[str, ...]
    """The words that force it in the file."""
    algorithm: Algorithm


class Calls(NamedTuple):
    """What a rule can tell calls apart by, besides their size."""

    op: str
    ranks: int
    traits: tuple[tuple[str, int | str], ...]


class Rule(NamedTuple):
    """Both bounds are included. They count the larger buffer of one rank, as a scenario's `size` does."""

    calls: Calls
    min_bytes: int
    max_bytes: int
    choice: Choice


class Library(ABC):
    name: str
    ops: tuple[str, ...]
    kind: Kind
    usage: str
    """How to make the library read the file, whose path stands for `{}`."""

    @abstractmethod
    def choices(self, request: Request, shape: Shape, own: Algorithm | None) -> list[Choice]:
        """What a rule can force, the preferred first. Some may be unable to run on the shape."""

    @abstractmethod
    def untuned(self, named_algorithm: Algorithm | None, cluster: Cluster) -> Algorithm | None:
        """What runs without a rule, given the scenario's algorithm. None if the device does not tell."""

    @abstractmethod
    def why_not(self, cluster: Cluster) -> str | None:
        """Why the file would not be read on this machine, with a remedy; None if it would."""

    @abstractmethod
    def calls(self, request: Request, shape: Shape, dtype: str) -> Calls: ...

    @abstractmethod
    def text(self, rules: Sequence[Rule], searched: Collection[Calls]) -> str:
        """The file. No rule may match another of the `searched` calls, even one that has no rules."""
