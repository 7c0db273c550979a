"""The templates that `best` tries on a line."""

from collections.abc import Iterator, Sequence
from math import prod

from sim.base.operations import REDUCING_OPS, ROOTED_OPS, SHARDED_OPS, VECTOR_OPS
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.templates import TEMPLATES
from sim.groups.shape import Axis

# On longer lines these take long to simulate, so they are tried only where they are the default.
SHORT_LINE, _SHORT_RING = 256, 16
_MANY_RANKS = 4096
_LONGEST_LINE = {
    **dict.fromkeys(("mesh", "tree"), 16_384),
    **dict.fromkeys(("rhd", "nb", "double_tree"), 4096),
    "pairwise": SHORT_LINE,
}


def templates_for(op: str, axes: Sequence[Axis]) -> Iterator[str]:
    """The templates that are worth trying on the line along these axes."""
    n = prod(axis.size for axis in axes)
    if op == "send_recv" or n == 1:
        return
    widest_ring = max(axis.size if TOPOLOGIES[axis.topology].relays else 0 for axis in axes)
    longest = dict(_LONGEST_LINE)
    if op != "all_to_all":  # A ring takes the same steps over shorter ways.
        longest["pairwise"] = 0
    if op in (*ROOTED_OPS, "scatter", "all_to_all"):  # Here the steps of a ring all differ.
        longest["ring"] = longest["double_ring"] = SHORT_LINE if widest_ring else _SHORT_RING
    if widest_ring > _SHORT_RING:
        longest["mesh"] = longest["rhd"] = SHORT_LINE
    if not axes[-1].switch_reduce:
        longest["in_switch"] = 0
    for name in ("chain", "double_tree"):  # Without chunks they are `ring` and `tree`.
        if op not in TEMPLATES[name].chunked_ops:
            longest[name] = 0
    if len(axes) == 1 or op == "all_to_all":  # On one level there is one channel, as in `ring` or `chain`.
        longest["multi_ring"] = 0
    # These are never faster than the template that they vary.
    longest |= dict.fromkeys(("nhr_multi", "nhr_cpu_reduce", "host_nhr", "mesh_chunk_two_shot"), 0)
    longest["host_mesh"] = longest["mesh"] if n > SHORT_LINE else 0  # It needs only one stream.
    longest["mesh_one_shot"] = SHORT_LINE if op in VECTOR_OPS else 0
    longest["mesh_two_shot"] = longest["mesh"] if op == "reduce" else 0
    longest["mesh_chunk"] = SHORT_LINE if op in REDUCING_OPS else 0
    longest["mesh_detour"] = n if [axis.topology for axis in axes] == ["mesh"] and op != "all_to_all" else 0
    yield from (name for name in TEMPLATES if n <= longest.get(name, n))


def level_options(op: str, axis: Axis, ranks: int) -> list[str]:
    """The templates to try on one level of a group of so many ranks."""
    names = list(templates_for(op, [axis]))
    if ranks > _MANY_RANKS and op in SHARDED_OPS and not TOPOLOGIES[axis.topology].relays:
        # These put ranks out of step, which is slow to time. They send more than `nhr`, in no fewer steps.
        uneven = {"tree", "double_tree", "rhd"} if axis.size.bit_count() > 1 else {"tree", "double_tree"}
        return [name for name in names if name not in uneven]
    return names


def widest_template(axis: Axis) -> str:
    """The template with the fewest steps of those that keep all of a level's links busy."""
    if TOPOLOGIES[axis.topology].relays and axis.size > 3:
        return "double_ring"
    return "mesh" if axis.size <= _LONGEST_LINE["mesh"] else "nhr"
