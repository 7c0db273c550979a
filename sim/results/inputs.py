"""The inputs under test that differ between a baseline and the current result. `work.py` has the others."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zlib import crc32

from sim.base.errors import InputError
from sim.base.plugins import PluginFile, export_plugins
from sim.cluster.cluster import Cluster
from sim.groups.parallel import Parallel
from sim.results.differences import Difference, differences
from sim.results.stored_scenario import upgraded
from sim.scenario.keys import path_by_name
from sim.scenario.scenario import WORKLOADS
from sim.scenario.study import Study

_NOT_INPUTS = ("name", "groups", "sweep")


def checksums(study: Study) -> dict[str, str]:
    """By name, the inputs that the stored scenario lacks: plug-ins, and files that the sweep names."""
    texts = {
        f"plug-in {Path(plugin.path).name}": "\n".join(plugin.source.splitlines())
        for plugin in export_plugins()
        if isinstance(plugin, PluginFile)
    }
    for key, files in study.swept_files().items():
        if key.partition(".")[0] not in WORKLOADS:
            for name, contents in files.items():
                texts[f"{key} {name}"] = json.dumps(contents, default=_written, sort_keys=True)
    return {name: f"{crc32(text.encode(errors='replace')):08x}" for name, text in texts.items()}


def _written(value: Any) -> Any:
    return value.written() if hasattr(value, "written") else str(value)


def changed_inputs(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """From two results' metadata, lines such as `cluster.levels.pod.latency: 5 us -> 7 us`."""
    before, now = (json.loads(json.dumps(each, default=str)) for each in (before, now))
    lines = {each.text("not set"): None for each in _differences(before, now)}
    old, new = before.get("checksums", {}), now.get("checksums", {})
    return [*lines, *(f"{name}: other contents" for name in new if old.get(name, new[name]) != new[name])]


def _differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Difference]:
    old, new = _scenario(before), _scenario(now)
    # A stored scenario has the first value of each swept key, which says nothing of the others.
    swept = [path_by_name(new, tuple(key.split("."))) for key in before["swept"] if key in now["swept"]]

    def is_swept(path: tuple[str, ...]) -> bool:
        return any(path_by_name(new, path)[: len(key)] == key for key in swept)

    if "written" in before:  # A result of 0.1.0 does not name its preset.
        yield from differences(_preset(before), _preset(now), ("cluster", "preset"))
    for each in differences(old, new):
        if each.path[0] not in _NOT_INPUTS and _is_tested(each.path) and not is_swept(each.path):
            yield each
    for each in differences(before.get("settings", {}), now.get("settings", {})):
        if is_swept(tuple(each.path[0].split("."))):
            yield each
    for key in before["swept"].keys() & now["swept"].keys():
        was, are = (_swept_values(each, key) for each in (before, now))
        if was != are:
            yield Difference(("sweep", key), was, are)


def _scenario(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """The stored scenario, with its cluster as this version would write it."""
    sections = upgraded(metadata.get("scenario", {}))
    with suppress(InputError, KeyError):
        sections["cluster"] = json.loads(json.dumps(Cluster.parse(sections["cluster"]).written()))
    return {"faults": {}} | sections


def _preset(metadata: Mapping[str, Any]) -> Any:
    settings = metadata.get("settings", {})
    cluster = settings.get("cluster", metadata.get("written", {}).get("cluster"))
    return settings.get("cluster.preset", cluster.get("preset") if isinstance(cluster, dict) else None)


def _swept_values(metadata: Mapping[str, Any], key: str) -> Any:
    sweep = metadata.get("scenario", {}).get("sweep") or {}
    return metadata.get("settings", {}).get(f"sweep.{key}", sweep.get(key))


def _is_tested(path: tuple[str, ...]) -> bool:
    """Whether the key may differ between two runs of the same work."""
    section = Parallel if path[0] == "parallel" else WORKLOADS.get(path[0])
    if section is None:
        return True
    inside = ".".join(path[2:] if path[0] == "ops" else path[1:])
    return any(f"{inside}.".startswith(f"{key}.") for key in section.TESTED)
