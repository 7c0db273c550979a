"""`ahc` and `ahc_broke`: HCCL's algorithms for super-pods that hold different numbers of servers."""

from dataclasses import replace

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import hierarchical, uneven
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.templates import level_templates
from sim.groups.shape import Shape


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    return hierarchical.why_not(algorithm, request, shape)


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    if shape.uneven:
        return uneven.build(algorithm, request, shape, device, cost)
    # Equal groups need no teams, so both variants are a hierarchy with AHC's templates.
    names = [template.name for template in level_templates(algorithm.levels, shape)]
    spanned = [index for index, size in enumerate(shape.sizes) if size > 1 and index >= algorithm.merge]
    for index in spanned[-2:]:
        names[index] = uneven.team_template(shape.sizes[index]) if index == spanned[-1] else "nhr"
    in_turn = algorithm.model_copy(update={"levels": tuple(names)})
    return replace(hierarchical.build(in_turn, request, shape, device, cost), algorithm=algorithm.name)
