"""A cluster: a grid of ranks, one axis per level."""

from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from sim.base.errors import InputError, unknown
from sim.base.spec import Index, Spec
from sim.cluster.device import Device
from sim.cluster.level import Level
from sim.cluster.topologies import Ints

MAX_RANKS = 1_000_000
MAX_LEVELS = 20


class Cluster(Spec):
    """Levels come innermost first, so that grid place = x + n0·(y + n1·z).

    Ranks number the places that are not `absent`, in order. Without absent places the two are the same.
    """

    levels: tuple[Level, ...] = Field(min_length=1)
    device: Device = Field(default_factory=Device)
    absent: tuple[Index, ...] = ()
    algorithm: str | dict[str, Any] | None = None
    """What a scenario gets if it names no algorithm."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [level.name for level in self.levels]
        places = prod(self.sizes)
        if len(names) > MAX_LEVELS:
            raise InputError(f"{len(names)} levels is past the limit of {MAX_LEVELS}", key="levels")
        for index, name in enumerate(names):
            if name in names[:index]:
                raise InputError(f"two levels are named {name!r}; rename one", key=f"levels.{index}.name")
        if places > MAX_RANKS:
            raise InputError(f"{places:,} ranks is past the limit of {MAX_RANKS:,}", key="levels")
        if self.absent and (max(self.absent) >= places or len(set(self.absent)) < len(self.absent)):
            raise InputError(f"list each place once, from 0 to {places - 1}", key="absent")
        if len(self.absent) == places:
            raise InputError("every rank is absent; leave at least one", key="absent")
        return self

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(level.size for level in self.levels)

    @property
    def strides(self) -> tuple[int, ...]:
        """How many places lie between neighbours on each level."""
        return tuple(accumulate(self.sizes[:-1], mul, initial=1))

    @property
    def ranks(self) -> int:
        return prod(self.sizes) - len(self.absent)

    def places_of(self, ranks: Ints) -> Ints:
        """The grid place of each rank."""
        return np.delete(np.arange(prod(self.sizes)), self.absent)[ranks] if self.absent else ranks

    def level_index(self, name: str) -> int:
        names = [level.name for level in self.levels]
        if name not in names:
            raise InputError(unknown("level", name, names))
        return names.index(name)
