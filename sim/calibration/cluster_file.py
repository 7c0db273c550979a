"""Writing a calibrated cluster as a file that people can read and edit."""

import textwrap
from pathlib import Path
from typing import Any

import yaml

from sim.base.outputs import Kind, Output, head_of
from sim.cluster.cluster import Cluster

_HEADING = """\
# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
"""


def _is_calibrated(path: Path) -> bool:
    """A scenario that was made from such a file may start with its heading too, but has a `cluster` key."""
    text = head_of(path)
    return text.startswith(_HEADING.splitlines()[0].encode()) and b"\ncluster:" not in text


CLUSTER_FILE = Kind("a cluster file that `omnipipe calibrate` wrote", _is_calibrated)


def write_cluster(cluster: Cluster, output: Output) -> None:
    assumed = cluster.calibration.assumed if cluster.calibration else ()
    note = f"Assumed, not fitted: {', '.join(assumed) or 'nothing'}."
    comment = textwrap.fill(note, 110, initial_indent="# ", subsequent_indent="# ")
    # A curve that was broken over lines would be broken within its keys.
    keys = yaml.safe_dump(
        _with_number_keys(cluster.written()), sort_keys=False, default_flow_style=None, width=10_000
    )
    output.write(f"{_HEADING}{comment}\n{keys}")


def _with_number_keys(value: Any) -> Any:
    """A copy in which a key such as "8" is a number, which YAML writes without quotes."""
    if isinstance(value, dict):
        return {int(key) if str(key).isdecimal() else key: _with_number_keys(v) for key, v in value.items()}
    return [_with_number_keys(entry) for entry in value] if isinstance(value, list) else value
