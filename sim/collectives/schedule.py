"""A schedule is data: a tree of steps that every rank of a group walks on its own.

There is no barrier in it. Ranks meet only in the transfers of an `Exchange`. The engine reads the sizes;
the verifier asks the same nodes for their byte ranges.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import mul
from typing import Any, Generic, NamedTuple, TypeVar

from sim.base.types import Floats, Ints
from sim.cluster.protocol import Protocol
from sim.collectives.patterns import Pattern
from sim.groups.shape import Shape

Leaf = TypeVar("Leaf", covariant=True)
Value = TypeVar("Value")


@dataclass(slots=True, eq=False)
class Serial(Generic[Leaf]):
    """The parts one after another."""

    parts: Sequence[Leaf | Serial[Leaf] | Fork[Leaf] | Repeat[Leaf]]


@dataclass(slots=True, eq=False)
class Fork(Generic[Leaf]):
    """The parts side by side, each on streams of its own, then a join."""

    parts: Sequence[Leaf | Serial[Leaf] | Fork[Leaf] | Repeat[Leaf]]


@dataclass(slots=True, eq=False)
class Repeat(Generic[Leaf]):
    """The body `count` times. The rounds cost the same, though they may carry different bytes."""

    body: Leaf | Serial[Leaf] | Fork[Leaf] | Repeat[Leaf]
    count: int


def fold(
    node: Any,
    leaf: Callable[[Any], Value],
    serial: Callable[[list[Value]], Any] = sum,
    fork: Callable[[list[Value]], Any] | None = None,
    repeat: Callable[[Value, int], Value] = mul,
    known: dict[Any, Value] | None = None,
) -> Value:
    """Reduce a tree to one value. By default it is the sum of `leaf` over every time that a leaf runs.

    `serial` and `fork` combine the values of the parts, and `fork` is `serial` unless it is given. `known`
    keeps the value of each node, so that a part which is shared is walked once.
    """
    # A nested function that called itself would leave a cycle behind, and keep the tree until a collection.
    if known is not None and node in known:
        return known[node]
    value: Value
    if (kind := type(node)) is Repeat:
        value = repeat(fold(node.body, leaf, serial, fork, repeat, known), node.count)
    elif kind in _BRANCHES:
        values = []
        for part in node.parts:
            is_plain = known is None and type(part) not in _BRANCHES
            values.append(leaf(part) if is_plain else fold(part, leaf, serial, fork, repeat, known))
        value = fork(values) if fork and kind is Fork else serial(values)
    else:
        value = leaf(node)
    if known is not None:
        known[node] = value
    return value


class Replay(NamedTuple):
    """The loop and round that the verifier has reached when it asks an exchange for its byte ranges."""

    sizes: tuple[int, ...]
    block_bytes: Ints
    """The true size of each block in this loop."""
    round: int
    """The round of the nearest `Repeat` around the exchange, or 0."""
    element_bytes: int = 1
    outer_round: int = 0
    """The round of the next `Repeat` around that one, or 0."""


class Moves(NamedTuple):
    """Byte ranges of an exchange, an entry per piece. Ranks are group ranks; offsets are within a block.

    `sim.collectives.request.true_block_bytes` says what the blocks of each operation are.
    """

    source: Ints
    target: Ints
    block: Ints
    offset_bytes: Ints
    size_bytes: Ints


@dataclass(slots=True, eq=False)
class Exchange:
    """One step: the pattern's transfers, at once, in every line of the group along `axes`."""

    axes: range
    """Consecutive axes of the shape, taken as one line with the first varying fastest."""
    pattern: Pattern
    size_bytes: float | Floats
    """The size of each transfer: one number, or one per transfer in the pattern's order."""
    writes: int
    """Non-empty pieces in a transfer, each a task; the most, if transfers differ."""
    adds: bool
    """Whether the target adds what arrives to what it holds."""
    moves: Callable[[Replay], Moves]
    label: str = ""
    hands_over: bool = False
    """Whether the source gives up what it sends, as in a scatter. It always gives up what is added."""
    fractional: bool = False
    """Whether the size is an exact fraction, though the pieces are cut at whole elements."""
    pieces: int = 1
    """How many byte ranges the verifier will find in a transfer; the most, if transfers differ."""
    adds_after_join: bool = False
    """Whether what arrives waits in scratch until the fork around the exchange has joined."""
    filled: float = 1.0
    """The share of the rounds around it in which a transfer carries data. A pipeline's steps are all timed as
    full, though it fills and drains."""
    copies_back: bool = False
    """Whether each sum then returns, within the step, to all who added to it. Only a switch can do that."""
    keeps: bool = False
    """Whether the source keeps the terms that it sends to be added. The step must then finish their sum."""
    batched: int = 0
    """The further pieces that travel behind the writes of a transfer, without a task of their own."""
    turns: int = 1
    """In how many turns a rank serves its peers. Each turn pays the latency and the writes."""
    via: int | None = None
    """The switch level that the transfers take, if not the level on which their ends differ."""


