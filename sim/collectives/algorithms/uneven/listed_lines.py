"""A template's rounds on listed lines of ranks, which may differ in length and in their bytes."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import ceil
from typing import NamedTuple

import numpy as np

from sim.base.errors import refuse_past_limit
from sim.base.types import Floats, Ints
from sim.collectives.patterns import Pairs, Pattern
from sim.collectives.payload import stretched
from sim.collectives.schedule import Exchange, Local, Moves, Node, Repeat, Replay, Serial
from sim.collectives.templates.rounds import Mode, Round
from sim.collectives.templates.template import Template, rounds_of

MAX_LISTED_TRANSFERS = 1 << 24
_MAX_SUMMED_SETS = 1 << 21
"""With more block sets than this in all the transfers, each is timed as the largest of its line."""
_ALIKE = 0.999
"""Sizes within this share of the largest differ only by rounding. One size is much quicker to time."""
_ALIKE_TOGETHER = 0.95
"""The same for the mean size in a step that ends for all when its slowest transfer does."""


class Pieces(NamedTuple):
    """Byte ranges of blocks, sorted by the block set that holds them: line × length + position."""

    block_set: Ints
    block: Ints
    offset_bytes: Ints
    size_bytes: Ints


class Lines(NamedTuple):
    """Lines of one length. Their rows come in equal runs, and the lines of a run carry the same sizes."""

    ranks: Ints
    set_bytes: Ints
    """A row for each run: the size of each position's block set."""
    pieces: Callable[[], Pieces]
    """Only the verifier asks for them."""
    set_pieces: int
    """About how many pieces a block set has."""


class _Step(NamedTuple):
    """`repeats` of a round's steps from `first` on, with the transfers of one line."""

    template: Template
    op: str
    round_index: int
    lines: Lines
    round: Round
    first: int
    repeats: int
    sources: Ints
    targets: Ints
    block_sets: float | Floats


def listed_steps(
    template: Template, op: str, kinds: Sequence[Lines], label: str, in_link: bool, together: bool = True
) -> list[Node]:
    """The steps of the operation on all the lines at once. A short line is idle in the last steps."""
    queues = [list(_steps_of(template, op, lines))[::-1] for lines in kinds]
    nodes: list[Node] = []
    while queues := [queue for queue in queues if queue]:
        alike = [queue for queue in queues if queue[-1].round.mode is queues[0][-1].round.mode]
        count = min(queue[-1].repeats for queue in alike)
        steps = [queue.pop() for queue in alike]
        for queue, step in zip(alike, steps, strict=True):
            if step.repeats > count:
                queue.append(step._replace(first=step.first + count, repeats=step.repeats - count))
        parts: list[Node] = [exchange := _exchange(steps, count > 1, label, together)]
        if exchange.adds and (template.needs_scratch or not in_link):
            parts.append(_sums(exchange, max(step.round.sources for step in steps)))
        nodes += [Repeat(Serial(parts), count)] if count > 1 else parts
    return nodes


def _steps_of(template: Template, op: str, lines: Lines) -> Iterator[_Step]:
    n, listed = lines.ranks.shape[1], 0
    for index, one in enumerate(rounds_of(template, op, n)):
        listed += lines.ranks.size * one.pattern.streams(n)
        what, remedy = f"transfers of {template.name} in an uneven group", "choose nhr for that level"
        refuse_past_limit(listed, MAX_LISTED_TRANSFERS, what, remedy, key="algorithm")
        sources, targets = _transfers(one.pattern, n)
        if not one.in_turn:
            yield _Step(template, op, index, lines, one, 0, one.repeats, sources, targets, one.block_sets)
            continue
        for turn in range(one.repeats):
            taken = slice(turn, None, one.repeats)
            yield _Step(
                template, op, index, lines, one, turn, 1, sources[taken], targets[taken], one.block_sets
            )


