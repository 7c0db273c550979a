"""One level of a cluster."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sim.base.errors import InputError
from sim.base.operations import ROOTED_OPS, SHARDED_OPS
from sim.base.spec import Count, Number, Rate, Share, Size, Spec, Time, one_of
from sim.cluster.efficiency import Efficiency, LinkEfficiency, Scaling, curve_for, efficiency_at
from sim.cluster.topologies import TOPOLOGIES


class Level(Spec):
    """`size` units of the level below, joined by links of their own."""

    name: str
    size: Count
    topology: Annotated[str, one_of("topology", TOPOLOGIES, {"fullmesh": "mesh", "clos": "switch"})]
    bandwidth_bytes_per_s: Rate = Field(0.0, alias="bandwidth")
    """Only a tier may leave it out. `Cluster` then gives it that of the level inside."""
    latency_us: Time = Field(0.0, alias="latency")
    oversubscription: Number = Field(1.0, ge=1, le=1e6)
    shares_port: bool | None = None
    """Whether this switch is a higher tier of the switch just inside it, reached by that one's port."""
    nics: Count | None = None
    """The ports that a unit of the level below has. By default each of its ranks has one."""
    rails: bool = False
    """Whether only ports of equal index are joined."""
    switch_reduce: bool = False
    """Whether the switch can add and copy."""
    efficiency: Efficiency = ()
    scaling: Scaling = ()
    """A factor on the efficiency, by how many of the level's members a group has."""
    ring_traffic: Share = Field(0.0, le=1)
    """How much of a unit's own data comes back into it over this level, as on a ring through every rank."""
    chained: bool = False
    """Whether a broadcast or reduce streams along a chain, so that its scatter and its gather overlap."""
    alignment_bytes: Size | None = Field(None, alias="alignment")
    unaligned_efficiency: Share = Field(1.0, gt=0, le=1)
    capacity: Count | None = None
    """How far resizing may fill the level before it adds units on the next. By default its size."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.oversubscription != 1 and not TOPOLOGIES[self.topology].switched:
            raise InputError(f"a {self.topology} has no uplink to share; remove it", key="oversubscription")
        for key in ("shares_port", "nics", "rails", "switch_reduce"):
            if getattr(self, key) and not TOPOLOGIES[self.topology].switched:
                raise InputError(f"this key is for a switch, not a {self.topology}; remove it", key=key)
        if not (self.bandwidth_bytes_per_s or self.shares_port):
            raise InputError("this key is required; add it, such as `bandwidth: 50 GB/s`", key="bandwidth")
        if bool(self.alignment_bytes) != ("unaligned_efficiency" in self.model_fields_set):
            message = "give an alignment above 0 together with unaligned_efficiency, or neither"
            raise InputError(message, key="alignment")
        return self

    def link_efficiency(self, op: str, members: int, ranks_per_member: int) -> LinkEfficiency | None:
        """What a group with so many ranks in so many members gets of the bandwidth. `None` if all of it."""
        if not (self.efficiency or self.scaling or self.ring_traffic or self.chained or self.alignment_bytes):
            return None
        factor = efficiency_at(curve_for(self.scaling, op), members)
        factor /= ring_load(self.ring_traffic, op, members, ranks_per_member)
        overlap = chain_overlap(op, members) if self.chained else 1.0
        curve = curve_for(self.efficiency, op)
        return LinkEfficiency(curve, factor, overlap, self.alignment_bytes, self.unaligned_efficiency)


def ring_load(ring_traffic: float, op: str, members: int, ranks_per_member: int) -> float:
    """The bytes that enter a member over the fewest that must.

    A ring through N ranks carries (N − 1)/N of the data into each of M members, where (M − 1)/M would do.
    """
    if op not in SHARDED_OPS or members == 1:
        return 1.0
    return 1 + ring_traffic * (1 - 1 / ranks_per_member) / (members - 1)


def chain_overlap(op: str, members: int) -> float:
    """A scatter and an all-gather pass 2·(M − 1)/M of the data in turn, and a chain passes it once."""
    return 2 * (members - 1) / members if op in ROOTED_OPS and members > 1 else 1.0
