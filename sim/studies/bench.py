"""Rank slicing policies and algorithms over a fixed suite of machines and sizes."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any

from sim.base.errors import within
from sim.base.operations import SHARDED_OPS, parse_op
from sim.base.plugins import ALGORITHM, POLICY, plugin_names
from sim.base.spec import pick
from sim.base.types import Row
from sim.base.units import parse_size_bytes
from sim.cluster.device import Device
from sim.scenario.scenario import Scenario
from sim.slicing.plugins import BUILT_IN
from sim.studies.point import POINT_FAULTS, measure, status_of

if TYPE_CHECKING:
    import pandas as pd

MACHINES = (
    (("mesh", 8, 56, 2), ("switch", 8, 400, 4)),
    (("mesh", 8, 28, 2), ("switch", 32, 25, 8)),
    (("mesh", 4, 50, 2), ("switch", 4, 200, 3)),
    (("mesh", 4, 20, 3), ("switch", 2, 450, 2)),
    (("mesh", 8, 50, 2), ("switch", 16, 100, 5)),
    (("mesh", 4, 200, 2), ("switch", 32, 50, 6)),
    (("switch", 8, 450, 2), ("switch", 16, 50, 10)),
    (("mesh", 8, 56, 2), ("switch", 4, 200, 4), ("switch", 4, 50, 10)),
    (("mesh", 4, 100, 2), ("switch", 8, 100, 5), ("switch", 2, 25, 10)),
    (("mesh", 8, 30, 2), ("switch", 32, 450, 5), ("switch", 8, 100, 10)),
)
"""Each level's topology, size, GB/s and latency in µs. Every level has links of its own."""
SIZES = ("1 MiB", "256 MiB", "4 GiB")
HCCL_SLICING, LIBRARY = "slicing: hccl", "algorithm: hccl"
COLUMNS = ("entrant", "machine", "size_bytes", "status", "time_us", "bound_us", "message")

Machine = Sequence[tuple[str, int, float, float]]


def bench(device: Any = "950", op: str = "all_reduce", sizes: Iterable[str | int] = SIZES) -> "pd.DataFrame":
    """The built-in slicing policies, `hccl`, `multipath` and all the plug-ins, the fastest first."""
    import pandas as pd

    return pd.DataFrame(ranking(list(bench_points(device, op, sizes))))


def bench_points(device: Any, op: str, sizes: Iterable[str | int]) -> Iterator[Row]:
    """A row for each entrant, machine and size."""
    with within("device"):
        Device.parse(device)
    with within("op"):
        op = pick("operation with a bench", parse_op(op), SHARDED_OPS)
    with within("size"):
        sizes_bytes = [max(parse_size_bytes(size), 1) for size in sizes or SIZES]
    entrants: dict[str, Any] = {
        f"slicing: {name}": {"name": "omnipipe", "slicing": name}
        for name in (*BUILT_IN, *plugin_names(POLICY))
    }
    entrants |= {f"algorithm: {name}": name for name in ("hccl", "multipath", *plugin_names(ALGORITHM))}
    for entrant, algorithm in entrants.items():
        for machine in MACHINES:
            for size_bytes in dict.fromkeys(sizes_bytes):
                row = {
                    "entrant": entrant,
                    "machine": name_of(machine),
                    "size_bytes": size_bytes,
                    "status": "ok",
                }
                keys = {"cluster": cluster_of(machine, device), "collective": {"op": op, "size": size_bytes}}
                try:
                    row = measure(Scenario.parse(keys | {"algorithm": algorithm})) | row
                except POINT_FAULTS as error:
                    row |= {"status": status_of(error), "message": str(error)}
                yield {column: row.get(column) for column in COLUMNS}


def ranking(points: Sequence[Row]) -> list[Row]:
    """Geometric means over the points that ran. An entrant that misses any comes after those that do not."""
    by_entrant: dict[str, list[Row]] = {}
    for point in points:
        by_entrant.setdefault(point["entrant"], []).append(point)

    def speed_up(own: list[Row], baseline: str) -> float | None:
        pairs = zip(by_entrant[baseline], own, strict=True)
        return _mean([a["time_us"] / b["time_us"] for a, b in pairs if a["time_us"] and b["time_us"]])

    rows = []
    for entrant, own in by_entrant.items():
        over_bound = [point["time_us"] / point["bound_us"] for point in own if point["time_us"]]
        missed = [point for point in own if point["status"] != "ok"]
        rows.append(
            {
                "entrant": entrant,
                "over_bound": _mean(over_bound),
                "speed_up_on_hccl_slicing": speed_up(own, HCCL_SLICING),
                "speed_up_on_library": speed_up(own, LIBRARY),
                "missed": len(missed),
                "message": missed[0]["message"] if missed else "",
            }
        )
    return sorted(rows, key=lambda row: (row["missed"], row["over_bound"] or 0))


def name_of(machine: Machine) -> str:
    return ", ".join(f"{topology} {size} at {rate}" for topology, size, rate, _ in machine)


def cluster_of(machine: Machine, device: Any) -> dict[str, Any]:
    """The machine as the `cluster` section of a scenario."""
    levels = [
        {"name": f"level{index}", "size": size, "topology": topology, "shares_port": False}
        | {"bandwidth": f"{gb_per_s} GB/s", "latency": f"{latency_us} us"}
        for index, (topology, size, gb_per_s, latency_us) in enumerate(machine)
    ]
    return {"device": device, "levels": levels}


def _mean(ratios: list[float]) -> float | None:
    return geometric_mean(ratios) if ratios else None
