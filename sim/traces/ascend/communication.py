"""A rank's groups, and the operation and size of each HCCL call."""

import re
from typing import Any, NamedTuple

from sim.traces.names import TRANSFER, directions_in, element_bytes_of, op_in
from sim.traces.trace import Call

Json = dict[str, Any]

_NAME = re.compile(r"hcom_[A-Za-z]+_+(\d+)_\d+(_\d+)?")
_SHARED_OUT = ("all_gather", "reduce_scatter", "all_to_all")
_LEAST_ALL_REDUCE_BYTES = 4096
"""A smaller all-reduce takes another algorithm, so that its link bytes do not give its size."""


class Logged(NamedTuple):
    """An entry of communication.json."""

    step: int | None
    name: str
    start_us: float
    """On the common clock."""
    duration_us: float
    group_id: str
    link_bytes: int


def group_id(key: str) -> str:
    """The number by which HCCL's profiler knows the group with this key."""
    high = low = 0
    for character in key.encode():
        high, low = (29 * high + character) % 2**32, (131 * low + character) % 2**32
    return str(high << 32 | low)


class Communication:
    """Takes the contents of profiler_metadata.json, communication.json and communication_matrix.json."""

    def __init__(self, metadata: Json, log: Json, matrix: Json) -> None:
        self._groups = {
            group_id(key): (str(group.get("group_name", key)), tuple(map(int, group["global_ranks"])))
            for key, group in (metadata.get("parallel_group_info") or {}).items()
        }
        self.logged = [_logged(step, name, entry) for step, name, entry in _entries(log)]
        self._by_name: dict[str, list[Logged]] = {}
        for entry in self.logged:
            self._by_name.setdefault(entry.name, []).append(entry)
        self._least_ranks: dict[str, int] = {}
        for _, name, links in _entries(matrix):
            group = name.partition("@")[2]
            places = [int(place) for link in links for place in re.findall(r"\d+", link)]
            most = max((place + 1 for place in places if place < 2**31), default=0)  # All ones is no rank.
            self._least_ranks[group] = max(self._least_ranks.get(group, 0), most)
        ids = [*self._groups, *(entry.group_id for entry in self.logged)]
        self._ids = {each[-3:].zfill(3): each for each in ids}
        stated = (metadata.get("distributed_args") or {}).get("world_size")
        sizes = [len(ranks) for name, ranks in self._groups.values() if name == "default_group"]
        self.world_size = int(stated) if stated else max(sizes, default=None)

    def call(self, name: str, start_us: float, args: Json) -> Call:
        """The call of this name that starts at this time of the common clock. `args` are its event's."""
        op, parts = op_in(name), _NAME.match(name)
        logged = min(self._by_name.get(name, ()), key=lambda e: abs(e.start_us - start_us), default=None)
        digits = parts[1].zfill(3) if parts else ""
        key = logged.group_id if logged and logged.group_id else self._ids.get(digits, digits)
        label, members = self._groups.get(key) or (f"group {key or 'of HCCL'}", None)
        ranks = (
            len(members) if members else int(args.get("rank_size") or self._least_ranks.get(key, 0)) or None
        )
        link_bytes, (sends, receives) = logged.link_bytes if logged else 0, directions_in(name)
        if op == TRANSFER and not sends:
            receives |= link_bytes > 0  # The receiver reads, so a batch's bytes are on its side.
        call = Call(op, None, 1, label, members, ranks, sends=sends, receives=receives)
        element_bytes, count = element_bytes_of(str(args.get("data_type"))), int(args.get("count") or 0)
        is_uneven = (
            bool(re.match(r"hcom_\w+?(v|vc)_|hcom_batch", name, re.I)) and "recv_" not in name[:10].lower()
        )
        if element_bytes and 0 < count < 2**53 and not is_uneven:
            is_share = op in _SHARED_OUT or op == "scatter"
            return call._replace(
                size_bytes=count * element_bytes, element_bytes=element_bytes, is_share=is_share
            )
        has_all_bytes = bool(parts and parts[2]) or "reduce" not in op  # 2023 left out reducing transfers.
        size_bytes = _size_from_links(op, link_bytes, ranks or 0) if has_all_bytes else None
        return call._replace(size_bytes=size_bytes, is_estimate=True)


def _size_from_links(op: str, link_bytes: int, ranks: int) -> int | None:
    if op == TRANSFER or (op == "broadcast" and ranks == 2):
        return link_bytes or None
    if ranks < 2 or not link_bytes:
        return None
    if op == "all_reduce" and link_bytes >= _LEAST_ALL_REDUCE_BYTES:
        return round(link_bytes * ranks / (2 * (ranks - 1)))
    return round(link_bytes * ranks / (ranks - 1)) if op in _SHARED_OUT else None


def _entries(log: Json) -> list[tuple[str, str, Json]]:
    return [
        (step, name, entry)
        for step, kinds in log.items()
        for entries in kinds.values()
        for name, entry in entries.items()
        if not name.startswith("Total")
    ]


def _logged(step: str, name: str, entry: Json) -> Logged:
    times, links = entry["Communication Time Info"], entry.get("Communication Bandwidth Info") or {}
    link_mb = sum(link.get("Transit Size(MB)", 0) for kind, link in links.items() if kind != "SDMA")
    number, (name, _, group) = step.removeprefix("step"), name.partition("@")
    start_us, duration_us = float(times.get("Start Timestamp(us)", "nan")), 1e3 * times["Elapse Time(ms)"]
    return Logged(int(number) if number else None, name, start_us, duration_us, group, round(1e6 * link_mb))
