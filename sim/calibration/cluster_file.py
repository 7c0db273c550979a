"""A calibrated cluster as a file for people: the physics first, then the record and the residual."""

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


_RESIDUAL_NOTE = """\
  # The measured time over the simulated one, by size. Only the `algorithm` just above gets it.
  # Delete `residual` to see the physics alone.
"""


def write_cluster(cluster: Cluster, output: Output) -> None:
    keys = _with_number_keys(cluster.written())
    record = keys.pop("calibration")
    residual = record.pop("residual", [])
    notes = [f"Assumed, not fitted: {', '.join(record.get('assumed', ())) or 'nothing'}."]
    comment = textwrap.fill(" ".join(notes), 110, initial_indent="# ", subsequent_indent="# ")
    record["measured"] = {op: _OneLine(ranges) for op, ranges in record["measured"].items()}
    keys["levels"] = [_OneLine(level) for level in keys["levels"]]
    last = textwrap.indent(_dumped({"residual": [_OneLine(one) for one in residual]}), "  ")
    output.write(f"{_HEADING}{comment}\n{_dumped(keys)}\n{_dumped({'calibration': record})}{_RESIDUAL_NOTE}{last}")


class _OneLine(dict[str, Any]):
    """Keys that are written between braces."""


class _Dumper(yaml.SafeDumper):
    def one_line(self, keys: _OneLine) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", keys, flow_style=True)


_Dumper.add_representer(_OneLine, _Dumper.one_line)


def _dumped(keys: dict[str, Any]) -> str:
    # A curve that was broken over lines would be broken within its keys.
    return yaml.dump(keys, Dumper=_Dumper, sort_keys=False, default_flow_style=None, width=100_000)


def _with_number_keys(value: Any) -> Any:
    """A copy in which a key such as "8" is a number, which YAML writes without quotes."""
    if isinstance(value, dict):
        return {int(key) if str(key).isdecimal() else key: _with_number_keys(v) for key, v in value.items()}
    return [_with_number_keys(entry) for entry in value] if isinstance(value, list) else value
