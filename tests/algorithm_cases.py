"""Small clusters and collectives for the tests of algorithms, bounds and the verifier."""

from typing import NamedTuple

from hypothesis import strategies as st

import sim
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.bounds import bound_us
from sim.collectives.build import build_schedule
from sim.collectives.request import make_request
from sim.collectives.schedule import Schedule
from sim.collectives.templates import TEMPLATES
from sim.engine.network import Network
from sim.engine.simulate import cost_on
from sim.groups.placement import Placement


def level(size, topology="switch", gb_per_s=10, latency_us=3, **more):
    return {
        "size": size,
        "topology": topology,
        "bandwidth": f"{gb_per_s} GB/s",
        "latency": f"{latency_us} us",
        "shares_port": False,
        **more,
    }


def cluster(*levels, device="ideal", **more):
    """A scenario's `cluster` section, with levels named l0, l1, ..."""
    return {"device": device, "levels": [{"name": f"l{i}", **one} for i, one in enumerate(levels)], **more}


class Built(NamedTuple):
    schedule: Schedule
    cost: object

    @property
    def time_us(self):
        return self.cost(self.schedule)

    @property
    def bound_us(self):
        return bound_us(self.schedule.request, self.schedule.shape)


def built(section, algorithm, op, size_bytes, element_bytes=2, **keys):
    """The schedule of a collective on the whole of a full cluster."""
    machine = Cluster.parse(section)
    placement = Placement.whole(machine.sizes)
    cost = cost_on(Network(machine), placement)
    request = make_request(op, size_bytes, element_bytes, machine.ranks, **keys)
    chosen = algorithm and Algorithm.parse(algorithm)
    return Built(build_schedule(chosen, request, placement.shape(machine), machine.device, cost), cost)


@st.composite
def levels(draw, most_levels=3):
    """Up to a few dozen ranks, with sizes of 1, primes and non-powers of two."""
    found, room = [], 60
    for _ in range(draw(st.integers(1, most_levels))):
        size = draw(st.sampled_from([n for n in (2, 3, 4, 1, 5, 6, 7, 8, 12, 13) if n <= room]))
        room //= size
        topology = draw(st.sampled_from(["mesh", "switch", "ring"]))
        more = {}
        if topology == "switch":
            more = {"oversubscription": draw(st.sampled_from([1, 1, 4])), "shares_port": False}
        rate, latency = draw(st.sampled_from([1, 12.5, 200])), draw(st.sampled_from([0, 2]))
        found.append(level(size, topology, rate, latency, **more))
    return found


SIZES = st.one_of(
    st.sampled_from([0, 1, 2**20, 2**32 + 2**20, 5 * 2**30 + 7]), st.integers(2, 5000), st.integers(1, 2**28)
)


def scenario(section, algorithm, op, size, **keys):
    return {"cluster": section, "algorithm": algorithm, "collective": {"op": op, "size": size, **keys}}


def row(section, algorithm, op, size, **keys):
    """The result of one point, through the public interface."""
    return sim.run(scenario(section, algorithm, op, size, **keys), jobs=1).iloc[0]


PLAIN_TEMPLATES = tuple(name for name in TEMPLATES if name != "in_switch")
"""Those that run on any level."""
OMNIPIPE_TEMPLATES = tuple(name for name in PLAIN_TEMPLATES if not TEMPLATES[name].chunked_ops)


def flat(template):
    return {"name": "flat", "levels": template}
