"""What the members of a line exchange: the lists that a level's template moves."""

from collections.abc import Callable, Sequence
from typing import NamedTuple


class Part(NamedTuple):
    """The same byte range of every block in one class.

    A rank's list j holds blocks whose owners have position j on the line. `differs` has a bit for each axis
    outside the line: clear, the owner's coordinate is the rank's own; set, it is any other.
    """

    differs: int
    offset_bytes: int
    size_bytes: int


class Load(NamedTuple):
    """One list. In all-gather member j sends list j to the others; in reduce-scatter they send it to j."""

    size_bytes: int
    """The total, with every block as large as the largest."""
    pieces: int
    """How many non-empty pieces it has."""
    parts: Callable[[int], Sequence[Part]]
    """Its parts in a block of the given true size: always as many, of the same classes, in the same order."""
