"""Where a training iteration's time goes."""

import numpy as np

from sim.base.units import format_time
from sim.results.charts import COLOURS, Section
from sim.studies.report import vega
from sim.studies.report.source import Source
from sim.workloads.training.breakdown import PARTS

_MOST_BARS = 20


def breakdown_section(source: Source) -> Section | None:
    if source.metadata.get("workload") != "training" or not source.ok.any():
        return None
    parts = {
        column.removesuffix("_us").replace("_", " "): source.figures(column) for column in PARTS.values()
    }
    points = source.times_us.argsort(kind="stable")[: min(source.ok.sum(), _MOST_BARS)].tolist()
    names = [f"{source.describe(point)} (point {point})" if len(source) > 1 else "" for point in points]
    palette = [COLOURS[at] for at, part_us in enumerate(parts.values()) if part_us[points].any()]
    parts = {part: parts_us for part, parts_us in parts.items() if parts_us[points].any()}
    mfu, values = source.figures("mfu"), []
    for point, name in zip(points, names, strict=True):
        whole = f"{format_time(source.times_us[point])}, MFU {mfu[point]:.1%}"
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
    notes = ["Means over the stages of the pipeline, with the fastest point first."]
    if source.ok.sum() > _MOST_BARS:
        notes.append(f"These are the fastest {_MOST_BARS} of {source.ok.sum():,}.")
    return Section("Where the iteration's time goes", notes, chart)
