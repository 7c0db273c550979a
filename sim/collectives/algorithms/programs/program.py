"""What a plug-in algorithm writes to. Each transfer is proved as it is written."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import index
from typing import SupportsIndex

from sim.base.errors import VerificationError, refuse_past_limit
from sim.base.operations import REDUCING_OPS, VECTOR_OPS
from sim.cluster.device import Device
from sim.collectives.algorithms.programs.rounds import Round, Rounds, Tally, most_peers
from sim.collectives.algorithms.programs.terms import MAX_MOVES, mismatch, ranks_in
from sim.collectives.schedule import Request
from sim.collectives.templates.chunked import MAX_CHUNKS
from sim.groups.shape import Shape

MAX_STEPS = 100_000

Chunks = SupportsIndex | Iterable[SupportsIndex]


class Program:
    """One collective for an algorithm to perform, by `copy`, `add` and `step`.

    The data is cut into `chunks` equal chunks, and every rank has a place for each of them.
    """

    def __init__(self, request: Request, shape: Shape, device: Device) -> None:
        self.op, self.size_bytes, self.root = request.op, request.size_bytes, request.root
        self.ranks, self.sizes, self.levels, self.device = shape.ranks, shape.sizes, shape.axes, device
        self._chunks = self._blocks = self.ranks ** (2 if self.op == "all_to_all" else 1)
        self._held: list[dict[int, int]] = [{} for _ in range(self.ranks)]
        """By rank and chunk, the terms that have changed since the start."""
        self._written_in: list[dict[int, int]] = [{} for _ in range(self.ranks)]
        self._arriving: dict[int, dict[int, int]] = defaultdict(dict)
        """By rank and chunk, what it will hold after this step."""
        self._sealed: dict[int, set[int]] = defaultdict(set)
        """By rank, the chunks that a transfer of this step writes into, so that no other may touch them."""
        self._tally = Tally()
        self._adders: set[tuple[int, int]] = set()
        self._pairs: set[tuple[int, int]] = set()
        self._rounds: list[Round] = []
        self._moves = 0

    @property
    def chunks(self) -> int:
        return self._chunks

    def cut(self, chunks: int) -> None:
        """Cut the data into this many chunks. By default each block is one."""
        unit = 1 if self.op in VECTOR_OPS else self._blocks
        if self._moves:
            raise VerificationError("cut the data before the first transfer")
        if index(chunks) < 1 or chunks % unit:
            raise VerificationError(f"the chunks must be a positive multiple of {unit}, got {chunks}")
        refuse_past_limit(chunks, MAX_CHUNKS * self._blocks, "chunks")
        self._chunks = index(chunks)

    def block(self, number: int) -> range:
        """The chunks of a rank's block. In an all-to-all, block s·ranks + t goes from rank s to rank t."""
        return range(number * self._chunks // self._blocks, (number + 1) * self._chunks // self._blocks)

    def copy(self, source: int, target: int, chunks: Chunks) -> None:
        """Send chunks, which replace the target's."""
        self._send(index(source), index(target), chunks, adds=False, shares=False)

    def add(self, source: int, target: int, chunks: Chunks, in_link: bool = False) -> None:
        """Send chunks, which the target adds to its own. With `in_link` they are added as they land."""
        source, target = index(source), index(target)
        if self.op not in REDUCING_OPS:
            raise self._fault(source, f"adds, but {self.op} has no sums")
        count = self._send(source, target, chunks, adds=True, shares=not in_link)
        if count and not in_link:
            self._tally.added[target] += count
            self._adders.add((source, target))

    def step(self) -> None:
        """End the step. Its transfers run at once, and each carries what its source held before it."""
        if not self._tally.sent:
            return
        refuse_past_limit(number := len(self._rounds) + 1, MAX_STEPS, "steps")
        for rank, arrived in self._arriving.items():
            self._held[rank].update(arrived)
            self._written_in[rank].update(dict.fromkeys(arrived, number))
        self._tally.tasks.update(target for _, target in self._adders)
        self._pairs.update(self._tally.sent)
        self._rounds.append(self._tally.round(self.ranks))
        self._tally = Tally()
        for of_step in (self._arriving, self._sealed, self._adders):
            of_step.clear()

    def proved(self) -> Rounds:
        """End the program, and raise unless every rank holds its result."""
        self.step()
        for rank, chunk, wanted in self._results():
            if (terms := self._held[rank].get(chunk) or self._initial(rank, chunk)) != wanted:
                step = self._written_in[rank].get(chunk)
                fault = mismatch(terms, wanted) if terms else "is missing"
                since = f"last changed in step {step}" if step else "never changed"
                raise VerificationError(
                    f"after step {len(self._rounds)}, the last: chunk {chunk} of rank {rank} {fault}; "
                    f"it was {since}"
                )
        return Rounds(self._rounds, self._chunks * self.ranks // self._blocks, most_peers(self._pairs))

    def _send(self, source: int, target: int, chunks: Chunks, adds: bool, shares: bool) -> int:
        if source == target or not (0 <= source < self.ranks and 0 <= target < self.ranks):
            raise self._fault(source, f"sends to rank {target}; use two ranks of 0 to {self.ranks - 1}")
        before, held, theirs = self._moves, self._held[source], self._held[target]
        arriving, sealed = self._arriving[target], self._sealed[target]
        for chunk in map(
            index, (chunks,) if type(chunks) is int or not isinstance(chunks, Iterable) else chunks
        ):
            self._moves += 1
            if self._moves > MAX_MOVES:
                refuse_past_limit(self._moves, MAX_MOVES, "chunks sent", "use fewer chunks or ranks")
            if not 0 <= chunk < self._chunks:
                raise self._fault(source, f"sends chunk {chunk}, but the chunks are 0 to {self._chunks - 1}")
            if not (terms := held.get(chunk) or self._initial(source, chunk)):
                raise self._fault(source, f"sends chunk {chunk}, which it does not hold")
            earlier = arriving.get(chunk)
            if earlier and (not shares or chunk in sealed):
                raise self._fault(target, f"has chunk {chunk} written by two transfers at once")
            if adds:
                own = earlier or theirs.get(chunk) or self._initial(target, chunk)
                if twice := own & terms:
                    raise self._fault(target, f"adds the data of {ranks_in(twice)} to chunk {chunk} twice")
                terms |= own
            arriving[chunk] = terms
            if not shares:
                sealed.add(chunk)
        if count := self._moves - before:
            self._tally.sent[source, target] += count
        return count

    def _initial(self, rank: int, chunk: int) -> int:
        return 1 << rank if self.op in REDUCING_OPS or rank == self._origin(chunk) else 0

    def _origin(self, chunk: int) -> int:
        """The rank that starts with the chunk, in an operation without sums."""
        return self.root if self.op in ("broadcast", "scatter") else chunk * self.ranks // self._chunks

    def _results(self) -> Iterator[tuple[int, int, int]]:
        """Each rank and chunk of the result, with the terms that it must hold."""
        whole_sum = (1 << self.ranks) - 1 if self.op in REDUCING_OPS else 0
        for rank in [self.root] if self.op == "reduce" else range(self.ranks):
            chunks: Iterable[int] = range(self._chunks)
            if self.op in ("reduce_scatter", "scatter", "all_to_all"):
                chunks = chain.from_iterable(map(self.block, range(rank, self._blocks, self.ranks)))
            for chunk in chunks:
                yield rank, chunk, whole_sum or 1 << self._origin(chunk)

    def _fault(self, rank: int, text: str) -> VerificationError:
        return VerificationError(f"step {len(self._rounds) + 1}: rank {rank} {text}")
