"""Prove that a schedule performs its collective, by replaying on byte ranges the steps that are timed."""

import numpy as np

from sim.base.errors import VerificationError
from sim.collectives.algorithms.loops import alike_loops
from sim.collectives.request import true_block_bytes
from sim.collectives.schedule import Exchange, Fork, Local, Loop, Node, Repeat, Replay, Schedule, Serial
from sim.collectives.verifier.limits import check_limits
from sim.collectives.verifier.races import check_races
from sim.collectives.verifier.record import Layout, Record, first_true
from sim.collectives.verifier.replay import BlockHolders, replay_sums
from sim.collectives.verifier.timed_sizes import checked_moves


def verify_schedule(schedule: Schedule, buffer_bytes: int | None) -> None:
    """Raise a `VerificationError` that names step, rank and bytes, unless the schedule is right.

    Of loops that are alike, one is replayed. A schedule past the limits is an `InputError`.
    """
    ranks = schedule.shape.ranks
    check_limits(schedule)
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
    if (need_bytes := max(loop.buffer_bytes, int(staged_bytes))) > buffer_bytes:
        raise VerificationError(
            f"{name}, every step: a rank needs {need_bytes} bytes of its buffer, which has {buffer_bytes}"
        )


class _Walk:
    """Numbers the exchanges of a loop in the order written, and checks each one and each fork."""

    def __init__(self, schedule: Schedule, layout: Layout, name: str) -> None:
        self.request, self.sizes = schedule.request, schedule.shape.sizes
        self.layout, self.name = layout, name
        whole_blocks = self.request.op in ("all_to_all", "send_recv")
        self.holders = BlockHolders(self.request, layout) if whole_blocks else None
        self.records: list[Record] = []
        self.steps = 0

    def verify(self, body: Node) -> None:
        self._visit(body, 0)
        end = f"{self.name}, after step {self.steps}, the last"
        if self.holders:
            self.holders.require(end)
        else:
            replay_sums(self.request, self.layout, self.records, end)

    def _visit(self, node: Node, round: int) -> set[int]:
        """Check the node, and return the axes that it uses."""
        if isinstance(node, Exchange):
            self._exchange(node, round)
            return {axis for axis in node.axes if self.sizes[axis] > 1}
        if isinstance(node, Serial):
            return set().union(*[self._visit(part, round) for part in node.parts])
        if isinstance(node, Repeat):
            return set().union(*[self._visit(node.body, index) for index in range(node.count)])
        return self._fork(node, round) if isinstance(node, Fork) else set()

    def _fork(self, fork: Fork[Exchange | Local], round: int) -> set[int]:
        used: set[int] = set()
        branches = []
        for part in fork.parts:
            first, where = len(self.records), f"{self.name}, step {self.steps + 1}"
            axes = self._visit(part, round)
            if self.holders and axes and used:
                raise VerificationError(f"{where}: the steps of {self.request.op} must follow one another")
            if axes & used:
                raise VerificationError(
                    f"{where}: every rank uses its links on level {min(axes & used)} in two branches "
                    "at once, but each is timed as if it had them to itself"
                )
            used |= axes
            branches.append(self.records[first:])
        if not self.holders:
            check_races(branches, self.layout)
        return used

    def _exchange(self, exchange: Exchange, round: int) -> None:
        self.steps += 1
        where = f"{self.name}, step {self.steps}" + (f" ({exchange.label})" if exchange.label else "")
        replay = Replay(self.sizes, self.layout.block_bytes, round, self.request.element_bytes)
        moves = checked_moves(exchange, replay, self.layout, where)
        if self.holders:
            self.holders.apply(moves, exchange.adds, where)
        else:
            batches = list(self.layout.batches(moves))
            adds = exchange.adds
            later = adds and exchange.adds_after_join
            self.records.append(Record(where, adds, adds or exchange.hands_over, later, batches))
