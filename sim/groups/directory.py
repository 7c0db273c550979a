"""Find the ranks and the placement of the group that `group:` names."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from sim.base.cache import Cache
from sim.base.errors import InputError, quoted, unknown, within
from sim.base.types import Ints
from sim.cluster.cluster import Cluster
from sim.groups.named import WORLD_NAMES, NamedGroups
from sim.groups.parallel import KIND_ALIASES, Parallel
from sim.groups.placement import Placement

_PLACEMENTS: Cache[tuple[object, ...], Placement] = Cache()


class Directory:
    """The groups of one scenario. Equal groups get one placement, so that points share their routes."""

    def __init__(
        self, cluster: Cluster, parallel: Parallel | None, named: Mapping[str, Sequence[int]]
    ) -> None:
        self.cluster, self.parallel = cluster, parallel
        self._by_name: dict[str, Placement] = {}
        with within("groups"):
            self.named = NamedGroups(cluster, named)
        for name in named:
            if name in self.kinds:
                message = f"{quoted(name)} is also a kind of group of `parallel`; rename it"
                raise InputError(message, key=f"groups.{name}")

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        kinds = self.parallel.kinds if self.parallel else ()
        return (*kinds, *(alias for alias, kind in KIND_ALIASES.items() if kind in kinds))

    def ranks(self, name: str) -> Ints:
        """The groups that `world`, a named group or a kind stands for: a row of ranks each."""
        if name in WORLD_NAMES or name in self.named:
            return self.named.members(name)[None]
        if self.parallel and name in self.kinds:
            return self.parallel.groups(name)
        hint = "" if self.parallel else ". Kinds such as tp and dp need a `parallel` section"
        raise InputError(
            unknown("group", name, ["world", *self.named.names, *self.kinds]) + hint, key="group"
        )

    def placement(self, name: str) -> Placement:
        if name not in self._by_name:
            whole = name in WORLD_NAMES and not self.cluster.absent
            self._by_name[name] = (
                Placement.whole(self.cluster.sizes) if whole else self.place(self.ranks(name))
            )
        return self._by_name[name]

    def place(self, ranks: Ints) -> Placement:
        """The placement of any disjoint groups of one size, given as a row of ranks each."""
        places = np.ascontiguousarray(self.cluster.places_of(ranks), dtype=np.int64)
        key = (self.cluster.sizes, places.shape, places.tobytes())
        return _PLACEMENTS.get(key) or _PLACEMENTS.keep(key, Placement.of(key[0], places), 5 * places.nbytes)
