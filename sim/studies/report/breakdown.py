"""Where the time goes and how much memory is needed, for each point and on each side of a comparison."""

from collections.abc import Sequence

import numpy as np

from sim.base.types import Floats
from sim.base.units import GIB, format_size, format_time
from sim.results.charts import COLOURS, GREY, Section
from sim.studies.report import vega
from sim.studies.report.changes import most_changed, sides_of
from sim.studies.report.source import Source
from sim.studies.report.vega import Json
from sim.studies.report.words import word
from sim.workloads.training.recipe import DIMENSIONS

_MOST_BARS = 20
_PARTS = {
    "training": {"compute": "compute_us", "pipeline bubble": "bubble_us"}
    | {f"exposed {word(name)}": f"exposed_{name}_us" for name in DIMENSIONS},
    "replay": {"compute": "compute_us", "exposed communication": "exposed_comm_us"}
    | {"unexplained": "unexplained_us"},
    "gradients": {"compute": "", "exposed communication": "exposed_comm_us"},
}
"""For each workload, the parts of its time and their columns."""
_REST = {"replay": "host and copies", "gradients": "compute"}
_MEANINGS = {
    "training": "Each part is a mean over the stages. Exposed communication is not hidden by compute.",
    "replay": "Each bar is the mean step of the slowest rank.",
    "gradients": "Exposed communication is what compute does not hide.",
}
_VERDICTS = {"fits": COLOURS[2], "tight": COLOURS[1], "no verdict": GREY}

_Bar = tuple[str, Source, int]


def _bars(family: Sequence[Source], notes: list[str]) -> list[_Bar]:
    """A label, a result and a row for each bar. The sides of one point are neighbours."""
    current = family[-1]
    most = max(_MOST_BARS // len(family), 1)
    rows = current.times_us.argsort(kind="stable")[: min(current.ok.sum(), most)].tolist()
    if current.ok.sum() > most:
        changed = most_changed(family[0], current, most) if len(family) > 1 else []
        which = "that changed most" if changed else "that are fastest"
        rows = changed or rows
        notes.append(f"Of {current.ok.sum():,} points, these are the {len(rows)} {which}.")
    return [
        (source.name_of(row, len(family) > 1), source, row)
        for source, row in sides_of(family, rows)
        if source.ok[row]
    ]


def _parts_us(source: Source, workload: str) -> dict[str, Floats]:
    parts = {part: np.nan_to_num(source.figures(column)) for part, column in _PARTS[workload].items()}
    if rest := _REST.get(workload):
        parts[rest] = np.maximum(source.times_us - sum(parts.values()), 0)
    return parts


def breakdown_section(family: Sequence[Source]) -> Section | None:
    workload, notes = family[-1].metadata.get("workload", ""), list[str]()
    family = [s for s in family if all(c in s.frame for c in _PARTS.get(workload, {}).values() if c)]
    if workload not in _PARTS or not family or not (bars := _bars(family, notes)):
        return None
    parts_of = {source: _parts_us(source, workload) for source in family}
    values = list[Json]()
    for name, source, row in bars:
        time_us, mfu = source.times_us[row], source.figures("mfu")[row]
        whole = format_time(time_us) + ("" if np.isnan(mfu) else f", MFU {mfu:.1%}")
        for order, (part, parts_us) in enumerate(parts_of[source].items()):
            part_us = float(parts_us[row])
            tip = f"{part}: {format_time(part_us)}, {part_us / (time_us or 1):.1%}"
            if part_us > 1e-9 * time_us or not order:
                cells = {"point": name, "part": part, "order": order, "time": part_us}
                values.append(cells | {"text": "" if order else whole, "tip": tip})
    colours = {value["part"]: COLOURS[value["order"]] for value in sorted(values, key=lambda v: v["order"])}
    legend = {"legend": {"orient": "top", "columns": 4}}
    bar = {
        "x": vega.times("time", None),
        "color": vega.colours("part", list(colours), None, list(colours.values())) | legend,
        "order": {"field": "order"},
        "tooltip": vega.TOOLTIP,
    }
    chart = vega.labelled_bars([name for name, _, _ in bars], "point", bar)
    heading = f"Where the {'iteration' if workload == 'training' else 'step'}'s time goes"
    return Section(heading, [_MEANINGS[workload], *notes], chart | {"data": {"values": values}, "width": 520})


def memory_section(family: Sequence[Source]) -> Section | None:
    notes = [
        "The peak on the fullest device. A tight layout leaves so little room that it may run out of memory."
    ]
    values = list[Json]()
    for name, source, row in _bars(family, notes) if "memory_bytes" in family[-1].frame else ():
        verdict = source.frame["fit"].iloc[row] if "fit" in source.frame else None
        if np.isfinite(size_bytes := source.figures("memory_bytes")[row]):
            verdict = verdict if isinstance(verdict, str) and verdict in _VERDICTS else "no verdict"
            text = f"{format_size(size_bytes)}, {verdict}"
            values.append({"point": name, "gib": size_bytes / GIB, "verdict": verdict, "text": text})
    if not values:
        return None
    colour = vega.colours("verdict", list(_VERDICTS), None, list(_VERDICTS.values())) | {"legend": None}
    bar = {"x": vega.amounts("gib", "Memory (GiB)"), "color": colour}
    chart = vega.labelled_bars([value["point"] for value in values], "point", bar)
    return Section("Memory of a device", notes, chart | {"data": {"values": values}, "width": 520})
