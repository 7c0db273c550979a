"""`hierarchical`, `ahc` and `ahc_broke` on a group that is no grid of the levels.

The even inner levels work as in a grid. Each unit further out, a group, then shares the data among however
many members it has. The owners of the same bytes, one from each group, form a team.
"""

from functools import partial

from sim.base.operations import ROOTED_OPS, SHARDED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.loops import looped
from sim.collectives.algorithms.uneven.division import divide
from sim.collectives.algorithms.uneven.listed_lines import MAX_LISTED_TRANSFERS, listed_steps
from sim.collectives.algorithms.uneven.nesting import Nesting, nesting_of
from sim.collectives.algorithms.uneven.stages import Stages
from sim.collectives.schedule import Cost, Node, Request, Schedule, Serial
from sim.collectives.templates import TEMPLATES, level_templates
from sim.collectives.templates.template import OUTWARDS_AND_INWARDS, Template
from sim.groups.shape import Shape
from sim.slicing.ahc import split_groups

OPS = (*SHARDED_OPS, *ROOTED_OPS, "scatter")
_TEMPLATES = ("mesh", "ring", "double_ring", "rhd", "nhr", "nb", "tree", "pairwise")
_MOST_GROUPS_ON_A_RING = 3

Stage = tuple[str, Template, int]
"""A stage's name and template, and the length of its longest line."""


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if request.op not in OPS:
        return "the group is not a grid of the cluster's levels; use flat"
    if (algorithm.chunks or 1) > 1:
        return "the group is not a grid of the cluster's levels, so they cannot overlap; remove `chunks`"
    if 2 * shape.ranks * shape.ranks.bit_length() > MAX_LISTED_TRANSFERS:  # Even with the fewest steps.
        return "the group is not a grid of the cluster's levels, and too large to list its lines; use flat"
    templates = level_templates(algorithm.levels, Shape(shape.levels))
    for index in nesting_of(shape).spanned:
        if templates[index].name not in _TEMPLATES:
            return (
                f"{templates[index].name} needs a grid of the cluster's levels; use another template, or flat"
            )
    return None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    """Where several levels could join the groups, AHC takes the outermost, and `hierarchical` the fastest."""
    nesting = nesting_of(shape, algorithm.merge, request.root)
    cuts = list(nesting.groups) if algorithm.name == "hierarchical" else [max(nesting.groups)]
    schedules = [_schedule(algorithm, request, shape, device, nesting, cut) for cut in cuts]
    return min(schedules, key=cost) if len(schedules) > 1 else schedules[0]


def _schedule(
    algorithm: Algorithm, request: Request, shape: Shape, device: Device, nesting: Nesting, cut: int
) -> Schedule:
    sizes, templates = nesting.groups[cut], level_templates(algorithm.levels, Shape(shape.levels))
    inside = max((level for level in nesting.spanned if level < cut), default=cut)
    outermost = max(nesting.spanned, default=0)
    in_group, in_team = templates[inside], templates[outermost]
    if algorithm.name != "hierarchical":
        sizes = split_groups(sizes)
        in_group, in_team = (TEMPLATES[name] for name in ("nhr", team_template(len(sizes))))
    lines = [(level, templates[level], n) for level, n in nesting.inner]
    lines += [(inside, in_group, max(sizes)), (outermost, in_team, len(sizes))]
    stages = [(shape.levels[level].name, template, n) for level, template, n in lines]
    streams = sum(template.streams(n) for _, template, n in stages if n > 1)
    notifies = sum(template.notifies(n) for _, template, n in stages if n > 1)
    body = partial(_body, algorithm, request, nesting, sizes, stages)
    return looped(algorithm.name, request, shape, device, body, streams, notifies, not algorithm.fused)


def team_template(groups: int) -> str:
    """The template that AHC runs across so many groups."""
    return "ring" if groups <= _MOST_GROUPS_ON_A_RING else "nhr"


def _body(
    algorithm: Algorithm,
    request: Request,
    nesting: Nesting,
    sizes: tuple[int, ...],
    stages: list[Stage],
    start_bytes: int,
    block_bytes: int,
) -> Node:
    division = divide(algorithm.name, request.op, sizes, block_bytes, request.element_bytes)
    lines, turns = Stages(nesting, sizes, division, block_bytes), int(division.turns.max()) + 1

    def steps(op: str, index: int) -> list[Node]:
        name, template, _ = stages[index]
        run = partial(
            listed_steps, template, op, label=f"{name} {op} ({template.name})", in_link=algorithm.fused
        )
        only_root = op in ("scatter", "gather")
        if index < len(nesting.inner):
            return run(lines.inner(index, only_root))
        if index == len(nesting.inner):
            return run(lines.groups(only_root))
        # A team starts its turn as soon as its own members are free.
        return [node for turn in range(turns) for node in run(lines.teams(turn), together=turns == 1)]

    outwards, inwards = OUTWARDS_AND_INWARDS[request.op]
    nodes = steps(request.op, len(stages) - 1)
    for index in reversed(range(len(stages) - 1)):
        nodes = [
            *(steps(outwards, index) if outwards else ()),
            *nodes,
            *(steps(inwards, index) if inwards else ()),
        ]
    return Serial(nodes)
