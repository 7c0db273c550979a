"""The copies between the user's memory and the buffer in one loop of OmniPipe."""

from enum import Enum, auto

from sim.cluster.engines import ENGINES
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.executors.levels import hccl_levels
from sim.collectives.algorithms.omnipipe.levels import Levels
from sim.collectives.schedule import Fork, Local, Node
from sim.collectives.templates.direct import Mesh
from sim.groups.shape import Shape
from sim.slicing.plan import Overlap, Plan, PlanStep, level_loads


class Copies(Enum):
    EVERY_BLOCK = auto()
    """All the blocks are copied in or out, one by one, and nothing overlaps them."""
    STEP_BY_STEP = auto()
    """An all-gather on UBX copies out each step during the next."""
    OWN_BLOCK = auto()
    """With symmetric memory, and on the CCU, transfers go between the users' own buffers."""


def copies_of(algorithm: Algorithm, op: str, shape: Shape) -> Copies:
    if algorithm.symmetric_memory or not ENGINES[algorithm.engine].stages:
        return Copies.OWN_BLOCK
    is_ubx_gather = (
        op == "all_gather" and shape.machine.startswith("ubx") and hccl_levels(shape).machine == "ubx"
    )
    return Copies.STEP_BY_STEP if is_ubx_gather else Copies.EVERY_BLOCK


def steps_in_turn(plan: Plan) -> list[PlanStep] | None:
    """The plan's steps, unless an outer one runs beside several inner ones."""
    if any(isinstance(stage, Overlap) and stage.outer for stage in plan):
        return None
    return [
        step for stage in plan for step in (stage.inner if isinstance(stage, Overlap) else [stage]) if step
    ]


def copied_step_by_step(steps: list[PlanStep], nodes: list[Node], levels: Levels) -> list[Node]:
    """The last step reads into the output. Of NHR's lists, only those of its last round do."""

    def copy_out(step: PlanStep, lists: list[int]) -> Local:
        loads = [(lists[level], *load) for level, load in level_loads(step, levels.sizes).items()]
        return Local(
            sum(n * size for n, size, _ in loads), sum(n * tasks for n, _, tasks in loads), False, "copy out"
        )

    forks: list[Node] = [
        Fork([node, copy_out(before, list(levels.sizes))])
        for node, before in zip(nodes[1:], steps, strict=False)
    ]
    left = [
        1 if isinstance(t, Mesh) else n - n // 2 for t, n in zip(levels.templates, levels.sizes, strict=True)
    ]
    return [nodes[0], *forks, copy_out(steps[-1], left)]
