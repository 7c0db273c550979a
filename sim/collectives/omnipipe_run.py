"""How an OmniPipe plan runs: its loops, copies, forks and streams, whichever policy made it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from sim.base.errors import OverBudgetError
from sim.base.units import format_size
from sim.cluster.device import Device
from sim.collectives.load import Load, Part
from sim.collectives.omnipipe_levels import Levels
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Fork, Local, Loop, Node, Request, Schedule, Serial
from sim.collectives.templates.rounds import check_steps
from sim.collectives.templates.template import rounds_of
from sim.groups.shape import Shape
from sim.slicing.loops import (
    GATHER_ALIGNMENT_BYTES,
    gather_loop_bytes,
    loop_runs,
    scatter_loop_bytes,
    scratch_bytes,
)
from sim.slicing.plan import Overlap, Piece, Plan, Policy, Step, class_sizes, clip, steps_of


class Manner(NamedTuple):
    """Where runs differ in more than their plans."""

    replans: bool = False
    """Whether an all-gather's short blocks are split on their own size, instead of clipped."""
    lean: bool = False
    """Whether levels borrow streams only while they run, instead of owning them as in HCCL."""


class Run:
    """The schedules of one request, for any policies. Plans are kept, since a search asks for them again."""

    def __init__(
        self, request: Request, shape: Shape, device: Device, levels: Levels, manner: Manner
    ) -> None:
        self._request, self._shape, self._device = request, shape, device
        self._levels, self._manner = levels, manner
        self._ranks = shape.ranks
        self._plans: dict[tuple[Policy, str, int], Plan] = {}
        self._block_bytes = largest_block_bytes(request, self._ranks)

    @property
    def most_loop_bytes(self) -> int:
        """How much of a block a loop could take if it needed no scratch."""
        buffer_bytes = self._device.buffer_bytes
        return (
            self._block_bytes if buffer_bytes is None else min(self._block_bytes, buffer_bytes // self._ranks)
        )

    def schedule(self, policies: Mapping[str, Policy]) -> Schedule:
        """`policies` has one for each half to perform, in order."""
        scatter = policies.get("reduce_scatter")
        loops, plans = [], []
        for size_bytes, count in loop_runs(self._block_bytes, self._loop_bytes(scatter)):
            plans += [self._plan(policy, op, size_bytes) for op, policy in policies.items()]
            body = self._staged(self._halves(policies, size_bytes), size_bytes)
            loops.append(Loop(body, count, size_bytes, self._need_bytes(scatter, size_bytes)))
        levels = list(zip(self._levels.templates, self._levels.sizes, strict=True))
        own = [template.streams(n) for template, n in levels]
        streams = self._most_at_once(plans, own) if self._manner.lean else len(policies) * sum(own)
        notifies = 2 * (streams + sum(template.peers(n) for template, n in levels))
        return Schedule(self._request, self._shape, "omnipipe", loops, 1 + streams, notifies)

    def _plan(self, policy: Policy, op: str, block_bytes: int) -> Plan:
        key = policy, op, block_bytes
        if key not in self._plans:
            self._plans[key] = policy(self._levels.jobs[op]._replace(block_bytes=block_bytes))
        return self._plans[key]

    def _need_bytes(self, scatter: Policy | None, block_bytes: int) -> int:
        """The staging area, and a reduce-scatter's scratch."""
        if scatter is None:
            return self._ranks * block_bytes
        plan = self._plan(scatter, "reduce_scatter", block_bytes)
        needed = [template.needs_scratch for template in self._levels.templates]
        return self._ranks * block_bytes + sum(scratch_bytes(plan, self._levels.sizes, needed))

    def _loop_bytes(self, scatter: Policy | None) -> int:
        buffer_bytes = self._device.buffer_bytes
        if buffer_bytes is None:
            return self._block_bytes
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
            raise OverBudgetError(
                f"{self._request.op} by omnipipe needs a buffer of at least {format_size(least_bytes)}, "
                f"and the device's is {format_size(buffer_bytes)}"
            )
        return loop_bytes

    def _staged(self, steps: list[Node], block_bytes: int) -> Node:
        """Copy in, the steps, copy out. The copies go block by block and overlap nothing."""
        if self._device.buffer_bytes is None and self._device.copy_bytes_per_s is None:
            return Serial(steps)
        op, levels = self._request.op, self._levels
        inner_levels = len(levels.sizes) - (levels.outer is not None)

        def copy(blocks: int, label: str) -> Node:
            copies = Local(blocks * block_bytes, blocks, False, label)
            if op == "all_gather" or self._manner.lean or not inner_levels:
                return copies
            branches: list[Node] = [copies, Serial(())]  # HCCL forks both inner levels around them.
            return Fork(branches[:inner_levels])

        blocks_in, blocks_out = (1 if op == own else self._ranks for own in ("all_gather", "reduce_scatter"))
        return Serial([copy(blocks_in, "copy in"), *steps, copy(blocks_out, "copy out")])

    def _halves(self, policies: Mapping[str, Policy], block_bytes: int) -> list[Node]:
        nodes: list[Node] = []
        plans = {op: self._plan(policy, op, block_bytes) for op, policy in policies.items()}
        turn = _turning_step(*plans.values()) if self._manner.lean and len(plans) == 2 else None
        for op, plan in plans.items():
            replan = (
                partial(self._plan, policies[op], op) if self._manner.replans and op == "all_gather" else None
            )
            if turn and op == "all_gather":
                nodes[-1:] = _Steps(self._levels, "all_reduce", block_bytes, None).of([turn])
                plan = plan[1:]
            nodes += _Steps(self._levels, op, block_bytes, replan).of(plan)
        return nodes

    def _most_at_once(self, plans: Iterable[Plan], streams: list[int]) -> int:
        most = 0
        for stage in (stage for plan in plans for stage in plan):
            outer, inner = stage if isinstance(stage, Overlap) else (stage, ())
            for step in inner or [()]:
                running = {piece.level for piece in (*outer, *step)}
                apart = running & {self._levels.alone}
                most = max(
                    most, *(sum(streams[level] for level in part) for part in (apart, running - apart))
                )
        return most


def _turning_step(scatter: Plan, gather: Plan) -> Step | None:
    """The step at which an all-reduce turns round, if one level does it alone, as its own all-reduce."""
    last, first = scatter[-1], gather[0]
    if isinstance(last, Overlap) or last != first or len({piece.level for piece in last}) > 1:
        return None
    return last


class _Steps:
    """Turns the stages of one plan into nodes."""

    def __init__(
        self, levels: Levels, op: str, block_bytes: int, replan: Callable[[int], Plan] | None
    ) -> None:
        self._levels, self._op, self._block_bytes, self._replan = levels, op, block_bytes, replan
        self._counts = class_sizes(levels.sizes)
        self._rounds = [rounds_of(t, op, n) for t, n in zip(levels.templates, levels.sizes, strict=True)]
        self._axes = [range(axis, axis + 1) for axis in levels.axes]
        self._labels = [
            f"{name} {op} ({t.name})" for name, t in zip(levels.names, levels.templates, strict=True)
        ]
        self._steps_begun = self._exchanges = 0

    def of(self, plan: Plan) -> list[Node]:
        return [self._stage(stage) for stage in plan]

    def _stage(self, stage: Step | Overlap) -> Node:
        if not isinstance(stage, Overlap):
            return self._together(self._step(stage))
        outer = self._step(stage.outer)
        inner = [self._step(step) for step in stage.inner]
        run: Node = Serial([self._together(step) for step in inner if step])
        if not outer:
            return run
        if any(self._levels.alone in step for step in inner):
            return Serial([self._together(outer), run])
        return self._together(outer | {-1: run} if any(inner) else outer)

    def _together(self, branches: dict[int, Node]) -> Node:
        alone = self._levels.alone
        if alone in branches and len(branches) > 1:
            others = {level: node for level, node in branches.items() if level != alone}
            return Serial([branches[alone], self._together(others)])
        nodes = [branches[level] for level in sorted(branches)]
        return nodes[0] if len(nodes) == 1 else Fork(nodes)

    def _step(self, step: Step) -> dict[int, Node]:
        """What each level does in a step."""
        number = self._steps_begun
        self._steps_begun += 1
        totals: dict[int, tuple[int, int]] = {}
        for level, differs, _, size_bytes in step:
            blocks = self._counts[differs ^ 1 << level] if size_bytes else 0
            list_bytes, pieces = totals.get(level, (0, 0))
            totals[level] = list_bytes + blocks * size_bytes, pieces + blocks
        branches = {}
        for level, (list_bytes, pieces) in totals.items():
            self._exchanges += len(self._rounds[level])
            load = Load(list_bytes, pieces, partial(self._parts, step, number, level))
            template = self._levels.templates[level]
            branches[level] = template.steps(
                self._rounds[level], self._axes[level], load, self._labels[level], True
            )
        check_steps(self._exchanges, self._op)
        return branches

    def _parts(self, step: Step, number: int, level: int, true_bytes: int) -> Sequence[Part]:
        pieces: Iterable[Piece] = step
        if true_bytes != self._block_bytes:
            if self._replan:
                pieces = list(steps_of(self._replan(true_bytes)))[number]
            else:
                pieces = [clip(piece, true_bytes) for piece in step]
        others = [(bit, axis) for bit, axis in enumerate(self._levels.axes) if bit != level]
        return [
            Part(sum(1 << axis for bit, axis in others if differs >> bit & 1), offset_bytes, size_bytes)
            for on, differs, offset_bytes, size_bytes in pieces
            if on == level
        ]
