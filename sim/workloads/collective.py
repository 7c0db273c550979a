"""The `collective` workload: one operation, as a benchmark would run it."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from sim.base.errors import InputError, within
from sim.base.operations import ELEMENT_BYTES, EVEN_OPS, Dtype, Op, bus_factor
from sim.base.spec import Index, Many, Size, Spec
from sim.base.types import Row
from sim.collectives.algorithm import Algorithm
from sim.collectives.bounds import bound_us
from sim.collectives.request import make_request
from sim.engine.graph import Collective, Operation
from sim.engine.simulate import Timeline
from sim.workloads.workload import Lowered, Setting


def _as_rows(value: Any) -> Any:
    is_one_row = isinstance(value, list | tuple) and value and not isinstance(value[0], list | tuple)
    return [value] if is_one_row else value


class Call(Spec):
    """The keys that describe a collective, alone or as an entry of `ops`."""

    op: Op | None = None
    size_bytes: Size | None = Field(None, alias="size")
    dtype: Dtype = "bf16"
    group: str = "world"
    root: Index = 0
    pairs: Many[tuple[Index, Index]] | None = None
    peer_bytes: Annotated[Many[Many[Size]], BeforeValidator(_as_rows)] | None = None
    rank_bytes: Many[Size] | None = None

    def check_call(self) -> None:
        if self.op is None:
            raise InputError("this key is required; add it, such as `op: all_reduce`", key="op")
        if self.op == "barrier":
            if self.size_bytes:
                raise InputError("a barrier carries no data; remove this key", key="size")
        elif self.op in EVEN_OPS:
            if self.rank_bytes is None:
                message = f"{self.op} takes a size for each rank, such as `rank_bytes: [1 MiB, 3 MiB]`"
                raise InputError(f"{message}, in place of `size`", key="rank_bytes")
            if self.size_bytes is not None:
                raise InputError("rank_bytes already gives the size; remove this key", key="size")
        elif self.rank_bytes is not None:
            message = f"{self.op} has no use for this key, which is for {' and '.join(EVEN_OPS)}"
            raise InputError(message, key="rank_bytes")
        elif self.size_bytes is None and self.peer_bytes is None:
            raise InputError("this key is required; add it, such as `size: 64 MiB`", key="size")
        if self.size_bytes is not None and self.peer_bytes is not None:
            raise InputError("peer_bytes already gives the size; remove one of the two", key="size")

    def collective(self, setting: Setting, key: str, algorithm: Algorithm | None = None) -> Collective:
        """The collective that these keys describe. `key` is their dotted path, for errors."""
        with within(key):
            placement = setting.groups.placement(self.group)
            request = make_request(
                str(self.op),
                self.size_bytes or 0,
                ELEMENT_BYTES[self.dtype],
                placement.group_ranks,
                root=self.root,
                pairs=self.pairs,
                peer_bytes=self.peer_bytes,
                rank_bytes=self.rank_bytes,
                dtype=self.dtype,
            )
        with within(key if algorithm else ""):
            return setting.collective(request, placement, algorithm)


class OneCollective(Call):
    COLUMNS: ClassVar[dict[str, type]] = {
        "group_ranks": int,
        "size_bytes": int,
        "algbw_gb_per_s": float,
        "busbw_gb_per_s": float,
        "bound_us": float,
    }
    TESTED: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_call()
        return self

    def lower(self, setting: Setting) -> Lowered:
        collective = self.collective(setting, "collective")
        request, ranks = collective.schedule.request, collective.placement.group_ranks

        def columns(timeline: Timeline) -> Row:
            algbw_gb_per_s = request.size_bytes / timeline.time_us / 1e3 if timeline.time_us else 0.0
            return {
                "group_ranks": ranks,
                "size_bytes": request.size_bytes,
                "algbw_gb_per_s": algbw_gb_per_s,
                "busbw_gb_per_s": algbw_gb_per_s * bus_factor(request.op, ranks),
                "bound_us": bound_us(request, collective.schedule.shape),
            }

        return Lowered([Operation(request.op, collective.placement.cohort, collective)], columns)
