"""Scenarios for the tests of details, traces and reports."""

import json
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from sim.results.details_files import ResultFile
from sim.results.store import digest_of, read_results
from sim.scenario.study import Study
from sim.studies.details.rerun import Rerun
from sim.studies.details.tables import record_details
from sim.studies.details.trace import Tracer
from sim.studies.details.write import write_details

MIB = 1 << 20
HOSTILE = ["<script>alert(1)</script>", "</script><!--", "=1+1", 'a.b[0]"\\', "constructor", "bell\x07"]


def level(name, size, topology="switch", gb_per_s=10, latency_us=1, **more):
    rates = {"bandwidth": f"{gb_per_s} GB/s", "latency": f"{latency_us} us"}
    return {"name": name, "size": size, "topology": topology, **rates, **more}


def two_levels(inner=4, outer=8, **sections):
    """Meshes of 50 GB/s and 1 us under a switch of 10 GB/s and 5 us."""
    levels = [level("server", inner, "mesh", 50), level("pod", outer, "switch", 10, 5)]
    scenario = {"cluster": {"levels": levels}, "algorithm": "hierarchical"}
    if not sections.keys() & {"ops", "gradients", "training"}:
        scenario["collective"] = {"op": "all_reduce", "size": 64 * MIB}
    return scenario | sections


def details_of(scenario):
    """The tables by name, and the time of a plain run."""
    tables, rerun = defaultdict(list), Rerun(Study(scenario).scenario(0))
    record_details(rerun, lambda table, row: tables[table].append(row))
    return tables, rerun.timeline.time_us


@st.composite
def busy_scenarios(draw):
    """Concurrent operations on even and uneven groups, with any topologies and faults."""
    topologies = st.sampled_from(["mesh", "ring", "switch"])
    levels = [
        level(f"l{index}", draw(st.integers(2, 4)), draw(topologies), draw(st.sampled_from([5, 20, 50])))
        for index in range(draw(st.integers(2, 3)))
    ]
    for inner, outer in pairwise(levels):
        if outer["topology"] == "switch":
            outer["oversubscription"] = draw(st.sampled_from([1, 2]))
            outer["shares_port"] = inner["topology"] == "switch" and draw(st.booleans())
            if not outer["shares_port"]:
                outer |= draw(st.sampled_from([{}, {"nics": 1}, {"nics": 2}, {"rails": True}]))
    ranks = st.integers(0, levels[0]["size"] * levels[1]["size"] - 1)
    entry = st.fixed_dictionaries(
        {
            "op": st.sampled_from(["all_reduce", "all_gather", "all_to_all", "broadcast", "send_recv"]),
            "size": st.sampled_from([1024, MIB, 9 * MIB]),
            "group": st.sampled_from(["world", "some"]),
            "stream": st.sampled_from(["main", "side"]),
        }
    ) | st.just({"compute": "30 us"})
    faults = st.sampled_from([{}, {"bandwidth_jitter": 0.3}]) | st.builds(
        lambda slow, late: {
            "slow_links": [{"ranks": [slow], "factor": 0.25}],
            "slow_ranks": [{"ranks": [slow], "factor": 0.5}],
            "late_ranks": [{"ranks": [late], "delay": "40 us"}],
        },
        ranks,
        ranks,
    )
    return {
        "cluster": {"levels": levels, "device": draw(st.sampled_from(["ideal", "a3"]))},
        "groups": {"some": sorted(draw(st.sets(ranks, min_size=2, max_size=4)))},
        "ops": draw(st.lists(entry, min_size=1, max_size=3)),
        "faults": draw(faults),
    }


def wide_results(path, scale=1.0):
    """A file of 100,000 rows over four keys, whose times come from a formula: "big" wins from 1 MB on."""
    size, pod, seed, big = (
        axis.ravel()
        for axis in np.meshgrid(
            1000 * np.arange(1, 2501), 2 ** np.arange(1, 11), [0, 1], [0, 1], indexing="ij"
        )
    )
    time_us = np.log2(pod) * np.where(big, 20 + size / 1e5, 10.005 + size / 5e4) * (1 + seed / 10)
    columns = {"collective.size": size, "cluster.levels.pod.size": pod, "faults.seed": seed}
    columns["algorithm"] = np.where(big, "big", "small")
    swept = dict(zip(columns, ["size", "other", "other", "other"], strict=True))
    columns |= {"status": ["ok"] * len(size), "message": [""] * len(size), "time_us": time_us * scale}
    about = {
        "format_version": 1,
        "package_version": "0",
        "name": "wide",
        "workload": "collective",
        "swept": swept,
    }
    pq.write_table(pa.table(columns, metadata={"omnipipe": json.dumps(about)}), path)
    return path


def add_details(scenario, out, jobs=1):
    """Write the detail tables of the result file `out`, and return their paths."""
    statuses = read_results(out).table["status"].to_pylist()
    points = [point for point, status in enumerate(statuses) if status == "ok"]
    return write_details(Study(scenario), ResultFile(out, digest_of(out)), points, jobs)


def traced_args(scenario, rank, category):
    """The arguments of one rank's trace slices of a category."""
    events = Tracer(Rerun(Study(scenario).scenario(0)), [rank]).events(1, "")
    return [event["args"] for event in events if event.get("cat") == category]
