"""How an OmniPipe plan runs: its loops, copies, forks and streams, whichever policy made it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sim.base.errors import OverBudgetError
from sim.base.units import format_size
from sim.cluster.device import Device
from sim.collectives.omnipipe_levels import Levels
from sim.collectives.omnipipe_steps import nodes_of
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Fork, Local, Loop, Node, Request, Schedule, Serial
from sim.groups.shape import Shape
from sim.slicing.loops import (
    GATHER_ALIGNMENT_BYTES,
    gather_loop_bytes,
    loop_runs,
    scatter_loop_bytes,
)
from sim.slicing.plan import Overlap, Plan, Policy


@dataclass(slots=True, eq=False)
class SlicedSchedule(Schedule):
    """A schedule that remembers what it was made from."""

    levels: Levels
    plans: Sequence[Mapping[str, Plan]]
    """For each loop, the plan of each half."""


class Run:
    """The schedules of one request, for any policies. Plans are kept, since a search asks for them again.

    In a `lean` run levels borrow streams only while they work, where in HCCL's each half's levels own theirs.
    """

    def __init__(self, request: Request, shape: Shape, device: Device, levels: Levels, lean: bool) -> None:
        self._request, self._shape, self._device = request, shape, device
        self._levels, self._lean = levels, lean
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
            plans.append({op: self._plan(policy, op, size_bytes) for op, policy in policies.items()})
            steps = [node for op, plan in plans[-1].items() for node in nodes_of(plan, op, self._levels)]
            body = self._staged(steps, size_bytes)
            loops.append(Loop(body, count, size_bytes, self._need_bytes(scatter, size_bytes)))
        levels = list(zip(self._levels.templates, self._levels.sizes, strict=True))
        own = [template.streams(n) for template, n in levels]
        streams = self._most_at_once(plans, own) if self._lean else len(policies) * sum(own)
        notifies = 2 * (streams + sum(template.peers(n) for template, n in levels))
        return SlicedSchedule(
            self._request, self._shape, "omnipipe", loops, 1 + streams, notifies, self._levels, plans
        )

    def _plan(self, policy: Policy, op: str, block_bytes: int) -> Plan:
        key = policy, op, block_bytes
        if key not in self._plans:
            self._plans[key] = policy(self._levels.jobs[op]._replace(block_bytes=block_bytes))
        return self._plans[key]

    def _need_bytes(self, scatter: Policy | None, block_bytes: int) -> int:
        """The staging area, and a reduce-scatter's scratch."""
        plans = {"reduce_scatter": self._plan(scatter, "reduce_scatter", block_bytes)} if scatter else {}
        return self._ranks * block_bytes + sum(self._levels.scratch_bytes(plans))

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
            if op == "all_gather" or self._lean or not inner_levels:
                return copies
            branches: list[Node] = [copies, Serial(())]  # HCCL forks both inner levels around them.
            return Fork(branches[:inner_levels])

        blocks_in, blocks_out = (1 if op == own else self._ranks for own in ("all_gather", "reduce_scatter"))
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
