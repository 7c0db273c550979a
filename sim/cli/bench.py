"""`omnipipe bench`."""

from typing import Annotated

import typer

from sim.base.errors import VerificationError
from sim.cli.options import AsJson, Plugins, naming_options
from sim.cli.output import print_err, print_json, print_table


def bench(
    plugins: Plugins = None,
    device: Annotated[
        str, typer.Option(metavar="NAME", help="A device, or its keys, such as '{base: 950, task: 4 us}'.")
    ] = "950",
    op: Annotated[
        str, typer.Option(metavar="NAME", help="all_reduce, all_gather or reduce_scatter.")
    ] = "all_reduce",
    sizes: Annotated[
        list[str] | None,
        typer.Option("--size", metavar="SIZE", help="In place of 1 MiB, 256 MiB and 4 GiB. Repeatable."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Rank slicing policies and plug-ins over ten machines, against HCCL and the bound."""
    from sim.base.documents import Document
    from sim.base.plugins import load_plugin
    from sim.studies.bench import bench_points, ranking

    for plugin in plugins or ():
        load_plugin(plugin)
    with naming_options("device", "op", "size"):
        points = list(bench_points(Document(device, "--device").data, op, sizes or ()))
    rows = ranking(points)
    if as_json:
        print_json({"ranking": rows, "points": points})
    else:
        ratios = ("over_bound", "speed_up_on_hccl_slicing", "speed_up_on_library")
        print_table(
            ["entrant", "time over bound", "speed-up on HCCL's slicing", "on the library", "missed"],
            [
                [row["entrant"], *(row[key] and f"{row[key]:.2f}x" for key in ratios), row["missed"]]
                for row in rows
            ],
        )
        for row in rows:
            if row["missed"]:
                print_err(f"{row['entrant']} missed {row['missed']} points. The first: {row['message']}")
    if failed := sum(point["status"] == "failed" for point in points):
        raise VerificationError(f"{failed} of {len(points)} points failed")
