"""The bandwidths that HCCL plans with. It does not measure them: they are constants in its source."""

from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """In GB/s: a link of level 0, then a port of level 1 and of level 2."""

    all_gather: tuple[float, float, float]
    reduce_scatter: tuple[float, float, float]

    def per_peer(self, op: str, sizes: Sequence[int]) -> tuple[float, ...]:
        """A port is shared among the peers, whatever the level really runs."""
        link, *ports = self.all_gather if op == "all_gather" else self.reduce_scatter
        return link, *(port / max(size - 1, 1) for port, size in zip(ports, sizes[1:], strict=False))


# hicann/hccl: the first three at commit 7ff55631, the others at 09300b70.
TABLES = {
    "hccl": Table((50.0, 50.0, 50.0), (50.0, 50.0, 50.0)),
    "pcie-8": Table((50.0, 20.0, 50.0), (50.0, 29.0, 50.0)),
    "pcie-16": Table((50.0, 35.0, 50.0), (50.0, 35.0, 50.0)),
    "ubx": Table((50.0, 191.0, 25.0), (50.0, 225.0, 25.0)),
    "ccu": Table((47.0, 180.0, 25.0), (25.0, 200.0, 25.0)),
    "ccu-ms": Table((47.0, 180.0, 25.0), (47.0, 170.0, 25.0)),
}
