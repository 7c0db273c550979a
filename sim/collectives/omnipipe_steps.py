"""Turns the stages of a plan into forks and joins of the levels' templates."""

from functools import lru_cache, partial

import numpy as np

from sim.collectives.load import Cargo, Load, Part
from sim.collectives.omnipipe_levels import Levels
from sim.collectives.schedule import Fork, Node, Serial
from sim.collectives.templates import Template
from sim.collectives.templates.rounds import Mode, Rounds, check_steps
from sim.collectives.templates.template import rounds_of
from sim.slicing.plan import Overlap, Plan, Step, clip, level_loads

_INNER_RUN = -1


def nodes_of(plan: Plan, op: str, levels: Levels) -> list[Node]:
    """A node for each stage. One-peer steps add in the link, and a mesh reduces from scratch afterwards."""
    lines = [
        (template, _rounds(template, op, n), range(axis, axis + 1), f"{name} {op} ({template.name})")
        for axis, name, n, template in zip(
            levels.axes, levels.names, levels.sizes, levels.templates, strict=True
        )
    ]
    exchanges = 0

    def by_level(step: Step) -> dict[int, Node]:
        nonlocal exchanges
        branches = {}
        for level, (list_bytes, pieces) in level_loads(step, levels.sizes).items():
            template, rounds, axes, label = lines[level]
            exchanges += len(rounds)
            load = Load(list_bytes, pieces, partial(_parts, step, level, levels.axes))
            branches[level] = template.steps(rounds, axes, load, label, in_link=True)
        check_steps(exchanges, op)
        return branches

    def stage_node(stage: Step | Overlap) -> Node:
        if not isinstance(stage, Overlap):
            return _together(by_level(stage), levels.alone)
        outer, inner = by_level(stage.outer), [by_level(step) for step in stage.inner if step]
        run: Node = Serial([_together(step, levels.alone) for step in inner])
        if not outer:
            return run
        if any(levels.alone in step for step in inner):
            return Serial([_together(outer, None), run])
        return _together(outer | {_INNER_RUN: run} if inner else outer, levels.alone)

    return [stage_node(stage) for stage in plan]


def _together(branches: dict[int, Node], alone: int | None) -> Node:
    """The levels' steps side by side, except that the level `alone` goes first."""
    if alone in branches and len(branches) > 1:
        others = {level: node for level, node in branches.items() if level != alone}
        return Serial([branches[alone], _together(others, None)])
    nodes = [branches[level] for level in sorted(branches)]
    return nodes[0] if len(nodes) == 1 else Fork(nodes)


def _parts(step: Step, level: int, axes: tuple[int, ...], true_bytes: int) -> list[Part]:
    """A level's pieces, clipped to a block's true size, with their classes in the shape's own axes."""
    others = [(bit, axis) for bit, axis in enumerate(axes) if bit != level]
    return [
        Part(sum(1 << axis for bit, axis in others if differs >> bit & 1), offset_bytes, size_bytes)
        for on, differs, offset_bytes, size_bytes in (clip(piece, true_bytes) for piece in step)
        if on == level
    ]


@lru_cache(maxsize=256)
def _rounds(template: Template, op: str, n: int) -> Rounds:
    """The template's rounds, such that an all-gather never writes over what another level may be reading.

    A tree, and RHD with odd members, send the whole result back to members that hold some of it. Here they
    take as long, but a member keeps what it has.
    """
    rounds = rounds_of(template, op, n)
    if op != "all_gather" or all(one.mode is Mode.COPY for one in rounds):
        return rounds
    return [
        one._replace(mode=Mode.COPY, cargo=partial(_new_lists, rounds[: index + 1], n))
        for index, one in enumerate(rounds)
    ]


def _new_lists(rounds: Rounds, n: int, step: int) -> Cargo:
    """The last round's cargo, without the lists that their targets already hold."""
    held = np.eye(n, dtype=bool)
    for one in rounds:
        for repeat in range(step + 1 if one is rounds[-1] else one.repeats):
            source, target, lists, _ = one.cargo(repeat)
            is_new = ~held[target, lists]
            held[target, lists] = True
    return Cargo(source[is_new], target[is_new], lists[is_new])