@dataclass(slots=True, eq=False)
class Local:
    """Copies or reductions within every rank, one task after another. They hold no link."""

    size_bytes: float
    tasks: int
    reduces: bool
    label: str = ""


Step = Exchange | Local
Node = Step | Serial[Step] | Fork[Step] | Repeat[Step]


class Chain(Serial[Step]):
    """A `Serial` that the engine can time in bulk, since its exchanges differ only in who takes part.

    They have the same axes, writes and number of listed transfers, all of one size.
    """

    __slots__ = ()


_BRANCHES = frozenset([Serial, Chain, Fork, Repeat])


def map_exchanges(node: Node, change: Callable[[Exchange], Node]) -> Node:
    """The same tree with every exchange changed. A chain becomes a plain series."""

    def changed(step: Step) -> Node:
        return change(step) if isinstance(step, Exchange) else step

    return fold(node, changed, Serial, Fork, Repeat)


@dataclass(slots=True, eq=False)
class Loop:
    """A whole collective on the next `block_bytes` of every block, `count` times over."""

    body: Node
    count: int
    block_bytes: int
    buffer_bytes: int
    """The bytes of the communication buffer that one round needs."""
    staged: bool = True
    """Whether all of a rank's blocks pass through the buffer."""


@dataclass(frozen=True, slots=True)
class Request:
    """A collective to perform in a group."""

    op: str
    size_bytes: int
    """The larger buffer of one rank, already rounded up as hccl_test does."""
    element_bytes: int = 2
    root: int = 0
    """The group rank that a broadcast or a scatter starts from, or a reduce ends at."""
    pairs: tuple[tuple[int, int], ...] | None = None
    """`send_recv`: (source, target) group ranks. By default every rank sends to the next."""
    peer_bytes: tuple[tuple[int, ...], ...] | None = None
    """An uneven `all_to_all`: one row of what every rank sends to each rank, or a row per sender."""
    rank_bytes: tuple[int, ...] | None = None
    """`all_gather_v` and `reduce_scatter_v`: the size of each rank's block. `size_bytes` is their sum."""
    dtype: str = ""
    """The type of the elements, where it is known. A library may choose by it."""


@dataclass(slots=True, eq=False)
class Schedule:
    """How one algorithm performs a request on a shape. With nothing to move it has no loops."""

    request: Request
    shape: Shape
    algorithm: str
    """The algorithm's name."""
    loops: Sequence[Loop]
    streams: int
    """The number of streams per rank, the caller's included."""
    notifies: int
    """The notifies per rank: those between its streams, and two for the channel to each peer."""
    protocol: Protocol | None = field(default=None, kw_only=True)
    """How the library drives the links. With none, the cluster's own figures hold."""
    choice: dict[str, Any] | None = field(default=None, kw_only=True)
    """What a library chose, and by which rule, for `plan`."""
    message: str = field(default="", kw_only=True)
    """What the result's `message` should say, such as that a setting had no effect."""
    winner: str = field(default="", kw_only=True)
    """If the algorithm was chosen, a value of `algorithm` that gives this very schedule."""
    _tree: Node | None = field(default=None, init=False, repr=False)

    @property
    def algorithm_used(self) -> str:
        """What ran, as results and plans show it."""
        return self.winner or self.algorithm

    @property
    def tree(self) -> Node:
        """All the loops as one tree."""
        if self._tree is None:
            loops: list[Node] = [
                loop.body if loop.count == 1 else Repeat(loop.body, loop.count) for loop in self.loops
            ]
            self._tree = loops[0] if len(loops) == 1 and type(loops[0]) is Serial else Serial(loops)
        return self._tree


Cost = Callable[[Schedule], float]
"""Simulated microseconds, or infinity if the device cannot hold the schedule."""
