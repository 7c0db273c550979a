"""One level of a cluster."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from sim.base.errors import InputError
from sim.base.spec import Count, Number, Rate, Share, Size, Spec, Time, one_of
from sim.cluster.efficiency import Efficiency, Scaling
from sim.cluster.topologies import TOPOLOGIES

REMOVED_KEYS = {
    "chained": "{op: [broadcast, reduce], use: {name: flat, levels: multi_ring}}",
    "ring_traffic": "{op: [all_reduce, all_gather, reduce_scatter], use: {name: flat, levels: multi_ring}}",
}
"""Keys of release 0.1.0 that imitated an algorithm, each with the rule that runs that algorithm."""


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
    alignment_bytes: Size | None = Field(None, alias="alignment")
    unaligned_efficiency: Share = Field(1.0, gt=0, le=1)
    capacity: Count | None = None
    """How far resizing may fill the level before it adds units on the next. By default its size."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_removed_keys(cls, data: Any) -> Any:
        for key, rule in REMOVED_KEYS.items():
            if isinstance(data, Mapping) and key in data:
                raise InputError(
                    f"`{key}` was removed, since it describes an algorithm and not a link. "
                    f"Delete it, and add the rule {rule} to the cluster's `algorithm`",
                    key=key,
                )
        return data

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