def _exchange(steps: Sequence[_Step], is_repeated: bool, label: str, together: bool) -> Exchange:
    sources = np.concatenate([step.lines.ranks[:, step.sources].ravel() for step in steps])
    targets = np.concatenate([step.lines.ranks[:, step.targets].ravel() for step in steps])
    by_run = [_transfer_bytes(step) for step in steps]
    size_bytes: float | Floats = max(float(sizes.max()) for sizes in by_run)
    mean_bytes = min(float(sizes.sum()) / sizes.size for sizes in by_run)
    if mean_bytes < (_ALIKE_TOGETHER if together else _ALIKE) * size_bytes:
        runs = zip(steps, by_run, strict=True)
        size_bytes = np.concatenate(
            [sizes.repeat(len(step.lines.ranks) // len(sizes), axis=0).ravel() for step, sizes in runs]
        )
    mode = steps[0].round.mode
    return Exchange(
        range(1),
        _shared(Pairs(sources, targets, together)),
        size_bytes,
        1,
        mode is Mode.ADD,
        partial(_moves, steps, is_repeated),
        label,
        hands_over=mode is Mode.HAND_OVER,
        fractional=any(step.round.fractional for step in steps),
        pieces=max(ceil(_most(step.block_sets)) * step.lines.set_pieces for step in steps),
    )


def _most(values: float | Floats) -> float:
    return float(values.max()) if isinstance(values, np.ndarray) else values


@lru_cache(maxsize=64)
def _shared(pattern: Pairs) -> Pairs:
    """One object for equal patterns, so that the loops of a schedule do not each keep a copy."""
    return pattern


def _transfer_bytes(step: _Step) -> Floats:
    """The size of each transfer, with a row for each run of lines."""
    set_bytes, one = step.lines.set_bytes, step.round
    n, largest = set_bytes.shape[1], set_bytes.max(axis=1, keepdims=True)
    # In a repeated round every block set passes every link, so the largest sets the pace.
    is_paced = one.repeats > 1 or one.fractional or set_bytes.size * n > _MAX_SUMMED_SETS
    if is_paced or (set_bytes >= _ALIKE * largest).all():
        return np.asarray(largest * np.full(len(step.sources), step.block_sets), dtype=np.float64)
    transfer, block_set = _carried(step.template, step.op, n, step.round_index)
    transfers = len(step.sources)
    cells = (np.arange(len(set_bytes))[:, None] * transfers + transfer).ravel()
    totals = np.bincount(cells, set_bytes[:, block_set].ravel(), len(set_bytes) * transfers)
    return totals.reshape(len(set_bytes), -1).astype(np.float64, copy=False)


@lru_cache(maxsize=128)
def _carried(template: Template, op: str, n: int, round_index: int) -> tuple[Ints, Ints]:
    """For each block set that travels in a round: its transfer, and the set."""
    one = rounds_of(template, op, n)[round_index]
    (sources, targets), routes = _transfers(one.pattern, n), one.routes(0)
    order = np.argsort(pairs := sources * n + targets)
    return order[np.searchsorted(pairs[order], routes.source * n + routes.target)], routes.block_sets


@lru_cache(maxsize=128)
def _transfers(pattern: Pattern, n: int) -> tuple[Ints, Ints]:
    return pattern.transfers(n, n)


def _sums(exchange: Exchange, tasks: int) -> Local:
    """Every rank is timed as the one that has the most to add."""
    targets = exchange.pattern.transfers(0, 0)[1]
    arrived_bytes = np.bincount(targets, np.broadcast_to(exchange.size_bytes, targets.shape))
    return Local(float(arrived_bytes.max()), tasks, True, exchange.label)


def _moves(steps: Sequence[_Step], is_repeated: bool, replay: Replay) -> Moves:
    found = []
    for step in steps:
        ranks, pieces = step.lines.ranks, step.lines.pieces()
        routes = step.round.routes(step.first + replay.round * is_repeated)
        wanted = (np.arange(0, ranks.size, ranks.shape[1])[:, None] + routes.block_sets).ravel()
        which, piece = matches(pieces.block_set, wanted)
        line, route = np.divmod(which, len(routes.block_sets))
        block = pieces.block[piece]
        offset_bytes = np.minimum(pieces.offset_bytes[piece], replay.block_bytes[block])
        size_bytes = np.minimum(pieces.size_bytes[piece], replay.block_bytes[block] - offset_bytes)
        if routes.stretch:
            low, high, whole = routes.stretch
            offset_bytes, size_bytes = stretched(
                offset_bytes, size_bytes, (low[route], high[route], whole), replay.element_bytes
            )
        source, target = ranks[line, routes.source[route]], ranks[line, routes.target[route]]
        found.append(Moves(source, target, block, offset_bytes, size_bytes))
    return Moves(*map(np.concatenate, zip(*found, strict=True)))


def matches(keys: Ints, wanted: Ints) -> tuple[Ints, Ints]:
    """Every (i, j) at which `wanted[i]` is `keys[j]`. The keys are sorted."""
    firsts = np.searchsorted(keys, wanted)
    return ranges(firsts, np.searchsorted(keys, wanted, side="right") - firsts)


def ranges(firsts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Every (i, j) with j among the `counts[i]` numbers from `firsts[i]` on."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (firsts - np.cumsum(counts) + counts)[which]
