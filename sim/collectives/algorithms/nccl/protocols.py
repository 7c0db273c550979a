"""How NCCL's kernels drive the links. Every figure scales one of the cluster's own, and replaces none.

docs/nccl.md says which figures are NCCL's and which are fitted.
"""

from functools import lru_cache
from typing import NamedTuple

from sim.cluster.protocol import LevelProtocol, Protocol
from sim.groups.shape import Domains

NODE_LATENCY_US, NETWORK_LATENCY_US = 2.0, 8.0
"""The hops below are those of a cluster whose levels have these latencies."""


class Drive(NamedTuple):
    """The latency of a step in µs, and the share of the links' rate that it reaches."""

    node_us: float
    network_us: float
    node_share: float
    network_share: float


RING = {
    "LL": Drive(0.77, 1.0, 0.35, 0.24),
    "LL128": Drive(1.9, 4.0, 0.75, 15 / 16),
    "Simple": Drive(4.3, 14.0, 1.0, 1.0),
}
TREE = {
    "LL": Drive(2.1, 6.3, 0.4, 0.06),
    "LL128": Drive(2.4, 24.0, 0.7, 0.88),
    "Simple": Drive(4.0, 24.0, 0.7, 1.0),
}
IN_SWITCH = Drive(17.0, 36.0, 0.82, 1.0)
POINT_TO_POINT = Drive(2.1, 18.0, 0.95, 0.9)

RING_LOSS = 0.2
"""With r ranks in a node, NCCL's channels leave this much, over r, of the links' rate unused."""
SLICE_BYTES = 5.6e6
"""On NVLink a step of s bytes is cut into about √(s / this) further slices, each with a handshake."""
MULTICAST_SLICE_BYTES = 40e6
"""The same for the bytes that all the ranks send to a switch that adds."""
SEND_SLICE_BYTES = 220e3
"""The same for the bytes that a rank sends in an all-to-all."""
WINDOW_BYTES = 1e6
"""A step of this size on one card hides half of the network's latency behind its other chunks."""
CHUNK_BYTES = 500e3
"""A pipeline of depth d, with s bytes on each card, has √(d·s / this) chunks."""
HOST_SHARING = 0.33
"""LL passes through host memory, so each of k cards gets k to the minus this power of its rate alone."""
PEER_US = 2.0
"""What each further peer in another node adds to an all-to-all."""
MULTICAST_FALL = 0.06
"""Beyond 8 ranks, the rate through a switch that adds falls with this power of their number."""


@lru_cache(maxsize=1024)
def protocol_of(domains: Domains, drive: Drive) -> Protocol:
    figures = [
        (domains.inside, drive.node_us / NODE_LATENCY_US, drive.node_share),
        (domains.between, drive.network_us / NETWORK_LATENCY_US, drive.network_share),
    ]
    levels = tuple(
        LevelProtocol.model_construct(name=name, latency_factor=factor, payload_share=min(share, 1.0))
        for names, factor, share in figures
        for name in names
    )
    return Protocol.model_construct(levels=levels)
