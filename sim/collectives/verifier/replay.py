"""Replay the steps of one loop, and check that every rank ends with the data that it must have."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sim.base.operations import EVEN_OPS, REDUCING_OPS
from sim.collectives.request import block_ends
from sim.collectives.schedule import Moves, Request
from sim.collectives.verifier.limits import check_segments
from sim.collectives.verifier.record import Batch, Cells, Layout, Record, first_true

Counts = NDArray[np.int16]


def replay_sums(request: Request, layout: Layout, records: Sequence[Record], end: str) -> None:
    """Raise a `VerificationError` unless the records perform the request. `end` names the loop's end.

    This is for operations in which blocks are shared or summed. Blocks are cut into segments wherever any
    piece starts or ends. For each rank and segment we count the ranks whose contributions it holds, N meaning
    the finished value. A partial sum that is sent leaves its source, so no contribution is ever in two
    places, and a count of N proves that each was added exactly once.
    """
    terms = _TermCounts(layout, records)
    ranks, op = layout.ranks, EVEN_OPS.get(request.op, request.op)
    everywhere, owners = slice(None), slice(None, None, ranks + 1)
    at_root = slice(request.root * ranks, (request.root + 1) * ranks)
    if op in REDUCING_OPS:
        terms.counts[:] = 1
    else:
        terms.counts[owners if op == "all_gather" else at_root] = ranks
    for record in records:
        terms.apply(record)
    terms.require({"reduce_scatter": owners, "scatter": owners, "reduce": at_root}.get(op, everywhere), end)


class _TermCounts:
    def __init__(self, layout: Layout, records: Sequence[Record]) -> None:
        self.layout, self.ranks = layout, layout.ranks
        cuts = {size: {0, size} for size in layout.block_bytes.tolist()}
        for record in records:
            for batch in record.batches:
                cuts[batch.block_bytes].update((batch.start_bytes, batch.end_bytes))
        self.cuts = {size: sorted(found) for size, found in cuts.items()}
        self.index = {size: {at: i for i, at in enumerate(found)} for size, found in self.cuts.items()}
        cells, segments = self.ranks**2, max(map(len, cuts.values())) - 1
        check_segments(self.ranks, segments)  # A template may cut the pieces further.
        self.counts: Counts = np.zeros((cells, segments), dtype=np.int16)
        self._stamps = np.empty(cells, dtype=np.int32)

    def apply(self, record: Record) -> None:
        """Every piece leaves before any lands, so nothing can be passed on within a step."""
        if record.hands_over and not record.adds:  # A place that is only now being vacated is not free.
            for batch in record.batches:
                self._require_free(record, batch)
        sent = [self._take(record, batch) for batch in record.batches]
        for batch, counts in zip(record.batches, sent, strict=True):
            if record.adds:
                self._add(record, batch, counts)
                if not record.hands_over:
                    self._require_finished(record, batch)
            else:
                self._once(record, batch, batch.targets, "receives {} twice")
                self._require_free(record, batch)
                self.counts[batch.targets, self._span(batch)] = counts

    def require(self, cells: slice, where: str) -> None:
        wanted = np.arange(len(self.counts))[cells]
        for size, cuts in self.cuts.items():
            of_size = wanted[self.layout.block_bytes[wanted % self.ranks] == size]
            for some in np.array_split(of_size, len(of_size) // 65536 + 1):
                held = self.counts[some, : len(cuts) - 1]
                if (at := first_true(held != self.ranks)) is not None:
                    row, segment = divmod(at, held.shape[1])
                    count = held[row, segment]
                    message_template = (
                        f"has only {count} of the {self.ranks} terms of {{}}" if count else "lacks {}"
                    )
                    raise self.layout.fault(
                        where, some[row], cuts[segment], cuts[segment + 1], message_template
                    )

    def _require_finished(self, record: Record, batch: Batch) -> None:
        """Terms that their sources keep are in two places, so no later step may add to their sum."""
        pairs = batch.sources.astype(np.int64) * len(self.counts) + batch.targets
        again = np.ones((len(pairs), 1), dtype=np.bool_)
        again[np.unique(pairs, return_index=True)[1]] = False
        self._refuse(again, record, batch, batch.targets, "receives {} twice")
        unfinished = self.counts[batch.targets, self._span(batch)] != self.ranks
        self._refuse(unfinished, record, batch, batch.targets, "adds copies that do not finish the sum of {}")

    def _require_free(self, record: Record, batch: Batch) -> None:
        held = self.counts[batch.targets, self._span(batch)]
        if held.any():
            self._refuse(held == self.ranks, record, batch, batch.targets, "receives {} a second time")
            self._refuse(held != 0, record, batch, batch.targets, "overwrites its partial sum of {}")

    def _take(self, record: Record, batch: Batch) -> Counts:
        sources, span = batch.sources, self._span(batch)
        counts = self.counts[sources, span]
        self._refuse(counts == 0, record, batch, sources, "sends {}, which it does not hold")
        if record.adds and not record.hands_over:
            return counts
        if not record.hands_over:
            self._refuse(counts != self.ranks, record, batch, sources, "copies out its partial sum of {}")
            return np.full((1, 1), self.ranks, dtype=np.int16)
        self._once(record, batch, sources, "gives {} away twice")
        self.counts[sources, span] = 0
        return counts

    def _add(self, record: Record, batch: Batch, counts: Counts) -> None:
        targets, span = batch.targets, self._span(batch)
        self._refuse(counts == self.ranks, record, batch, batch.sources, "has {} added again when finished")
        if self._repeated(targets) is not None:
            order = np.argsort(targets)
            firsts = np.flatnonzero(np.diff(targets[order], prepend=-1))
            targets, counts = targets[order[firsts]], np.add.reduceat(counts[order], firsts, dtype=np.int16)
        held = self.counts[targets, span]
        self._refuse(held == 0, record, batch, targets, "adds into {}, which it has sent away")
        self.counts[targets, span] = held + counts

    def _span(self, batch: Batch) -> slice:
        index = self.index[batch.block_bytes]
        return slice(index[batch.start_bytes], index[batch.end_bytes])

    def _repeated(self, cells: Cells) -> int | None:
        numbers = np.arange(len(cells), dtype=np.int32)
        self._stamps[cells] = numbers
        return first_true(self._stamps[cells] != numbers)

    def _once(self, record: Record, batch: Batch, cells: Cells, message_template: str) -> None:
        if (at := self._repeated(cells)) is not None:
            raise self.layout.fault(
                record.where, cells[at], batch.start_bytes, batch.end_bytes, message_template
            )

    def _refuse(
        self, flags: NDArray[np.bool_], record: Record, batch: Batch, cells: Cells, message_template: str
    ) -> None:
        if (at := first_true(flags)) is not None:
            row, column = divmod(at, flags.shape[1])
            segment = self._span(batch).start + column
            start, end = self.cuts[batch.block_bytes][segment : segment + 2]
            raise self.layout.fault(record.where, cells[row], start, end, message_template)


def joined(branches: Sequence[Moves]) -> Moves:
    """The pieces of steps side by side, with those joined that lie end to end and go the same way."""
    columns = np.concatenate([np.array(moves) for moves in branches], axis=1)
    columns = columns[:, np.lexsort(columns[3::-1])]
    continues = (columns[:3, 1:] == columns[:3, :-1]).all(axis=0) & (
        columns[3, 1:] == columns[3:, :-1].sum(0)
    )
    firsts = np.flatnonzero(np.append(True, ~continues)[: columns.shape[1]])
    return Moves(*columns[:, firsts])._replace(size_bytes=np.add.reduceat(columns[4], firsts))


class BlockHolders:
    """The rank that holds each block of an all-to-all or a send/receive, where blocks travel whole."""

    def __init__(self, request: Request, layout: Layout) -> None:
        self.layout = layout
        senders, self.receivers = block_ends(request, layout.ranks)
        self.holders = senders.copy()

    def apply(self, moves: Moves, adds: bool, where: str) -> None:
        source, target, block, offset_bytes, size_bytes = moves
        holders = self.holders[block]
        self.holders[block] = numbers = np.arange(len(block))
        faults = {
            "has {} added to other data": np.full(len(block), adds),
            "sends only {}, a part of it": size_bytes != self.layout.block_bytes[block],
            "sends {}, which it does not hold": holders != source,
            "gives {} away twice": self.holders[block] != numbers,
            "sends on {}, which had arrived": holders == self.receivers[block],
        }
        for message_template, flags in faults.items():
            if (at := first_true(flags)) is not None:
                cell = source[at] * len(self.holders) + block[at]
                raise self.layout.fault(
                    where, cell, offset_bytes[at], offset_bytes[at] + size_bytes[at], message_template
                )
        self.holders[block] = target

    def require(self, where: str) -> None:
        sizes = self.layout.block_bytes
        if (block := first_true((self.holders != self.receivers) & (sizes > 0))) is not None:
            raise self.layout.fault(
                where, self.receivers[block] * len(sizes) + block, 0, sizes[block], "lacks {}"
            )
