"""A cluster: a grid of ranks, one axis per level."""

from collections.abc import Mapping
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, Self

import numpy as np
from pydantic import Field, GetJsonSchemaHandler, field_validator, model_validator

from sim.base.errors import InputError, refuse_past_limit, unknown
from sim.base.spec import Count, Index, Spec
from sim.base.types import Ints
from sim.cluster.calibration import Calibration, refuse_newer_format
from sim.cluster.defaults import Rules
from sim.cluster.device import Device
from sim.cluster.grid import refuse_too_many_ranks, resize
from sim.cluster.level import Level
from sim.cluster.machine import Machine
from sim.cluster.migration import from_format_1, is_format_1
from sim.cluster.presets import PRESETS
from sim.cluster.sources import SOURCE_KEYS, count_node_levels, expand
from sim.cluster.tiers import completed_tiers

MAX_LEVELS = 20


class Cluster(Spec):
    """Levels come innermost first, so that grid place = x + n0·(y + n1·z).

    Ranks number the places that are not `absent`, in order. Without absent places the two are the same.
    A cluster may also be written with the `SOURCE_KEYS`, which parsing turns into levels.
    """

    levels: tuple[Level, ...] = Field(min_length=1)
    device: Device = Field(default_factory=Device)
    gpu: str | None = None
    """The accelerator whose compute times training uses. By default the device's own."""
    absent: tuple[Index, ...] = ()
    algorithm: Rules = ()
    """If a scenario names no algorithm, a collective gets that of the first rule that fits and can run it."""
    node_levels: Count | None = None
    """How many of the innermost levels lie within a node. By default all but the outermost."""
    machine: Machine | None = None
    """The kind of machine that HCCL's selector sees. By default it follows from the number of levels."""
    calibration: Calibration | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        refuse_newer_format(data.get("calibration"))
        if is_format_1(data):
            data = from_format_1(data)
        return expand(data) if any(key in data for key in SOURCE_KEYS) else data

    @field_validator("levels")
    @classmethod
    def _complete_tiers(cls, levels: tuple[Level, ...]) -> tuple[Level, ...]:
        return completed_tiers(levels)

    @classmethod
    def keys_by_name(cls) -> dict[str, Any]:
        return super().keys_by_name() | SOURCE_KEYS

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        own = handler.resolve_ref_schema(schema)
        keys = own["properties"]
        if own.pop("required", None):
            keys |= {
                key: {"type": "integer" if kind is int else "string"} for key, kind in SOURCE_KEYS.items()
            }
            keys["algorithm"] = {"anyOf": [keys["algorithm"], {"type": ["string", "object"]}]}
            keys["preset"]["examples"] = list(PRESETS)
            keys["levels"] = {"anyOf": [keys["levels"], {"type": ["object", "array"]}]}
        return schema

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [level.name for level in self.levels]
        places = prod(self.sizes)
        refuse_past_limit(len(names), MAX_LEVELS, "levels", key="levels")
        for index, name in enumerate(names):
            if name in names[:index]:
                raise InputError(f"two levels are named {name!r}; rename one", key=f"levels.{index}.name")
        for index, rule in enumerate(self.algorithm):
            for entry in rule.protocol.levels if rule.protocol else ():
                if entry.name not in names:
                    key = f"algorithm.{index}.protocol.levels.{entry.name}"
                    raise InputError(unknown("level", entry.name, names), key=key)
        refuse_too_many_ranks(places, "levels")
        count_node_levels(self.node_levels, len(names))
        if self.absent and (max(self.absent) >= places or len(set(self.absent)) < len(self.absent)):
            raise InputError(f"list each place once, from 0 to {places - 1}", key="absent")
        if len(self.absent) == places:
            raise InputError("every rank is absent; leave at least one", key="absent")
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple([level.size for level in self.levels])

    @property
    def strides(self) -> tuple[int, ...]:
        """How many places lie between neighbours on each level."""
        return tuple(accumulate(self.sizes[:-1], mul, initial=1))

    @property
    def ranks(self) -> int:
        return prod(self.sizes) - len(self.absent)

    @property
    def levels_in_node(self) -> int:
        return count_node_levels(self.node_levels, len(self.levels))

    @property
    def nodes(self) -> int:
        """The nodes of the enclosing grid, absent ones included."""
        return prod(self.sizes[self.levels_in_node :])

    @property
    def ranks_per_node(self) -> int:
        """The places in a node, absent ones included."""
        return prod(self.sizes[: self.levels_in_node])

    def resized(self, nodes: int, ranks_per_node: int) -> Self:
        """The same machine at another scale, with every node whole."""
        split = self.levels_in_node
        sizes, absent = resize(self.levels[:split], self.levels[split:], nodes, ranks_per_node)
        levels = [level.model_copy(update={"size": n}) for level, n in zip(self.levels, sizes, strict=True)]
        return self.model_copy(update={"levels": tuple(levels), "absent": absent})

    def places_of(self, ranks: Ints) -> Ints:
        """The grid place of each rank."""
        return np.delete(np.arange(prod(self.sizes)), self.absent)[ranks] if self.absent else ranks

    def level_index(self, name: str) -> int:
        names = [level.name for level in self.levels]
        if name not in names:
            raise InputError(unknown("level", name, names))
        return names.index(name)
