"""The `gradients` workload: forward, then backward with the buckets' reductions beside it."""

import warnings
from collections.abc import Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from sim.base.errors import InputError, first_few, quoted, within
from sim.base.operations import ELEMENT_BYTES, Dtype
from sim.base.spec import Spec, Time, one_of
from sim.base.types import Row
from sim.engine.clocks import latest
from sim.engine.simulate import Timeline
from sim.workloads.gradients.frameworks import Buckets
from sim.workloads.gradients.hccl import SplitStrategies, too_many_segments
from sim.workloads.gradients.profile import Gradient, Profile, find_profile
from sim.workloads.gradients.split import Split
from sim.workloads.gradients.step import GradientStep, StepGraph
from sim.workloads.workload import Lowered, Setting


def _parse_profile(value: object) -> Profile:
    if isinstance(value, Profile):
        return value
    if isinstance(value, str | PathLike):
        return find_profile(str(value), Path(), key=None)
    if not isinstance(value, list | tuple):
        message = f"expected a file, a bundled model or a list of gradients, got {quoted(value)}"
        raise InputError(message)
    rows = []
    for index, row in enumerate(value):
        with within(str(index)):
            rows.append(Gradient.parse(row if isinstance(row, Mapping) else {"bytes": row}))
    return Profile.of(rows)


class Gradients(Spec):
    COLUMNS: ClassVar[dict[str, type]] = {"buckets": int, "exposed_comm_us": float}
    TABLES: ClassVar[tuple[str, ...]] = ("buckets",)
    TESTED: ClassVar[tuple[str, ...]] = ("split", "profile.name")

    profile: Annotated[
        Profile,
        PlainValidator(_parse_profile, json_schema_input_type=str | list[Gradient | int | str]),
        PlainSerializer(lambda profile: profile.written()),
    ]
    forward_us: Time = Field(0.0, alias="forward")
    backward_us: Time | None = Field(None, alias="backward")
    split: Split = Field(default_factory=Split)
    group: str = "world"
    op: Annotated[str, one_of("operation for buckets", ("all_reduce", "reduce_scatter"))] = "all_reduce"
    dtype: Dtype = "fp32"

    @model_validator(mode="before")
    @classmethod
    def _look_up_strategies(cls, data: Any) -> Any:
        if not isinstance(data, Mapping) or not isinstance(strategies := data.get("split"), SplitStrategies):
            return data
        group = str(data.get("group", "world"))
        split = {"by_index": strategies.by_index(group), "by_size": strategies.by_size(group)}
        if strategies.groups and not any(split.values()):
            message = (
                f"strategies are set for {first_few(strategies.groups)} only, so {group} gets the default"
            )
            warnings.warn(message, stacklevel=2)
        return {**data, "split": split}

    def step(self, setting: Setting) -> GradientStep:
        with within("gradients"):
            placement, ready_us = (
                setting.groups.placement(self.group),
                self.profile.times_us(self.backward_us),
            )
        element_bytes = ELEMENT_BYTES[self.dtype]
        return GradientStep(
            setting, placement, self.profile, self.forward_us, ready_us, element_bytes, self.op
        )

    def lower(self, setting: Setting) -> Lowered:
        step = self.step(setting)
        buckets = self.split.buckets(step)
        graph = step.graph(buckets)
        message = too_many_segments(len(buckets.ends)) if self.split.name in ("hccl", "tuned") else ""

        def columns(timeline: Timeline) -> Row:
            exposed_us = max(timeline.time_us - step.compute_us, 0.0)
            return {"buckets": len(buckets.ends), "exposed_comm_us": exposed_us, "message": message}

        return Lowered(graph.operations, columns, partial(_tables, self.profile, buckets, graph))


def _tables(profile: Profile, buckets: Buckets, graph: StepGraph, timeline: Timeline) -> dict[str, list[Row]]:
    """A row per bucket. Times count from the start of the step, and are those of the last rank."""
    rows: list[Row] = []
    for index, (last, size_bytes) in enumerate(zip(*buckets, strict=True)):
        row = {
            "bucket": index,
            "first_index": buckets.ends[index - 1] + 1 if index else 0,
            "last_index": last,
            "last_gradient": profile.names[last],
            "size_bytes": size_bytes,
            "ready_us": latest(timeline.ends[graph.producers[index]]),
            "start_us": latest(timeline.starts[graph.reductions[index]]),
            "end_us": latest(timeline.ends[graph.reductions[index]]),
        }
        gather = graph.gathers[index] if graph.gathers else None
        row["gather_start_us"] = latest(timeline.starts[gather]) if gather else None
        row["gather_end_us"] = latest(timeline.ends[gather]) if gather else None
        rows.append(row)
    return {"buckets": rows}
