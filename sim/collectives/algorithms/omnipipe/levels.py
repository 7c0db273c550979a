"""The levels that OmniPipe works on, those larger than 1, and the bandwidths that it plans with."""

from collections.abc import Mapping
from functools import lru_cache
from math import lcm, prod
from typing import NamedTuple

from sim.base.errors import InputError, within
from sim.base.spec import pick
from sim.base.units import format_size
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.algorithm import Algorithm
from sim.collectives.templates import level_templates
from sim.collectives.templates.template import Template, rounds_of
from sim.groups.shape import Axis, Shape
from sim.slicing.loops import MAX_TRANSFER_BYTES, scratch_bytes
from sim.slicing.nested import MAX_LEVELS, TABLES
from sim.slicing.plan import Job, Plan
from sim.slicing.split import check_step_cap

HALVES = ("reduce_scatter", "all_gather")
ROOTED_HALVES = ("scatter", "gather")


class Levels(NamedTuple):
    """The levels of a group. Each tuple has an entry for every axis larger than 1."""

    axes: tuple[int, ...]
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    templates: tuple[Template, ...]
    outer: int | None
    """The index of HCCL's level 2, if the group spans it."""
    alone: int | None
    """`outer`, if it must not overlap the others."""
    jobs: dict[str, Job]
    """The job of each half of an operation, with an empty block. A rooted one has an all-gather's."""
    tiers: tuple[tuple[int, ...], ...] = ()
    """The axes of each level, if HCCL takes several of them as one level."""

    @property
    def spans(self) -> tuple[tuple[int, ...], ...]:
        return self.tiers or tuple([(axis,) for axis in self.axes])

    def scratch_bytes(self, plans: Mapping[str, Plan]) -> list[int]:
        """The scratch, in bytes, that each level needs for a loop with these plans."""
        needed = [template.needs_scratch for template in self.templates]
        return scratch_bytes(plans.get("reduce_scatter", ()), self.sizes, needed)


@lru_cache(maxsize=1024)
def levels_of(algorithm: Algorithm, shape: Shape, element_bytes: int) -> Levels:
    _check_settings(algorithm, shape)
    busy = tuple(index for index, size in enumerate(shape.sizes) if size > 1)
    idle = [index for index, size in enumerate(shape.sizes) if size == 1]
    # HCCL's levels 0 to 2. Those of size 1 keep their places while there is room.
    places = sorted([*busy, *idle[: max(MAX_LEVELS - len(busy), 0)]])
    outer = len(busy) - 1 if len(places) >= MAX_LEVELS and places[-1] in busy else None
    by_axis = level_templates(algorithm.levels, shape)
    axes, templates = [shape.axes[index] for index in busy], tuple(by_axis[index] for index in busy)
    sizes = tuple(axis.size for axis in axes)
    latencies_us = tuple(
        axis.latency_us * sum(one.repeats for one in rounds_of(template, "all_gather", axis.size))
        for axis, template in zip(axes, templates, strict=True)
    )
    # No piece may end inside an element.
    alignment_bytes = lcm(algorithm.alignment_bytes, element_bytes)
    alone = None if algorithm.outer_overlap else outer
    higher_tiers = {index for tiers in shape.networks for index in tiers[1:]}
    shares_port = tuple(index in higher_tiers for index in busy)
    adds_in_link = tuple(not template.needs_scratch for template in templates)
    jobs = {}
    for op in (*HALVES, *ROOTED_HALVES):
        by_index = _planning_bandwidths(algorithm.planning_bandwidth, op, shape, by_axis, places)
        bandwidths = tuple(by_index[index] for index in busy)
        planned = "all_gather" if op in ROOTED_HALVES else op
        jobs[op] = Job(
            planned, 0, sizes, bandwidths, latencies_us, algorithm.max_steps, alignment_bytes, element_bytes
        )._replace(shares_port=shares_port, adds_in_link=adds_in_link, alone=alone)
    return Levels(busy, tuple(axis.name for axis in axes), sizes, templates, outer, alone, jobs)


def _check_settings(algorithm: Algorithm, shape: Shape) -> None:
    if algorithm.max_steps is not None:
        check_step_cap(algorithm.max_steps, "algorithm.max_steps")
    if algorithm.alignment_bytes > MAX_TRANSFER_BYTES:
        got, limit = format_size(algorithm.alignment_bytes), format_size(MAX_TRANSFER_BYTES)
        raise InputError(f"{got} is past the limit of {limit}", key="algorithm.alignment")
    if not algorithm.outer_overlap and len(shape.axes) < MAX_LEVELS:
        message = f"this is about a third level, and the cluster has {len(shape.axes)}; remove it"
        raise InputError(message, key="algorithm.outer_overlap")


def _planning_bandwidths(
    source: str | tuple[float, ...], op: str, shape: Shape, templates: tuple[Template, ...], places: list[int]
) -> dict[int, float]:
    """Per-peer bandwidths in GB/s, by axis."""
    key = "algorithm.planning_bandwidth"
    if not isinstance(source, str):
        if len(source) != len(shape.axes):
            names = ", ".join(axis.name for axis in shape.axes)
            raise InputError(f"expected a figure for each level ({names}), got {len(source)}", key=key)
        return dict(enumerate(source))
    with within(key):
        name = pick("bandwidth table", source, ("links", *TABLES), {"default": "hccl"})
    if name == "links":
        rates = _rates_side_by_side(shape)
        return {index: _per_peer(shape.axes[index], rates[index], templates[index]) for index in places}
    if len(places) > MAX_LEVELS:
        raise InputError(f"HCCL's tables have {MAX_LEVELS} levels; give a figure for each level", key=key)
    return dict(zip(places, TABLES[name].per_peer(op, [shape.sizes[index] for index in places]), strict=True))


def _rates_side_by_side(shape: Shape) -> list[float]:
    """The rate of a link on each axis, in B/s, while all the levels work at once.

    The tiers of a network divide its port in proportion to the fewest bytes that they can carry: a block
    enters a unit once, and the tiers inside spread it. The uplinks then carry as little as they can.
    """
    rates = [axis.link_bytes_per_s for axis in shape.axes]
    for tiers in (tiers for tiers in shape.networks if len(tiers) > 1):
        sizes = [shape.sizes[index] for index in tiers]
        loads = [(1 - 1 / size) / prod(sizes[:at]) for at, size in enumerate(sizes)]
        # The links of a tier carry the bytes of the higher tiers too.
        time_s = max(sum(loads[at:]) / rates[index] for at, index in enumerate(tiers))
        for index, load in zip(tiers, loads, strict=True):
            rates[index] = load / time_s
    return rates


def _per_peer(axis: Axis, link_bytes_per_s: float, template: Template) -> float:
    """The bandwidth per peer, in GB/s. The peers share one link for each of the template's streams."""
    link, peers = link_bytes_per_s / 1e9, max(axis.size - 1, 1)
    links = min(template.streams(axis.size), axis.links_in) or 1
    if TOPOLOGIES[axis.topology].relays and template.name == "mesh":
        reach = axis.size // 2
        return link / max(reach * (reach + 1) // 2, 1)  # A link carries d transfers of each distance d.
    return link if links == peers else link * links / peers
