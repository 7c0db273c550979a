"""Algorithms for one level. A new one is a subclass of `Template`, and an entry in `TEMPLATES`."""

from sim.base.errors import InputError, unknown
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.schedule import Request
from sim.collectives.templates.ascend950 import ASCEND_950
from sim.collectives.templates.channels import ChunkedChain, MultiRing
from sim.collectives.templates.direct import Mesh, Pairwise
from sim.collectives.templates.double_tree import DoubleTree
from sim.collectives.templates.in_switch import SwitchReduce
from sim.collectives.templates.logarithmic import Nb, Nhr, Tree
from sim.collectives.templates.rhd import Rhd
from sim.collectives.templates.ring import DoubleRing, Ring
from sim.collectives.templates.template import Template
from sim.groups.shape import Axis, Shape

LevelNames = str | tuple[str, ...] | tuple[tuple[str, str], ...] | None
"""Template names: one for all levels, one for each level in order, or (level, name) pairs."""

TEMPLATES: dict[str, Template] = {
    kind.name: kind()
    for kind in (
        *(Mesh, Ring, DoubleRing, Rhd, Nhr, Nb, Tree, Pairwise),
        *(ChunkedChain, MultiRing, DoubleTree, SwitchReduce),
        *ASCEND_950,
    )
}


def default_template(axis: Axis, request: Request | None = None) -> str:
    """The name of a level's default template. An all-to-all goes straight to its peers where it can."""
    topology = TOPOLOGIES[axis.topology]
    if (
        request
        and request.op == "all_to_all"
        and (topology.switched or (request.peer_bytes and topology.relays))
    ):
        return "pairwise"
    return topology.default_algorithm


def level_templates(levels: LevelNames, shape: Shape, request: Request | None = None) -> tuple[Template, ...]:
    """The template of each axis."""
    names = [axis.name for axis in shape.axes]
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
