"""Prove that a schedule performs its collective, by replaying on byte ranges the steps that are timed."""

import numpy as np

from sim.base.errors import VerificationError
from sim.base.types import Ints
from sim.collectives.algorithms.loops import alike_loops
from sim.collectives.algorithms.programs.rounds import ProvedSchedule
from sim.collectives.patterns import InSwitch
from sim.collectives.request import true_block_bytes
from sim.collectives.schedule import (
    Exchange,
    Fork,
    Local,
    Loop,
    Moves,
    Node,
    Repeat,
    Replay,
    Schedule,
    Serial,
)
from sim.collectives.verifier.barrier import check_barrier
from sim.collectives.verifier.limits import check_limits
from sim.collectives.verifier.races import check_races
from sim.collectives.verifier.record import Layout, Record, first_true
from sim.collectives.verifier.replay import BlockHolders, joined, replay_sums
from sim.collectives.verifier.timed_sizes import check_detour, check_switch, checked_moves


def verify_schedule(schedule: Schedule, buffer_bytes: int | None) -> None:
    """Raise a `VerificationError` that names step, rank and bytes, unless the schedule is right.

    Of loops that are alike, one is replayed. A schedule past the limits is an `InputError`.
    """
    if isinstance(schedule, ProvedSchedule):
        return
    ranks = schedule.shape.ranks
    check_limits(schedule)
    if schedule.request.op == "barrier":
        check_barrier(schedule)
        return
    true_bytes = true_block_bytes(schedule.request, ranks)
    done_loops = done_bytes = 0
    for loop in schedule.loops:
        if loop.count < 1 or loop.block_bytes < 1 or loop.block_bytes % schedule.request.element_bytes:
            raise VerificationError(
                f"loop {done_loops + 1}: {loop.count} rounds of {loop.block_bytes} bytes are no whole "
                "number of elements"
            )
        span_bytes = loop.count * loop.block_bytes
        left_bytes = np.clip(true_bytes - done_bytes, 0, span_bytes)
        for start_bytes, _ in alike_loops(span_bytes, loop.block_bytes, left_bytes):
            block_bytes = np.clip(left_bytes - start_bytes, 0, loop.block_bytes)
            layout = Layout(ranks, block_bytes, done_bytes + start_bytes)
            name = f"loop {done_loops + start_bytes // loop.block_bytes + 1}"
            _check_room(schedule, loop, layout, buffer_bytes, name)
            _Walk(schedule, layout, name).verify(loop.body)
        done_loops, done_bytes = done_loops + loop.count, done_bytes + span_bytes
    if ranks > 1 and (block := first_true(true_bytes > done_bytes)) is not None:
        raise VerificationError(
            f"after the last step: no loop has given any rank bytes {done_bytes} to {true_bytes[block]} "
            f"of block {block}"
        )


def _check_room(schedule: Schedule, loop: Loop, layout: Layout, buffer_bytes: int | None, name: str) -> None:
    """Check that the buffer holds the loop's stated need, and the blocks of a rank at its start or end."""
    if buffer_bytes is None:
        return
    blocks = layout.block_bytes
    staged_bytes = (
        blocks.max() if schedule.request.op == "send_recv" else blocks.reshape(-1, layout.ranks).sum(1).max()
    )
    if (need_bytes := max(loop.buffer_bytes, int(staged_bytes) * loop.staged)) > buffer_bytes:
        raise VerificationError(
            f"{name}, every step: a rank needs {need_bytes} bytes of its buffer, which has {buffer_bytes}"
        )


class _Walk:
    """Numbers the exchanges of a loop in the order written, and checks each one and each fork."""

    def __init__(self, schedule: Schedule, layout: Layout, name: str) -> None:
        self.request, self.shape = schedule.request, schedule.shape
        self.layout, self.name = layout, name
        whole_blocks = self.request.op in ("all_to_all", "send_recv")
        self.holders = BlockHolders(self.request, layout) if whole_blocks else None
        self.records: list[Record] = []
        self.steps = self.outer_round = 0
        self.moved: list[Ints] = []
        """The blocks of each step, where blocks travel whole."""

    def verify(self, body: Node) -> None:
        self._visit(body, 0)
        end = f"{self.name}, after step {self.steps}, the last"
        if self.holders:
            self.holders.require(end)
        else:
            replay_sums(self.request, self.layout, self.records, end)

    def _visit(self, node: Node, round: int) -> None:
        if isinstance(node, Exchange):
            self._exchange(node, round)
        elif isinstance(node, Serial):
            for part in node.parts:
                self._visit(part, round)
        elif isinstance(node, Repeat):
            around, self.outer_round = self.outer_round, round
            for index in range(node.count):
                self._visit(node.body, index)
            self.outer_round = around
        elif isinstance(node, Fork):
            self._fork(node, round)

    def _fork(self, fork: Fork[Exchange | Local], round: int) -> None:
        if self.holders and all(isinstance(part, Exchange) for part in fork.parts):
            beside = [part for part in fork.parts if isinstance(part, Exchange)]
            pieces, places = zip(*[self._checked(step, round) for step in beside], strict=True)
            self.holders.apply(joined(pieces), any(step.adds for step in beside), places[0])
            self.moved += [moves.block for moves in pieces]
            return
        before, branches = len(self.moved), []
        for part in fork.parts:
            first, steps, moved = len(self.records), self.steps, len(self.moved)
            self._visit(part, round)
            if (
                before < moved < len(self.moved)
                and np.isin(
                    np.concatenate(self.moved[moved:]), np.concatenate(self.moved[before:moved])
                ).any()
            ):
                raise VerificationError(
                    f"{self.name}, step {steps + 1}: steps that move one block must follow one another"
                )
            branches.append(self.records[first:])
        if not self.holders:
            check_races(branches, self.layout)

    def _checked(self, exchange: Exchange, round: int) -> tuple[Moves, str]:
        """The step's pieces, and its name in messages."""
        self.steps += 1
        where = f"{self.name}, step {self.steps}" + (f" ({exchange.label})" if exchange.label else "")
        replay = Replay(
            self.shape.sizes, self.layout.block_bytes, round, self.request.element_bytes, self.outer_round
        )
        moves = checked_moves(exchange, replay, self.layout, where)
        if isinstance(exchange.pattern, InSwitch) or exchange.copies_back:
            check_switch(exchange, self.shape, where)
        if exchange.via is not None:
            check_detour(exchange.via, moves, self.shape, where)
        return moves, where

    def _exchange(self, exchange: Exchange, round: int) -> None:
        moves, where = self._checked(exchange, round)
        if self.holders:
            self.holders.apply(moves, exchange.adds, where)
            self.moved.append(moves.block)
            return
        adds = exchange.adds
        later = adds and exchange.adds_after_join
        batches = list(self.layout.batches(moves))
        self.records.append(
            Record(where, adds, (adds and not exchange.keeps) or exchange.hands_over, later, batches)
        )
        if exchange.copies_back:
            back = [batch._replace(sources=batch.targets, targets=batch.sources) for batch in batches]
            self.records.append(Record(where, False, False, False, back))
