"""Algorithms for one level. A new one is a file with a `Template`, and an entry in `TEMPLATES`."""

from typing import TYPE_CHECKING

from sim.base.errors import InputError, unknown
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.schedule import Request
from sim.collectives.templates.double_ring import DoubleRing
from sim.collectives.templates.mesh import Mesh
from sim.collectives.templates.nb import Nb
from sim.collectives.templates.nhr import Nhr
from sim.collectives.templates.pairwise import Pairwise
from sim.collectives.templates.rhd import Rhd
from sim.collectives.templates.ring import Ring
from sim.collectives.templates.template import Template
from sim.collectives.templates.tree import Tree
from sim.groups.shape import Axis, Shape

if TYPE_CHECKING:
    from sim.collectives.algorithm import Algorithm

__all__ = ["TEMPLATES", "Template", "default_template", "level_templates"]

TEMPLATES: dict[str, Template] = {
    template.name: template
    for template in (Mesh(), Ring(), DoubleRing(), Rhd(), Nhr(), Nb(), Tree(), Pairwise())
}


def default_template(axis: Axis, request: Request | None = None) -> str:
    """What a level runs unless told otherwise. An all-to-all goes straight to its peers where it can."""
    topology = TOPOLOGIES[axis.topology]
    if (
        request
        and request.op == "all_to_all"
        and (topology.switched or (request.peer_bytes and topology.relays))
    ):
        return "pairwise"
    return topology.default_algorithm


def level_templates(
    algorithm: "Algorithm", shape: Shape, request: Request | None = None
) -> tuple[Template, ...]:
    """The template of each axis."""
    levels, names = algorithm.levels, [axis.name for axis in shape.axes]
    if isinstance(levels, str):
        return (TEMPLATES[levels],) * len(names)
    if levels and isinstance(levels[0], str) and len(levels) != len(names):
        raise InputError(
            f"`levels` lists {len(levels)} for the {len(names)} levels ({', '.join(names)}); "
            "give one for each, one name for all, or some by level name",
            key="algorithm.levels",
        )
    chosen: dict[str, str] = {}
    for index, entry in enumerate(levels or ()):
        chosen.update([entry if isinstance(entry, tuple) else (names[index], str(entry))])
    for name in chosen:
        if name not in names:
            raise InputError(unknown("level", name, names), key="algorithm.levels")
    return tuple([TEMPLATES[chosen.get(axis.name) or default_template(axis, request)] for axis in shape.axes])
