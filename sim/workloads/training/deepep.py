"""DeepEP's dispatch: a token crosses the network once for each node, and is passed on inside that node."""

from math import prod

import numpy as np

from sim.base.types import Ints
from sim.cluster.cluster import Cluster
from sim.workloads.training.job import TrainingJob
from sim.workloads.training.routing import units_reached
from sim.workloads.training.work import Message

RATE_SHARE = 0.85
"""The most that DeepEP's kernels reach of a link's rate. Fitted to its twelve published times."""

PROCESSOR_SHARE = 20 / 132
"""The multiprocessors that those kernels take from compute, as DeepSeek-V3 ran them on the H800."""


def domain_ranks(cluster: Cluster, groups: Ints) -> int:
    """The most ranks of a group that always lie together in a node, taking the group's ranks in order.

    Switch tiers that are reached by the node's own links, such as a rack's NVLink, extend the node.
    """
    levels = cluster.levels_in_node
    while 0 < levels < len(cluster.levels) and cluster.levels[levels].shares_port:
        levels += 1
    domains = cluster.places_of(groups) // prod(cluster.sizes[:levels])
    boundaries = np.nonzero(np.diff(domains))[1] + 1
    return int(np.gcd.reduce(boundaries, initial=groups.shape[1]))


def hops(job: TrainingJob, message: Message, node_ranks: int) -> list[Message]:
    """The all-to-alls between nodes and inside them, which run at once. `message` has each token once."""
    ranks, sent = job.group_ranks["tp_exp"], []
    for kind, members, units in (
        ("exp_inter", ranks // node_ranks, ranks // node_ranks),
        ("exp_intra", node_ranks, ranks),
    ):
        # An expert that is cut over several units needs the token in each of them.
        apart = min(units, job.ep)
        copies = min(units_reached(job.model, apart) * job.imbalance, apart) * units / apart
        if members > 1:
            sent.append(Message(kind, "all_to_all", round(message.size_bytes * copies), message.purpose, 1))
    return sent
