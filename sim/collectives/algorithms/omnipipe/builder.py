"""Turn the plans of any slicing policy into a schedule: its loops, copies, forks and streams."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product

import numpy as np

from sim.cluster.device import Device
from sim.cluster.engines import ENGINES, engine_protocol
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.loops import buffer_too_small, is_staged
from sim.collectives.algorithms.omnipipe.copies import Copies, copied_step_by_step, copies_of, steps_in_turn
from sim.collectives.algorithms.omnipipe.levels import ROOTED_HALVES, Levels
from sim.collectives.algorithms.omnipipe.rooted import rooted_steps
from sim.collectives.payload import Part, Payload, PayloadRoutes
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Cost, Fork, Local, Loop, Node, Request, Schedule, Serial
from sim.collectives.templates.rounds import Mode, Rounds, check_steps
from sim.collectives.templates.template import Template, rounds_of
from sim.groups.shape import Shape
from sim.slicing import nested, tuned
from sim.slicing.check import checked
from sim.slicing.loops import (
    GATHER_ALIGNMENT_BYTES,
    MAX_TRANSFER_BYTES,
    gather_loop_bytes,
    loop_runs,
    scatter_loop_bytes,
)
from sim.slicing.plan import Job, Overlap, Piece, Plan, PlanStep, Policy, clip, level_loads
from sim.slicing.rooted import RootRoutes, backwards, hccl_scatter

_INNER_RUN = -1


@dataclass(slots=True, eq=False)
class SlicedSchedule(Schedule):
    """A schedule with the levels and plans that it was built from."""

    levels: Levels
    plans: Sequence[Mapping[str, Plan]]
    """For each loop, the plan of each half."""


class ScheduleBuilder:
    """The schedules of one request, for any policies. Plans are kept, since a search asks for them again.

    With `slicing: tuned` a level holds streams only while it works. In HCCL each half's levels own theirs.
    """

    def __init__(
        self, request: Request, shape: Shape, device: Device, levels: Levels, algorithm: Algorithm, cost: Cost
    ) -> None:
        self._cost = cost
        self._request, self._shape, self._device = request, shape, device
        self._levels, self._borrows_streams = levels, algorithm.slicing == "tuned"
        self._batched, self._engine = algorithm.batched, algorithm.engine
        self._protocol = None if self._engine == "aicpu" else engine_protocol(self._engine, device)
        self._copies = copies_of(algorithm, request.op, shape)
        self._is_unbuffered = request.op == "all_gather" and self._copies is Copies.OWN_BLOCK
        self._ranks = shape.ranks
        self._plans: dict[tuple[Policy, str, int], Plan] = {}
        self._block_bytes = largest_block_bytes(request, self._ranks)

    @property
    def most_loop_bytes(self) -> int:
        """The bytes of a block that a loop could take if it needed no scratch."""
        buffer_bytes = self._device.buffer_bytes
        return (
            self._block_bytes if buffer_bytes is None else min(self._block_bytes, buffer_bytes // self._ranks)
        )

    def schedule(self, policies: Mapping[str, Policy]) -> SlicedSchedule:
        """The schedule that performs each half in `policies`, in order, by its policy."""
        scatter = policies.get("reduce_scatter")
        loops, plans = [], []
        for size_bytes, count in loop_runs(self._block_bytes, self._loop_bytes(scatter)):
            plans.append({op: self._plan(policy, op, size_bytes) for op, policy in policies.items()})
            need_bytes = 0 if self._is_unbuffered else self._need_bytes(scatter, size_bytes)
            loops.append(
                Loop(self._body(plans[-1], size_bytes), count, size_bytes, need_bytes, bool(need_bytes))
            )
        levels = list(zip(self._levels.templates, self._levels.sizes, strict=True))
        own = [template.streams(n) for template, n in levels]
        streams = self._most_at_once(plans, own) if self._borrows_streams else len(policies) * sum(own)
        notifies = 2 * (streams + sum(template.peers(n) for template, n in levels))
        return SlicedSchedule(
            self._request,
            self._shape,
            "omnipipe",
            loops,
            1 + streams,
            notifies,
            self._levels,
            plans,
            protocol=self._protocol,
        )

    def _plan(self, policy: Policy, op: str, block_bytes: int) -> Plan:
        key = policy, op, block_bytes
        if key not in self._plans:
            job = self._levels.jobs[op]._replace(block_bytes=block_bytes, device=self._device)
            job = job._replace(time_us=partial(self._time_us, job))
            self._plans[key] = _scatter_plan(policy, job) if op == "scatter" else policy(job)
        return self._plans[key]

    def _time_us(self, job: Job, plan: Plan) -> float:
        """The time of one plan's steps by themselves."""
        loop = Loop(Serial(self._nodes(checked(plan, job), job.op)), 1, job.block_bytes, 0)
        return self._cost(
            Schedule(self._request, self._shape, "omnipipe", [loop], 1, 0, protocol=self._protocol)
        )

    def _nodes(self, plan: Plan, op: str) -> list[Node]:
        if op in ROOTED_HALVES:
            return _rooted_nodes(plan, op, self._levels, self._request.root, self._shape.sizes)
        return _nodes_of(plan, op, self._levels, self._batched)

    def _need_bytes(self, scatter: Policy | None, block_bytes: int) -> int:
        """The buffer, in bytes, that a loop needs: its staging area, and a reduce-scatter's scratch."""
        plans = {"reduce_scatter": self._plan(scatter, "reduce_scatter", block_bytes)} if scatter else {}
        return self._ranks * block_bytes + sum(self._levels.scratch_bytes(plans))

    def _loop_bytes(self, scatter: Policy | None) -> int:
        buffer_bytes = self._device.buffer_bytes
        if buffer_bytes is None:
            return self._block_bytes
        if self._is_unbuffered:
            return (
                self._block_bytes
                if ENGINES[self._engine].stages
                else min(self._block_bytes, MAX_TRANSFER_BYTES)
            )
        unit_bytes = (
            self._levels.jobs["reduce_scatter"].alignment_bytes if scatter else GATHER_ALIGNMENT_BYTES
        )
        if scatter:
            need_bytes = partial(self._need_bytes, scatter)
            loop_bytes = scatter_loop_bytes(need_bytes, self._block_bytes, buffer_bytes, unit_bytes)
        else:
            loop_bytes = gather_loop_bytes(self._ranks, self._block_bytes, buffer_bytes)
        if not loop_bytes:
            least_bytes = self._need_bytes(scatter, min(unit_bytes, self._block_bytes))
            raise buffer_too_small(f"{self._request.op} by omnipipe", least_bytes, buffer_bytes)
        return loop_bytes

    def _body(self, plans: Mapping[str, Plan], block_bytes: int) -> Node:
        levels, stages = self._levels, is_staged(self._device)
        own = Local(block_bytes, 1, False, "copy own block")
        if stages and self._copies is Copies.STEP_BY_STEP and (steps := steps_in_turn(plans["all_gather"])):
            nodes = self._nodes(tuple(steps), "all_gather")
            return Serial([own, *copied_step_by_step(steps, nodes, levels)])
        halves = {op: self._nodes(plan, op) for op, plan in plans.items()}
        if stages and self._copies is Copies.OWN_BLOCK:
            inwards = halves.pop("all_gather", None) or halves.pop("gather", [])
            return Serial([*(node for nodes in halves.values() for node in nodes), own, *inwards])
        return self._staged([node for nodes in halves.values() for node in nodes], block_bytes)

    def _staged(self, steps: list[Node], block_bytes: int) -> Node:
        """The steps between a copy in and a copy out, which go block by block and overlap nothing."""
        if not is_staged(self._device):
            return Serial(steps)
        op, levels = self._request.op, self._levels
        inner_levels = len(levels.sizes) - (levels.outer is not None)

        def copy(blocks: int, label: str) -> Node:
            copies = Local(blocks * block_bytes, blocks, False, label)
            if op == "all_gather" or not inner_levels:
                return copies
            branches: list[Node] = [copies, Serial(())]  # HCCL forks both inner levels around them.
            return Fork(branches[:inner_levels])

        blocks_in = 1 if op == "all_gather" else self._ranks
        blocks_out = 1 if op in ("reduce_scatter", "scatter") else self._ranks
        return Serial([copy(blocks_in, "copy in"), *steps, copy(blocks_out, "copy out")])

    def _most_at_once(self, loops: Iterable[Mapping[str, Plan]], streams: list[int]) -> int:
        most = 0
        for stage in (stage for plans in loops for plan in plans.values() for stage in plan):
            outer, inner = stage if isinstance(stage, Overlap) else (stage, ())
            for step in inner or [()]:
                running = {piece.level for piece in (*outer, *step)}
                apart = running & {self._levels.alone}
                most = max(
                    most, *(sum(streams[level] for level in part) for part in (apart, running - apart))
                )
        return most


