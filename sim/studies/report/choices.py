"""What `nccl`, `hccl` or `best` chose at each point of a sweep."""

from dataclasses import replace

import pandas as pd

from sim.results.charts import Section
from sim.studies.report import vega
from sim.studies.report.source import Source, combined, drawable
from sim.studies.report.vega import Json
from sim.studies.report.words import CHOOSERS, algorithm_in_words

_MOST_X = 128
_MOST_NAMES = 16
_MOST_PANELS = 12
_MOST_CHOICES = 24


def choices_section(source: Source) -> Section | None:
    policy, others, _ = source.roles
    free = drawable(others, policy)
    if not free or source.metadata.get("workload") != "collective" or "algorithm_used" not in source.frame:
        return None
    notes = ["A dot marks what was chosen there."]
    x, panel = free[0], combined([*filter(None, [policy]), *free[1:]], len(source))
    x = x.at_most(_MOST_X, notes) if x.numbers is not None else x.at_most(_MOST_NAMES, notes)
    x = x if x.count > 2 else replace(x, numbers=None)
    used = source.frame["algorithm_used"]
    rows = pd.DataFrame({"panel": panel.codes, "x": x.codes, "used": used})[source.ok & _chooses(source)]
    panels = list(rows.dropna().drop_duplicates().groupby("panel"))
    if not panels:
        return None
    if len(panels) > _MOST_PANELS:
        notes.append(f"Only the first {_MOST_PANELS} of {len(panels):,} cases are shown.")
    names = vega.names("x", x.labels, x.name, axis={"labelAngle": 0 if x.count < 7 else -35})
    along = names if x.numbers is None else vega.along("x", x, vega.WIDTH)
    charts = list[Json]()
    for _, own in panels[:_MOST_PANELS]:
        values = [
            {
                "x": x.labels[code] if x.numbers is None else float(x.numbers[code]),
                "choice": algorithm_in_words(name),
                "tip": f"{x.labels[code]}: {name}",
            }
            for code, name in sorted(zip(own["x"], own["used"], strict=True))
        ]
        choices = list(dict.fromkeys(str(value["choice"]) for value in values))
        y = vega.names("choice", choices, axis={"ticks": False, "grid": True})
        title = {"text": panel.format(own["panel"].iloc[0]), "fontSize": 12, "offset": 6}
        charts.append(
            {"title": title, "width": vega.WIDTH, "height": min(22 * len(choices), 22 * _MOST_CHOICES)}
            | {"data": {"values": values}, "mark": {"type": "circle", "size": 70, "opacity": 1}}
            | {"encoding": {"x": along, "y": y, "tooltip": vega.TOOLTIP}}
        )
    return Section(f"The automatic choice, by {x.name}", notes, {"vconcat": charts})


def _chooses(source: Source) -> "pd.Series[bool]":
    """Which rows leave the choice of an algorithm to a library's rules, or to a search."""
    key = next((key for key in source.keys if key.path in ("algorithm", "algorithm.name")), None)
    if key:
        return pd.Series(key.labels).str.split().str[0].isin(CHOOSERS)[key.codes].reset_index(drop=True)
    scenario = source.metadata.get("scenario", {})
    algorithm = scenario.get("algorithm") or scenario.get("cluster", {}).get("algorithm")
    name = algorithm.get("name") if isinstance(algorithm, dict) else algorithm
    return pd.Series(name in CHOOSERS, source.frame.index)
