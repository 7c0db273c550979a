"""One level's step of OmniPipe's scatter or gather, in which the lines carry different pieces or none."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

import numpy as np

from sim.base.types import Ints
from sim.collectives.algorithms.omnipipe.levels import Levels
from sim.collectives.patterns import Pairs
from sim.collectives.payload import Payload
from sim.collectives.schedule import Exchange, Moves, Node, Replay, Serial, fold
from sim.collectives.templates.template import rooted_rounds


def rooted_steps(
    op: str, root: int, sizes: tuple[int, ...], levels: Levels, level: int, payloads: dict[int, Payload]
) -> Node:
    """The template's steps as lists of transfers in the whole group, given a payload by class of line."""
    axis, n, template = levels.axes[level], levels.sizes[level], levels.templates[level]
    stride, classes = prod(sizes[:axis]), _line_classes(levels.sizes, root, level)
    rounds = rooted_rounds(template, op, n, root // stride % n, 1)
    label = f"{levels.names[level]} {op} ({template.name})"
    is_first = np.arange(len(classes)) // stride % n == 0
    firsts = [np.flatnonzero(is_first & (classes == lines))[:, None] for lines in payloads]
    steps = [
        fold(template.steps(rounds, range(axis, axis + 1), payload, label), lambda one: [one], _in_turn)
        for payload in payloads.values()
    ]

    def listed(by_class: Sequence[Exchange]) -> Exchange:
        ends = by_class[0].pattern.transfers(n, n)
        sources, targets = ((np.concatenate(firsts) + stride * end).ravel() for end in ends)
        size_bytes = np.concatenate(
            [
                np.full((len(lines), len(ends[0])), one.size_bytes, dtype=np.float64).ravel()
                for lines, one in zip(firsts, by_class, strict=True)
            ]
        )
        return replace(
            max(by_class, key=lambda one: one.writes),
            axes=range(len(sizes)),
            pattern=Pairs(sources, targets),
            size_bytes=size_bytes,
            moves=partial(_moves, dict(zip(payloads, by_class, strict=True)), classes),
        )

    return Serial([listed(by_class) for by_class in zip(*steps, strict=True)])


def _in_turn(parts: list[list[Exchange]]) -> list[Exchange]:
    return [step for part in parts for step in part]


@lru_cache(maxsize=16)
def _line_classes(sizes: tuple[int, ...], root: int, level: int) -> Ints:
    """For each rank, the other levels on which its coordinate differs from the root's, as a bit mask."""
    places = np.unravel_index(np.arange(prod(sizes)), sizes, order="F")
    classes: Ints = np.sum([(place != place[root]) << bit for bit, place in enumerate(places)], axis=0)
    return classes & ~(1 << level)


def _moves(exchanges: dict[int, Exchange], classes: Ints, replay: Replay) -> Moves:
    found = []
    for lines, exchange in exchanges.items():
        moves = exchange.moves(replay)
        found.append([column[classes[moves.source] == lines] for column in moves])
    return Moves(*map(np.concatenate, zip(*found, strict=True)))
