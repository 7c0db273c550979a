"""The scenario that a result holds, in today's keys, whichever release wrote it."""

from collections.abc import Mapping
from typing import Any

from sim.cluster.migration import from_stored, has_habits


def upgraded(sections: Mapping[str, Any]) -> dict[str, Any]:
    """A stored scenario, or stored settings, with each of its clusters migrated."""
    sections = dict(sections)
    if "cluster" in sections:
        sections["cluster"] = from_stored(sections["cluster"])
    if "sweep" in sections:
        sections["sweep"] = _swept(sections["sweep"])
    return sections


def had_habits(metadata: Mapping[str, Any]) -> bool:
    """Whether its times rest on level keys that are gone, so that today's model gives other times."""
    return has_habits(metadata.get("scenario", {}).get("cluster"))


def _swept(sweep: Any) -> Any:
    if isinstance(sweep, list):
        return [*map(_swept, sweep)]
    if not isinstance(sweep, Mapping):
        return sweep
    return {
        key: [*map(from_stored, values)] if key == "cluster" and isinstance(values, list) else _swept(values)
        for key, values in sweep.items()
    }
