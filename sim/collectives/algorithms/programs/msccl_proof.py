"""Runs the thread blocks of an MSCCL schedule on symbolic chunks, and sorts their transfers into rounds.

Messages are matched in order, so every order of the thread blocks gives the same result unless two of them
race for a chunk. One run that finds no race therefore proves them all.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sim.base.errors import VerificationError, refuse_past_limit
from sim.base.operations import REDUCING_OPS
from sim.collectives.algorithms.programs.msccl_file import Algo, Place, Step, ThreadBlock, name_of
from sim.collectives.algorithms.programs.rounds import Rounds, Tally, most_peers
from sim.collectives.algorithms.programs.terms import mismatch, ranks_in

MAX_SEARCHED_STEPS = 20_000_000
"""The most steps that the search for races may visit."""

Value = tuple[int, int]
"""Which chunk of the inputs it is, and the ranks whose terms it holds."""
Cell = tuple[int, str, int]
"""A rank, a buffer and a chunk."""


@dataclass(eq=False, slots=True)
class _Done:
    """A step that has run."""

    block: ThreadBlock
    number: int
    order: int
    round: int
    """The last round of messages that it waited for."""
    after: list["_Done"]
    """The steps that it waited for."""

    def __str__(self) -> str:
        return f"{name_of(self.block, self.number)} (line {self.block.steps[self.number].line})"


class _Message(NamedTuple):
    sender: _Done
    values: list[Value]


def prove(algo: Algo, root: int) -> Rounds:
    """Raise a `VerificationError` that names rank and step, unless every call that it serves is right."""
    for in_place in algo.in_place:
        run = _Run(algo, root, in_place)
        try:
            run.finish()
        except VerificationError as error:
            call = ("in place, " if in_place else "out of place, ") * (len(algo.in_place) > 1)
            raise VerificationError(f"{call}{error}") from None
    tallies = [run.tallies[number] for number in sorted(run.tallies)]
    peers = most_peers(pair for tally in tallies for pair in tally.sent)
    return Rounds([tally.round(algo.ranks) for tally in tallies], algo.chunks, peers)


class _Run:
    def __init__(self, algo: Algo, root: int, in_place: bool) -> None:
        self.algo, self.root, self.in_place = algo, root, in_place
        self.share = algo.chunks // algo.ranks
        self.tallies: dict[int, Tally] = defaultdict(Tally)
        self.done: dict[ThreadBlock, list[_Done]] = {block: [] for block in algo.blocks.values()}
        self.queues: dict[tuple[int, int, int], deque[_Message]] = defaultdict(deque)
        """By sender, receiver and channel."""
        self.values: dict[Cell, Value] = {}
        self.writers: dict[Cell, _Done] = {}
        self.readers: dict[Cell, dict[ThreadBlock, _Done]] = defaultdict(dict)
        """The last reader in each thread block, since the chunk was last written."""
        self.senders = {(b.rank, b.send_peer, b.channel): b for b in self.done}
        self.last_sent: dict[ThreadBlock, int] = {}
        """The round of each thread block's last message."""
        self.steps = self.searched = 0
        for rank in range(algo.ranks):
            for chunk, cell in enumerate(self._cells(rank, ("i", 0), algo.length("i"))):
                self.values[cell] = chunk, 1 << rank

    def finish(self) -> None:
        ready = deque(self.done)
        waiting: dict[tuple[ThreadBlock | None, int], list[ThreadBlock]] = defaultdict(list)
        while ready:
            block = ready.popleft()
            done = self.done[block]
            while len(done) < len(block.steps):
                if awaited := self._awaited(block):
                    waiting[awaited].append(block)
                    break
                step = block.steps[len(done)]
                self._perform(block, step)
                ready += waiting.pop((block, len(done) - 1), ())
                if step.action.sends:
                    ready += waiting.pop((block, -1), ())
        if stuck := next((block for block, done in self.done.items() if len(done) < len(block.steps)), None):
            raise VerificationError(f"deadlock: {self._deadlock(stuck)}")
        for (_, receiver, _), queue in self.queues.items():
            if queue:
                raise VerificationError(
                    f"{queue[0].sender} sends a message that rank {receiver} never receives"
                )
        self._check_outputs()

    def _awaited(self, block: ThreadBlock) -> tuple[ThreadBlock | None, int] | None:
        """What keeps the next step from running: another's step, or (with −1) a sender's next message."""
        step = block.steps[len(self.done[block])]
        if step.waits_for:
            other, number = self.algo.blocks[block.rank, step.waits_for[0]], step.waits_for[1]
            if number >= len(self.done[other]) or not other.steps[number].signals:
                return other, number
        connection = block.receive_peer, block.rank, block.channel
        if step.action.receives and not self.queues[connection]:
            return self.senders.get(connection), -1
        return None

    def _deadlock(self, block: ThreadBlock) -> str:
        """Follow the waits to their cause: a cycle, or something that never comes."""
        chain: dict[ThreadBlock, str] = {}
        while block not in chain:
            at = len(self.done[block])
            here = chain[block] = f"{name_of(block, at)} (line {block.steps[at].line})"
            other, number = self._awaited(block) or (None, -1)
            if other and number >= 0 and not other.steps[number].signals:
                return f'{here} waits for tb {other.number}, step {number}, which lacks hasdep="1"'
            if not other or len(self.done[other]) == len(other.steps):
                return f"{here} waits for a message that rank {block.receive_peer} never sends on its chan"
            block = other
        cycle = [*chain.values()][[*chain].index(block) :]
        shown = cycle if len(cycle) <= 4 else [*cycle[:3], f"{len(cycle) - 3:,} further steps in turn"]
        return f"{shown[0]} waits for {', then for '.join([*shown[1:], 'itself'])}"

    def _perform(self, block: ThreadBlock, step: Step) -> None:
        rank, done, action = block.rank, self.done[block], step.action
        after = done[-1:]
        if step.waits_for:
            after.append(self.done[self.algo.blocks[rank, step.waits_for[0]]][step.waits_for[1]])
        self.steps += 1
        this = _Done(block, len(done), self.steps, max([0, *(each.round for each in after)]), after)
        done.append(this)
        operands = []
        if action.receives:
            sender, received = self.queues[block.receive_peer, rank, block.channel].popleft()
            if len(received) != step.chunks:
                raise VerificationError(
                    f"{this} receives {step.chunks} chunks, but {sender} sends {len(received)}"
                )
            this.round = max(this.round, sender.round + 1)
            after.append(sender)
            operands.append(received)
        for place in [step.source] * action.reads_source + [step.target] * action.reads_target:
            operands.append([self._read(this, cell) for cell in self._cells(rank, place, step.chunks)])
        values = operands[0] if operands else []
        if len(operands) == 2:
            values = [self._sum(this, *pair) for pair in zip(*operands, strict=True)]
            self.tallies[this.round].added[rank] += step.chunks
        elif action.reads_source and action.stores:
            self.tallies[this.round].copied[rank] += step.chunks
        if action.stores:
            for cell, value in zip(self._cells(rank, step.target, step.chunks), values, strict=True):
                self._write(this, cell, value)
        if action.sends:
            # A connection carries one message at a time, which lets a chain pass one on as the next arrives.
            this.round = max(this.round, self.last_sent.get(block, 0))
            self.last_sent[block] = this.round + 1
            self.queues[rank, block.send_peer, block.channel].append(_Message(this, values))
            self.tallies[this.round + 1].sent[rank, block.send_peer] += step.chunks

    def _cells(self, rank: int, place: Place, chunks: int) -> list[Cell]:
        buffer, offset = place
        if self.in_place and buffer != "s":  # The shorter buffer is the rank's share of the longer.
            offset += rank * self.share if self.algo.length(buffer) < self.algo.chunks else 0
            buffer = "o" if self.algo.op == "all_gather" else "i"
        return [(rank, buffer, chunk) for chunk in range(offset, offset + chunks)]

    def _read(self, step: _Done, cell: Cell) -> Value:
        if cell not in self.values:
            raise VerificationError(f"{step} reads {_chunk(cell)} before any step is sure to have written it")
        self._require_after(step, self.writers.get(cell), cell)
        self.readers[cell][step.block] = step
        return self.values[cell]

    def _write(self, step: _Done, cell: Cell, value: Value) -> None:
        if self.values.get(cell) == value:  # It changes nothing, so it may run beside readers.
            self._read(step, cell)
            return
        for earlier in self.readers.pop(cell, {}).values() or [self.writers.get(cell)]:
            self._require_after(step, earlier, cell)
        self.values[cell], self.writers[cell] = value, step

    def _sum(self, step: _Done, one: Value, other: Value) -> Value:
        if one[0] != other[0]:
            raise VerificationError(f"wrong sum: {step} adds chunk {one[0]} of the data to chunk {other[0]}")
        if twice := one[1] & other[1]:
            raise VerificationError(
                f"wrong sum: {step} adds the data of {ranks_in(twice)} twice to chunk {one[0]}"
            )
        return one[0], one[1] | other[1]

    def _require_after(self, step: _Done, earlier: _Done | None, cell: Cell) -> None:
        """Search back through what the step waited for, within its own rank first."""
        if earlier is None or earlier.block is step.block:
            return
        frontier, seen = deque([step]), {step}
        while frontier:
            for other in frontier.popleft().after:
                if other.order < earlier.order or other in seen:
                    continue
                if other.block is earlier.block:
                    self.searched += len(seen)
                    refuse_past_limit(self.searched, MAX_SEARCHED_STEPS, "steps to search for races")
                    return
                seen.add(other)
                (frontier.appendleft if other.block.rank == cell[0] else frontier.append)(other)
        raise VerificationError(
            f"race, so the result may be wrong: {step} and {earlier} use {_chunk(cell)}, "
            "and neither waits for the other"
        )

    def _check_outputs(self) -> None:
        for rank in [self.root] if self.algo.op == "reduce" else range(self.algo.ranks):
            cells = self._cells(rank, ("o", 0), self.algo.length("o"))
            for cell, wanted in zip(cells, self._outputs(rank), strict=True):
                if (value := self.values.get(cell)) == wanted:
                    continue
                if value is None:
                    raise VerificationError(f"wrong result: no step of rank {rank} writes {_chunk(cell)}")
                fault = f"holds chunk {value[0]} of an input, not chunk {wanted[0]}"
                fault = fault if value[1] == wanted[1] else mismatch(value[1], wanted[1])
                writer = self.writers.get(cell)
                since = f"{writer} wrote it last" if writer else "no step changes it"
                raise VerificationError(f"wrong result: {_chunk(cell)} on rank {rank} {fault}; {since}")

    def _outputs(self, rank: int) -> Iterator[Value]:
        op, share = self.algo.op, self.share
        terms = (1 << self.algo.ranks) - 1 if op in REDUCING_OPS else 1 << self.root
        first = rank * share if op in ("reduce_scatter", "scatter", "all_to_all") else 0
        for chunk in range(self.algo.length("o")):
            if op in ("all_gather", "all_to_all"):
                yield first + chunk % share, 1 << chunk // share
            else:
                yield first + chunk, terms


def _chunk(cell: Cell) -> str:
    return f"chunk {cell[2]} of `{cell[1]}`"
