"""One point: a cluster, a workload and how to run it."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sim.base.errors import InputError, refuse_past_limit, within
from sim.base.spec import Index, Many, Spec, sections_in
from sim.cluster.cluster import Cluster
from sim.cluster.faults import Faults
from sim.collectives.algorithm import Algorithm
from sim.engine.network import network_of
from sim.groups.directory import Directory
from sim.groups.parallel import Parallel
from sim.workloads.collective import OneCollective
from sim.workloads.gradients.workload import Gradients
from sim.workloads.ops import MAX_OPS, Entry, OpList
from sim.workloads.replay.workload import Replay
from sim.workloads.training.workload import Training
from sim.workloads.workload import Setting, Workload


class Scenario(Spec):
    name: str = "scenario"
    cluster: Cluster
    algorithm: Algorithm | None = None
    collective: OneCollective | None = None
    ops: Many[Entry] | None = Field(None, min_length=1)
    gradients: Gradients | None = None
    training: Training | None = None
    replay: Replay | None = None
    parallel: Parallel | None = None
    groups: dict[str, Many[Index]] = Field(default_factory=dict)
    faults: Faults | None = None

    @model_validator(mode="before")
    @classmethod
    def _replay_without_a_cluster(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or data.get("replay") is None or data.get("cluster") is not None:
            return data
        with within("replay"):
            replay = Replay.parse(data["replay"])
        measured = replay.model_copy(update={"times": "measured"})
        return {**data, "cluster": replay.stand_in_cluster(), "replay": measured}

    @field_validator("ops", mode="before")
    @classmethod
    def _count_before_checking(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            refuse_past_limit(len(value), MAX_OPS, "entries", "use `repeat`")
        return value

    @field_validator("parallel", mode="before")
    @classmethod
    def _fill_the_cluster(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, Mapping) and "cluster" in info.data:
            return Parallel.filling(value, info.data["cluster"].ranks)
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        workload_key(self.__dict__)
        if self.parallel and (unused := self.parallel.unused_keys):
            message = "this layout and cp_algo have no use for this key; remove it"
            raise InputError(message, key=f"parallel.{unused[0]}")
        return self

    @property
    def workload(self) -> Workload:
        workload: Workload = OpList(self.ops) if self.ops else getattr(self, workload_key(self.__dict__))
        return workload

    def setting(self) -> Setting:
        groups = Directory(self.cluster, self.parallel, self.groups)
        return Setting(network_of(self.cluster, self.faults), groups, self.algorithm)


WORKLOADS: dict[str, Any] = {
    key: OpList if section is Entry else section
    for key, annotation in Scenario.keys_by_name().items()
    for section in sections_in(annotation)
    if section is Entry or hasattr(section, "lower")
}
"""The `Workload` class of each key that holds one."""

INDEPENDENT: dict[str, type[Spec]] = {
    "algorithm": Algorithm,
    "collective": OneCollective,
    "gradients": Gradients,
    "training": Training,
    "faults": Faults,
}
"""The sections that are checked without the others, and that no other section's check reads."""


def workload_key(keys: Mapping[str, Any]) -> str:
    """Which workload these keys of a scenario hold."""
    given = [key for key in WORKLOADS if keys.get(key) is not None]
    if not given:
        raise InputError(f"a scenario needs a workload; add one of {', '.join(WORKLOADS)}")
    if len(given) > 1:
        raise InputError(f"a scenario has one workload, and this one has {given[0]} too", key=given[1])
    return given[0]
