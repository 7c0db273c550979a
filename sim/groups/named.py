"""Groups that users name and list, under HCCL's rules (CANN hcomm 8958adbf03)."""

from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np

from sim.base.errors import InputError, quoted, unknown, within
from sim.base.types import Ints
from sim.cluster.cluster import Cluster

WORLD_GROUP = "hccl_world_group"
WORLD_NAMES = ("world", WORLD_GROUP)
MAX_NAME_BYTES = 127
MAX_GROUP_RANKS = 32_768
"""HCCL's documented maximum. The ideal device has none."""

_INVALID = "invalid_parameter"


def check_name(name: str, rule: str) -> None:
    """Refuse a group name that HCCL could not hold."""
    length = len(name.encode(errors="replace"))
    if not 1 <= length <= MAX_NAME_BYTES:
        message = f"a group's name has 1 to {MAX_NAME_BYTES} bytes of UTF-8, but {quoted(name)} has {length}"
        raise InputError(message, rule=rule)
    if "\0" in name:
        raise InputError(f"remove the NUL character from the group name {quoted(name)}", rule=rule)


class NamedGroups:
    """The world and the named groups of a cluster. Errors carry HCCL's code as their rule.

    In a query, no name means the world. The error for a faulty entry of `groups` has its name as the key.
    """

    def __init__(self, cluster: Cluster, groups: Mapping[str, Iterable[int]] | None = None) -> None:
        self._cluster = cluster
        self._members: dict[str, Ints] = {}
        for name, ranks in (groups or {}).items():
            with within(str(name)):
                self.create(name, ranks)

    @property
    def names(self) -> tuple[str, ...]:
        """The groups created, without the world."""
        return tuple(self._members)

    def __contains__(self, name: str) -> bool:
        return name in self._members

    def create(self, name: str, ranks: Iterable[int]) -> None:
        """Add a group. Its ranks are sorted, except on the 950, which keeps their order."""
        if not isinstance(name, str):
            raise InputError(f"a group's name is text, got {quoted(name)}", rule=_INVALID)
        check_name(name, _INVALID)
        if name in WORLD_NAMES or name in self._members:
            raise InputError(f"the group name {quoted(name)} is in use; choose another", rule=_INVALID)
        members = self._checked_ranks(ranks)
        if self._cluster.device.base != "950":
            members.sort()
        self._check_device_rules(members)
        members.flags.writeable = False
        self._members[name] = members

    def members(self, group: str | None = None) -> Ints:
        """The world ranks of a group, by group rank."""
        if group is None or group in WORLD_NAMES:
            return np.arange(self._cluster.ranks)
        if group not in self._members:
            raise InputError(unknown("group", group, ["world", *self._members]), rule="not_found")
        return self._members[group]

    def size(self, group: str | None = None) -> int:
        return len(self.members(group))

    def rank_id(self, caller: int, group: str | None = None) -> int:
        """The caller's own group rank. A simulation has no calling process, so its world rank is given."""
        return self.group_rank(caller, group)

    def world_rank(self, group_rank: int, group: str | None = None) -> int:
        members = self.members(group)
        if not 0 <= group_rank < len(members):
            message = f"the group has ranks 0 to {len(members) - 1}, got {quoted(group_rank)}"
            raise InputError(message, rule=_INVALID)
        return int(members[group_rank])

    def group_rank(self, world_rank: int, group: str | None = None) -> int:
        (found,) = np.nonzero(self.members(group) == world_rank)
        if not len(found):
            message = f"rank {quoted(world_rank)} is not a member of {quoted(group or 'world')}"
            raise InputError(message, rule=_INVALID)
        return int(found[0])

    def server_count(self, group: str | None = None) -> int:
        return len(np.unique(self._servers_and_devices(self.members(group))[0]))

    def _servers_and_devices(self, ranks: Ints) -> tuple[Ints, Ints]:
        return np.divmod(self._cluster.places_of(ranks), self._cluster.ranks_per_node)

    def _checked_ranks(self, ranks: Iterable[int]) -> Ints:
        is_list = isinstance(ranks, Iterable) and not isinstance(ranks, str | Mapping)
        listed = list(ranks) if is_list else []
        if not listed:
            raise InputError(f"list at least one rank, like [0, 8, 16]; got {quoted(ranks)}", rule=_INVALID)
        world_size, seen = self._cluster.ranks, set()
        for rank in listed:
            if isinstance(rank, bool) or not isinstance(rank, int | Integral) or not 0 <= rank < world_size:
                message = f"the cluster has ranks 0 to {world_size - 1}, got {quoted(rank)}"
                raise InputError(message, rule=_INVALID)
            if rank in seen:
                raise InputError(f"rank {rank} is listed twice; list each rank once", rule=_INVALID)
            seen.add(rank)
        return np.array(listed, dtype=np.int64)

    def _check_device_rules(self, members: Ints) -> None:
        device = self._cluster.device.base
        if device != "ideal" and len(members) > MAX_GROUP_RANKS:
            message = f"{len(members):,} ranks is past HCCL's limit of {MAX_GROUP_RANKS:,} for a named group"
            raise InputError(message, rule=_INVALID)
        if device not in ("310p", "910"):
            return
        servers, devices = self._servers_and_devices(members)
        counts = np.unique(servers, return_counts=True)[1]
        if device == "310p" and len(counts) > 1:
            message = f"on the 310p a group must lie within one server, but this one spans {len(counts)}"
            raise InputError(message, rule=_INVALID)
        if device == "310p":
            return
        if len(set(counts)) > 1 or counts[0] not in (1, 2, 4, 8, 16):
            raise InputError(
                "on the 910 a group must take the same number of ranks from each of its servers, "
                f"one of 1, 2, 4, 8 and 16; this one takes {quoted(counts.tolist())}",
                rule=_INVALID,
            )
        quads = devices.reshape(len(counts), -1) // 4
        if counts[0] <= 4 and (quads != quads[:, :1]).any():
            message = (
                f"on the 910 a server's {counts[0]} ranks must all be among devices 0-3, or all among 4-7"
            )
            raise InputError(message, rule=_INVALID)
