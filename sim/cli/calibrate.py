"""`omnipipe calibrate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.base.errors import InputError
from sim.cli.calibrate_iterations import calibrate_runs, is_table_of_runs
from sim.cli.options import Force
from sim.cli.output import print_err, print_out, print_table

if TYPE_CHECKING:
    from sim.calibration.measurements.readings import Readings
    from sim.cluster.cluster import Cluster

_ONCE_OR_EACH = "of the runs whose log does not say. Once, or once for each file."
Ops = Annotated[list[str] | None, typer.Option("--op", metavar="NAME", help=f"The operation {_ONCE_OR_EACH}")]
Ranks = Annotated[
    list[int] | None, typer.Option("--ranks", min=1, metavar="N", help=f"The number of ranks {_ONCE_OR_EACH}")
]
Nodes = Annotated[
    list[int] | None,
    typer.Option("--nodes", min=1, metavar="N", help=f"The number of nodes {_ONCE_OR_EACH}"),
]
Family = Annotated[
    str | None, typer.Option(metavar="NAME", help="The machine, in a table that holds several.")
]


def calibrate(
    logs: Annotated[
        list[Path],
        typer.Argument(
            help="Output of hccl_test, nccl-tests or rccl-tests, CSV tables, or a .jsonl of training runs."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")],
    preset: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The kind of machine, with its library. By default it is inferred."
        ),
    ] = None,
    ops: Ops = None,
    ranks: Ranks = None,
    nodes: Nodes = None,
    family: Family = None,
    topology: Annotated[
        str | None,
        typer.Option(metavar="mesh|switch", help="How the ranks of a node are wired, if you know."),
    ] = None,
    force: Force = False,
) -> None:
    """Fit a cluster file to benchmark logs, or a software stack to training runs."""
    if any(map(is_table_of_runs, logs)):
        if logs[1:] or any((preset, ops, ranks, nodes, family, topology)):
            raise InputError("training runs come as one table, with no option but --out and --force")
        calibrate_runs(logs[0], out, force)
        return
    from sim.base.outputs import guard
    from sim.calibration.cluster_file import CLUSTER_FILE, write_cluster
    from sim.calibration.fit import fit_cluster

    output = guard(out, CLUSTER_FILE, logs, force=force)
    rows = read_with_notes(logs, ops, ranks, nodes).of_family(family)
    cluster, notes, figures = fit_cluster(rows, preset, topology, [path.name for path in logs])
    write_cluster(cluster, output)
    _print_summary(cluster, figures)
    for note in notes:
        print_err(f"note: {note}")
    print_err(f"Wrote {out}")


def read_with_notes(
    files: list[Path], ops: list[str] | None, ranks: list[int] | None, nodes: list[int] | None
) -> "Readings":
    from sim.calibration.measurements.readings import read_files

    readings = read_files(files, ops or (), ranks or (), nodes or ())
    for note in readings.notes:
        print_err(f"note: {note}")
    return readings


def _print_summary(cluster: "Cluster", figures: int) -> None:
    from sim.base.units import format_size
    from sim.calibration.cluster_file import what_it_is

    if (record := cluster.calibration) is None:
        return

    def span(ends: Iterable[object]) -> str:
        return " to ".join(dict.fromkeys(map(str, ends)))

    def marked(level: dict[str, Any], key: str) -> str:
        is_assumed = f"levels.{level['name']}.{key}" in record.assumed
        return f"{level.get(key, 0)} (assumed)" if is_assumed else str(level.get(key, "-"))

    ranges = [
        [op, span(ends.nodes), span(ends.ranks_per_node), span(map(format_size, ends.size_bytes))]
        for op, ends in record.measured.items()
    ]
    print_table(["measured", "nodes", "ranks per node", "size"], ranges)
    print_out(f"\n{what_it_is(cluster)}\n")
    keys = ["name", "size", "topology", "bandwidth", "latency"]
    print_table(
        ["level", *keys[1:]], [[marked(level, key) for key in keys] for level in cluster.written()["levels"]]
    )
    errors = f"median {record.median_error:.1%}, 90th percentile {record.p90_error:.1%}"
    factors = sum(one.points for one in record.residual)
    print_out(f"\nFitted {figures} physical numbers, and a residual of {factors:,} points")
    print_out(f"Error on the {record.rows:,} fitted rows: {errors}")
