"""Writing a calibrated cluster as a file that people can read and edit."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from sim.base.outputs import Kind, Output, head_of
from sim.cluster.cluster import Cluster

_HEADING = """\
# Written by `omnipipe calibrate`. Use it as a scenario's `cluster`, and resize it with `nodes`.
# Figures are fitted unless marked as assumed.
"""
_BLOCK_KEYS = ("levels", "device", "algorithm", "calibration", "measured", "efficiency", "scaling", "assumed")


def _is_calibrated(path: Path) -> bool:
    """A scenario that was made from such a file may start with its heading too, but has a `cluster` key."""
    text = head_of(path)
    return text.startswith(_HEADING.splitlines()[0].encode()) and b"\ncluster:" not in text


CLUSTER_FILE = Kind("a cluster file that `omnipipe calibrate` wrote", _is_calibrated)


def write_cluster(cluster: Cluster, output: Output) -> None:
    assumed = cluster.calibration.assumed if cluster.calibration else ()
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000  # A curve broken over lines would be broken within its keys.
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(_styled(cluster.written(), (), assumed, block=True), text)
    output.write(_HEADING + text.getvalue())


def _styled(value: Any, path: tuple[str, ...], assumed: tuple[str, ...], block: bool) -> Any:
    """A line for each key of a section, and each curve or rule on one line."""
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap()
        for key, inner in value.items():
            written_key = int(key) if str(key).isdecimal() else key
            styled[written_key] = _styled(inner, (*path, key), assumed, block and key in _BLOCK_KEYS)
            if ".".join((*path, str(key))) in assumed:
                styled.yaml_add_eol_comment("assumed", key, column=0)
    elif isinstance(value, list):
        are_levels = path == ("levels",)
        styled = CommentedSeq(
            _styled(inner, (*path, inner["name"] if are_levels else ""), assumed, are_levels)
            for inner in value
        )
    else:
        return value
    if not block:
        styled.fa.set_flow_style()
    return styled