def _nodes_of(plan: Plan, op: str, levels: Levels, batched: bool) -> list[Node]:
    """A node for each stage. One-peer steps add in the link, and a mesh reduces from scratch afterwards."""
    spans = levels.spans
    lines = [
        (template, _rounds(template, op, n), range(axes[0], axes[-1] + 1), f"{name} {op} ({template.name})")
        for axes, name, n, template in zip(spans, levels.names, levels.sizes, levels.templates, strict=True)
    ]
    exchanges = 0

    def by_level(step: PlanStep) -> dict[int, Node]:
        nonlocal exchanges
        branches = {}
        for level, (set_bytes, pieces) in level_loads(step, levels.sizes).items():
            template, rounds, axes, label = lines[level]
            exchanges += len(rounds)
            payload = Payload(
                set_bytes, pieces, partial(_parts, step, level, spans), batched, False, pieces * batched
            )
            branches[level] = template.steps(rounds, axes, payload, label, in_link=True)
        check_steps(exchanges, op)
        return branches

    return _stages(plan, by_level, levels)


def _scatter_plan(policy: Policy, job: Job) -> Plan:
    """A policy's all-gather run backwards. HCCL's, whoever returns it, has a scatter of its own."""
    plan = policy(job)
    if (
        len(job.sizes) == 2
        and policy is not nested.equal
        and (policy is tuned.pruned_hccl or checked(plan, job) == checked(nested.hccl(job), job))
    ):
        return hccl_scatter(job)
    return backwards(plan)


