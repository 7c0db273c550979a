"""A calibrated cluster as a file for people: the physics first, then the record and the residual."""

import textwrap
from pathlib import Path
from typing import Any

import yaml

from sim.base.outputs import Kind, Output, head_of
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm

_HEADING = """\
# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
"""


def _is_calibrated(path: Path) -> bool:
    """A scenario that was made from such a file may start with its heading too, but has a `cluster` key."""
    text = head_of(path)
    return text.startswith(_HEADING.splitlines()[0].encode()) and b"\ncluster:" not in text


CLUSTER_FILE = Kind("a cluster file that `omnipipe calibrate` wrote", _is_calibrated)


_RESIDUAL_NOTE = """\
  # The measured time over the simulated one, by size. Only the `algorithm` just above gets it.
  # Delete `residual` to see the physics alone.
"""


def what_it_is(cluster: Cluster) -> str:
    """A sentence on the machine and the library that the fit took."""
    assert cluster.calibration
    uses = [str(Algorithm.parse(rule.use)) for rule in cluster.algorithm]
    parts = [f"{cluster.calibration.machine}, running {' or '.join(dict.fromkeys(uses))}"]
    for level in cluster.levels[cluster.levels_in_node :]:
        parts += [f"{level.nics} network card{'s' * (level.nics > 1)} in a node"] if level.nics else []
        parts += (
            [f"up to {level.capacity} nodes in a {level.name}"]
            if level.capacity and level.shares_port
            else []
        )
    adding = [level.name for level in cluster.levels if level.switch_reduce]
    parts += [f"switches that add on {' and '.join(adding)}"] if adding else []
    start = "The rows suggest" if "algorithm" in cluster.calibration.assumed else "The machine is"
    return f"{start} {'; '.join(parts)}."


def write_cluster(cluster: Cluster, output: Output) -> None:
    keys = cluster.written()
    record = keys.pop("calibration")
    levels, residual = keys.pop("levels"), record.pop("residual", [])
    note = f"{what_it_is(cluster)} Assumed, not fitted: {', '.join(record.get('assumed', ())) or 'nothing'}."
    parts = [
        _HEADING,
        textwrap.fill(note, 110, initial_indent="# ", subsequent_indent="# "),
        "\nlevels:\n",
        *(f"- {_dumped(_with_plain_curves(level), one_line=True)}" for level in levels),
        f"{_dumped(keys)}\n{_dumped({'calibration': record})}{_RESIDUAL_NOTE}  residual:\n",
        *(f"  - {_dumped(one, one_line=True)}" for one in residual),
    ]
    output.write("".join(parts))


def _dumped(keys: dict[str, Any], one_line: bool = False) -> str:
    # A curve that was broken over lines would be broken within its keys.
    text: str = yaml.safe_dump(keys, sort_keys=False, default_flow_style=one_line or None, width=100_000)
    return text


def _with_plain_curves(level: dict[str, Any]) -> dict[str, Any]:
    """An efficiency that is the same for all operations and sizes is written as one number."""
    curves = level.get("efficiency", {})
    is_plain = list(curves) == ["default"] and list(curves["default"]) == ["1 B"]
    return level | {"efficiency": curves["default"]["1 B"]} if is_plain else level
