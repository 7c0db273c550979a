"""Where the time of a training iteration or of a replayed step goes."""

import numpy as np

from sim.base.units import format_time
from sim.results.charts import COLOURS, Section
from sim.studies.report import vega
from sim.studies.report.source import Source
from sim.workloads.training.breakdown import PARTS

_MOST_BARS = 20
_REPLAY_PARTS = ("compute_us", "exposed_comm_us", "unexplained_us")


def breakdown_section(source: Source) -> Section | None:
    is_replay = source.metadata.get("workload") == "replay"
    if not (is_replay or source.metadata.get("workload") == "training") or not source.ok.any():
        return None
    parts = {
        column.removesuffix("_us").replace("_", " "): source.figures(column)
        for column in (_REPLAY_PARTS if is_replay else PARTS.values())
    }
    if is_replay:
        parts["host and copies"] = np.maximum(source.times_us - sum(parts.values()), 0)
    points = source.times_us.argsort(kind="stable")[: min(source.ok.sum(), _MOST_BARS)].tolist()
    names = [f"{source.describe(point)} (point {point})" if len(source) > 1 else "" for point in points]
    palette = [COLOURS[at] for at, part_us in enumerate(parts.values()) if part_us[points].any()]
    parts = {part: parts_us for part, parts_us in parts.items() if parts_us[points].any()}
    mfu, values = None if is_replay else source.figures("mfu"), []
    for point, name in zip(points, names, strict=True):
        whole = format_time(source.times_us[point]) + ("" if mfu is None else f", MFU {mfu[point]:.1%}")
        for order, (part, parts_us) in enumerate(parts.items()):
            part_us = float(np.nan_to_num(parts_us[point]))
            cells = {"point": name, "part": part, "order": order, "time": part_us}
            values.append(cells | {"text": "" if order else whole, "tip": f"{part}: {format_time(part_us)}"})
    bar = {
        "x": vega.times("time", None),
        "color": vega.colours("part", list(parts), None, palette) | {"legend": {"orient": "top"}},
        "order": {"field": "order"},
        "tooltip": vega.TOOLTIP,
    }
    chart = vega.labelled_bars(names, "point", bar) | {"data": {"values": values}, "width": 520}
    whose = "The slowest rank's mean step" if is_replay else "Means over the stages of the pipeline"
    notes = [f"{whose}, with the fastest point first."]
    if source.ok.sum() > _MOST_BARS:
        notes.append(f"These are the fastest {_MOST_BARS} of {source.ok.sum():,}.")
    return Section(f"Where the {'step' if is_replay else 'iteration'}'s time goes", notes, chart)