def _rooted_nodes(plan: Plan, op: str, levels: Levels, root: int, sizes: tuple[int, ...]) -> list[Node]:
    """A node for each stage of a scatter or a gather. A level that has nothing to send is left out."""
    routes = RootRoutes(plan, len(levels.sizes))

    def by_level(step: PlanStep) -> dict[int, Node]:
        branches = {}
        for level in {piece.level for piece in step}:
            by_lines: dict[int, list[Piece]] = {}
            for lines, piece in routes.of(step, level):
                by_lines.setdefault(lines, []).append(piece)
            payloads = {
                lines: Payload(
                    *level_loads(own, levels.sizes)[level], partial(_parts, own, level, levels.spans)
                )
                for lines, own in by_lines.items()
            }
            if payloads:
                branches[level] = rooted_steps(op, root, sizes, levels, level, payloads)
        return branches

    return _stages(plan, by_level, levels)


def _stages(plan: Plan, by_level: Callable[[PlanStep], dict[int, Node]], levels: Levels) -> list[Node]:
    def stage_node(stage: PlanStep | Overlap) -> Node:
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
    return nodes[0] if len(nodes) == 1 else Fork(nodes) if nodes else Serial(())


def _parts(step: PlanStep, level: int, axes: tuple[tuple[int, ...], ...], true_bytes: int) -> list[Part]:
    """A level's pieces, clipped to a block's true size, with their classes in the shape's own axes."""
    return [
        Part(mask, offset_bytes, size_bytes)
        for on, differs, offset_bytes, size_bytes in (clip(piece, true_bytes) for piece in step)
        if on == level
        for mask in _axis_masks(differs & ~(1 << level), axes)
    ]


@lru_cache(maxsize=1024)
def _axis_masks(differs: int, axes: tuple[tuple[int, ...], ...]) -> list[int]:
    """Two ranks differ on a level if they differ on any of its axes."""
    masks = [0]
    for level, own in enumerate(axes):
        if differs >> level & 1:
            subsets = [sum(bits) for bits in product(*[(0, 1 << axis) for axis in own])][1:]
            masks = [mask | subset for mask in masks for subset in subsets]
    return masks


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
        one._replace(mode=Mode.COPY, routes=partial(_new_block_sets, rounds[: index + 1], n))
        for index, one in enumerate(rounds)
    ]


def _new_block_sets(rounds: Rounds, n: int, step: int) -> PayloadRoutes:
    """The last round's routes, without the block sets that their targets already hold."""
    held = np.eye(n, dtype=bool)
    for one in rounds:
        for repeat in range(step + 1 if one is rounds[-1] else one.repeats):
            source, target, block_sets, _ = one.routes(repeat)
            is_new = ~held[target, block_sets]
            held[target, block_sets] = True
    return PayloadRoutes(source[is_new], target[is_new], block_sets[is_new])
