"""Prints the tables of docs/multipath.md: `python -m tests.gain_report`."""

from statistics import geometric_mean

from sim.studies.bench import MACHINES, cluster_of, name_of
from tests.algorithm_cases import built

MIB = 2**20
SIZES = (MIB, 16 * MIB, 256 * MIB, 4096 * MIB)


def scaled_950(times=1.0, local=1.0):
    """The 950, with these factors on its fixed times and on its times per byte copied or added."""
    times_us = {"launch": 20, "task": 2, "piece": 0.05, "notify": 0.03}
    rates = {"copy_bandwidth": f"{750 / local} GB/s", "reduce_bandwidth": f"{483 / local} GB/s"}
    return {"base": "950", **rates} | {key: f"{us * times} us" for key, us in times_us.items()}


def ratios(machine, device, algorithm, size_bytes):
    """An all-reduce's time over the bound, and its speed-up on `hccl`."""
    ours, theirs = (
        built(cluster_of(machine, device), a, "all_reduce", size_bytes) for a in (algorithm, "hccl")
    )
    time_us = ours.time_us
    return time_us / ours.bound_us, theirs.time_us / time_us


def means(found):
    return [geometric_mean(one[column] for one in found) for column in (0, 1)]


def print_row(name, cells):
    print(f"| {name} | " + " | ".join(f"{one[0]:.2f}, {one[1]:.2f}" for one in cells) + " |", flush=True)


if __name__ == "__main__":
    for device in ("950", "a2", "a3"):
        table = [[ratios(machine, device, "best", size) for size in SIZES] for machine in MACHINES]
        for machine, cells in zip(MACHINES, table, strict=True) if device == "950" else ():
            print_row(name_of(machine), cells)
        print_row(f"Mean on `{device}`", map(means, zip(*table, strict=True)))
        print(
            {one[2] for c in table for one in c},
        )
    for key, name in (("times", "Launch, task, piece and notify"), ("local", "Copies and sums")):
        for factor in (0.5, 2):
            device = scaled_950(**{key: factor})
            columns = [[ratios(machine, device, "multipath", size) for machine in MACHINES] for size in SIZES]
            print_row(f"{name} take {factor} times as long", map(means, columns))
