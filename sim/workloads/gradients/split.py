"""The `split` section: which rule puts gradients into buckets, and its settings."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PlainSerializer, PlainValidator, model_validator

from sim.base.errors import InputError, unknown, within
from sim.base.spec import Count, Size, Spec, one_of, pick
from sim.budgets.call import hccl_buffsize_mib
from sim.workloads.gradients.frameworks import (
    DDP_BUCKET_BYTES,
    DDP_FIRST_BUCKET_BYTES,
    Buckets,
    buckets_at,
    ddp_buckets,
    megatron_buckets,
)
from sim.workloads.gradients.hccl import (
    DOCUMENTED_SEGMENTS,
    checked_indices,
    checked_percentages,
    split_gradients,
)
from sim.workloads.gradients.step import GradientStep
from sim.workloads.gradients.tuning import tuned_split

KEYS: dict[str, tuple[str, ...]] = {
    "hccl": ("by_index", "by_size", "force_size", "unknown_shape"),
    "ddp": ("bucket_cap", "first_bucket"),
    "megatron": ("bucket_elements", "shared_embedding"),
    "tuned": ("max_segments",),
}
"""The rules, and the keys that each one uses."""

_Indices = Annotated[
    tuple[int, ...], PlainValidator(checked_indices, json_schema_input_type=list[int]), PlainSerializer(list)
]
_Percentages = Annotated[
    tuple[float, ...],
    PlainValidator(checked_percentages, json_schema_input_type=list[float]),
    PlainSerializer(list),
]


class Split(Spec):
    """A rule and its settings. A bare name will do, and keys without a name imply the rule that uses them."""

    name: Annotated[str, one_of("split", KEYS)] = "hccl"
    by_index: _Indices | None = None
    by_size: _Percentages | None = None
    force_size: bool = False
    unknown_shape: bool = False
    bucket_cap_bytes: Size | None = Field(None, alias="bucket_cap")
    first_bucket_bytes: Size | None = Field(None, alias="first_bucket")
    bucket_elements: Count | None = None
    shared_embedding: str | None = None
    max_segments: Count = DOCUMENTED_SEGMENTS

    @model_validator(mode="before")
    @classmethod
    def _with_name(cls, data: Any) -> Any:
        if data is None:
            return {}
        if isinstance(data, str):
            return {"name": pick("split", data, KEYS)}
        if isinstance(data, list | tuple):
            raise InputError("say what the list holds: {by_index: [...]} or {by_size: [...]}")
        if isinstance(data, Mapping) and "name" not in data:
            implied = (name for name, keys in KEYS.items() if any(key in data for key in keys))
            return {"name": next(implied, "hccl"), **data}
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in sorted(self.written().keys() - {"name", *KEYS[self.name]}):
            user = next(name for name, keys in KEYS.items() if key in keys)
            raise InputError(f"{self.name} has no use for this key; remove it, or use {user}", key=key)
        return self

    def buckets(self, step: GradientStep) -> Buckets:
        """The keys of its errors are whole dotted paths."""
        sizes_bytes = step.profile.sizes_bytes
        if self.name == "tuned":
            return buckets_at(sizes_bytes, tuned_split(step, self.max_segments).ends)
        with within("gradients.split"):
            return {"hccl": self._hccl, "ddp": self._ddp, "megatron": self._megatron}[self.name](step)

    def _hccl(self, step: GradientStep) -> Buckets:
        ends = split_gradients(
            step.profile.sizes_bytes,
            self.by_index,
            self.by_size,
            force_size=self.force_size,
            unknown_shape=self.unknown_shape,
            buffer_mib=hccl_buffsize_mib(step.setting.cluster.device),
        )
        return buckets_at(step.profile.sizes_bytes, ends)

    def _ddp(self, step: GradientStep) -> Buckets:
        # DDP makes the first bucket small only while `bucket_cap_mb` is left at its default.
        cap_bytes, first_bytes = DDP_BUCKET_BYTES, DDP_FIRST_BUCKET_BYTES
        if self.bucket_cap_bytes is not None:
            cap_bytes = first_bytes = self.bucket_cap_bytes
        if self.first_bucket_bytes is not None:
            first_bytes = self.first_bucket_bytes
        return ddp_buckets(step.profile.sizes_bytes, cap_bytes, first_bytes)

    def _megatron(self, step: GradientStep) -> Buckets:
        names, shared = step.profile.names, self.shared_embedding
        if shared is not None and shared not in names:
            raise InputError(unknown("gradient", shared, names), key="shared_embedding")
        if shared is not None and not step.sharded:
            message = "only the distributed optimizer sets it apart; remove it, or use `op: reduce_scatter`"
            raise InputError(message, key="shared_embedding")
        return megatron_buckets(
            step.profile.sizes_bytes,
            step.element_bytes,
            step.placement.group_ranks,
            bucket_elements=self.bucket_elements,
            sharded=step.sharded,
            shared_embedding=None if shared is None else names.index(shared),
        )
