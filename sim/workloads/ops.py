"""The `ops` workload: compute and collectives on streams, as the user lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import Field, model_validator

from sim.base.errors import InputError, quoted, unknown, within
from sim.base.spec import Count, Some, Time
from sim.collectives.algorithm import Algorithm
from sim.collectives.schedule import Repeat
from sim.engine.graph import Compute, Operation, Work
from sim.workloads.collective import Call
from sim.workloads.workload import Lowered, Setting

MAX_OPS = 200_000
MAX_REPEAT = 1_000_000

_COMPUTE_KEYS = {"name", "compute", "group", "stream", "after", "repeat"}


class Entry(Call):
    """One operation: a collective if it has `op`, or else `compute`, on the ranks of its group."""

    name: str | None = None
    compute_us: Time | None = Field(None, alias="compute")
    stream: str = "main"
    after: Some[str] = ()
    repeat: Count = Field(1, le=MAX_REPEAT)
    algorithm: Algorithm | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.compute_us is None and self.op is None:
            raise InputError("an entry needs `op` and `size`, or `compute`")
        if self.compute_us is None:
            self.check_call()
        elif unused := self.written().keys() - _COMPUTE_KEYS:
            raise InputError("compute has no use for this key; remove one of the two", key=min(unused))
        return self

    def operation(self, setting: Setting, index: int) -> Operation:
        work: Work
        if self.compute_us is None:
            work = self.collective(setting, f"ops.{index}", self.algorithm)
            cohort = work.placement.cohort
        else:
            with within(f"ops.{index}"):
                work, cohort = Compute(self.compute_us), setting.groups.placement(self.group).cohort
        name = self.name or f"{work.label} #{index}"
        return Operation(name, cohort, Repeat(work, self.repeat) if self.repeat > 1 else work, self.stream)


@dataclass(frozen=True)
class OpList:
    COLUMNS: ClassVar[dict[str, type]] = {}
    TESTED: ClassVar[tuple[str, ...]] = ("name", "algorithm", "stream", "after")

    entries: Sequence[Entry]

    def lower(self, setting: Setting) -> Lowered:
        operations = [entry.operation(setting, index) for index, entry in enumerate(self.entries)]
        named: dict[str, list[Operation]] = {}
        for entry, operation in zip(self.entries, operations, strict=True):
            if entry.name is not None:
                named.setdefault(entry.name, []).append(operation)
        for index, (entry, operation) in enumerate(zip(self.entries, operations, strict=True)):
            for name in entry.after:
                if name not in named:
                    raise InputError(unknown("operation", name, named), key=f"ops.{index}.after")
                if len(named[name]) > 1:
                    message = (
                        f"{len(named[name])} operations are named {quoted(name)}; give each its own name"
                    )
                    raise InputError(message, key=f"ops.{index}.after")
            operation.after = [named[name][0] for name in entry.after]
        return Lowered(operations)
