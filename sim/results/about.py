"""What a result file says about the study that made it."""

import json
from typing import Any

from sim.base.errors import InputError
from sim.base.units import MIB
from sim.scenario.study import Study

MAX_SECTION_BYTES = MIB


def about(study: Study) -> dict[str, Any]:
    """The name, the workload, each swept key's kind and axis, the scenario and the settings."""
    return {
        "name": study.name,
        "workload": study.workload_key,
        "swept": {name: swept.key.kind for name, swept in study.sweep.keys.items()},
        "axes": [
            [name for name, swept in study.sweep.keys.items() if swept.axis == axis]
            for axis in range(len(study.sweep.lengths))
        ],
        "scenario": _resolved(study),
        "written": {key: study.written[key] for key in ("cluster", "parallel") if key in study.written},
        "settings": study.settings,
    }


def _resolved(study: Study) -> dict[str, Any]:
    """The first valid point, with the contents of the files that it names, and the sweep as written."""
    for point in study.sweep.samples():
        try:
            sections = study.scenario(point).written()
        except InputError:
            continue
        small = {
            key: study.written.get(key) if len(json.dumps(section)) > MAX_SECTION_BYTES else section
            for key, section in sections.items()
        }
        return small | {key: value for key, value in study.written.items() if key == "sweep"}
    return dict(study.written)
