"""Short ways to write small scenarios."""

from sim.scenario.scenario import Scenario
from sim.studies.point import measure

MIB = 1 << 20


def level(size, topology="mesh", gb_per_s=10, latency_us=0, name=None, **more):
    keys = {
        "size": size,
        "topology": topology,
        "bandwidth": f"{gb_per_s} GB/s",
        "latency": f"{latency_us} us",
    }
    return {"name": name, **keys, **more}


def cluster(*levels, **more):
    named = [keys | {"name": keys["name"] or f"l{index}"} for index, keys in enumerate(levels)]
    return {"levels": named, **more}


def row(**scenario):
    return measure(Scenario.parse(scenario))


def time_us(**scenario):
    return row(**scenario)["time_us"]


def wire_us(size_bytes, gb_per_s=10):
    return size_bytes / gb_per_s / 1e3
