"""The chart of a current result against its baseline."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sim.base.units import format_time
from sim.results.charts import GREY, Section
from sim.results.compare import TIE
from sim.results.join import ABSENT, join_results
from sim.studies.report import vega
from sim.studies.report.source import Source
from sim.studies.report.vega import Json

_MOST_BARS = 20
_BINS = 40
_VERDICTS = {"slower": "#d1453b", "faster": "#1f9e89", "unchanged": GREY}


def comparable(first: Source, second: Source) -> bool:
    """Whether two results have one workload, and either the same swept keys or the same name."""
    ours, theirs = first.metadata, second.metadata
    is_one_study = ours["swept"].keys() == theirs["swept"].keys() or ours.get("name") == theirs.get("name")
    return is_one_study and ours.get("workload") == theirs.get("workload")


def _matches(baseline: Source, current: Source) -> pd.DataFrame:
    """For each point that both have: its two rows, its two times and the change, as a share."""
    # A key with one value on each side is what is being compared, and not a part of the point.
    varying = {key.path for side in (baseline, current) for key in side.keys if key.count > 1}
    first, second = (
        side.results._replace(
            metadata=side.metadata
            | {"swept": {key: kind for key, kind in side.metadata["swept"].items() if key in varying}}
        )
        for side in (baseline, current)
    )
    rows = join_results(first, second).rows
    pairs = pd.DataFrame(rows[(rows != ABSENT).all(axis=1)], columns=["before", "after"])
    pairs["before_us"], pairs["after_us"] = (
        baseline.times_us[pairs["before"]],
        current.times_us[pairs["after"]],
    )
    return pairs.assign(change=pairs["after_us"] / pairs["before_us"] - 1)


def _largest(pairs: pd.DataFrame, count: int) -> pd.DataFrame:
    """The pairs that changed by the largest factor, in either direction, the largest first."""
    changed = pairs[(pairs["change"].abs() > TIE) & (pairs["before_us"] > 0) & (pairs["after_us"] > 0)]
    return changed.iloc[np.argsort(-np.abs(np.log1p(changed["change"].to_numpy())), kind="stable")[:count]]


def most_changed(baseline: Source, current: Source, count: int) -> list[int]:
    """The rows of the current result whose times changed most."""
    return _largest(_matches(baseline, current), count)["after"].tolist()


def sides_of(family: Sequence[Source], rows: Sequence[int]) -> list[tuple[Source, int]]:
    """For each of these rows of the last result, the same point in every result that has it."""
    own = {each: _matches(each, family[-1]).set_index("after")["before"] for each in family[:-1]}
    sides = list[tuple[Source, int]]()
    for row in rows:
        sides += [(each, int(matches[row])) for each, matches in own.items() if row in matches.index]
        sides.append((family[-1], row))
    return sides


def changes_section(baseline: Source, current: Source) -> Section:
    pairs = _matches(baseline, current)
    before_us, after_us = pairs["before_us"], pairs["after_us"]
    pairs = pairs.query("before_us > 0 and after_us > 0").copy()
    pairs["verdict"] = np.select(
        [pairs["change"] > TIE, pairs["change"] < -TIE], ["slower", "faster"], "unchanged"
    )
    oddities = {
        "Only in the baseline": len(baseline) - len(before_us),
        "Only in the current result": len(current) - len(after_us),
        "No longer ok": (~np.isnan(before_us) & np.isnan(after_us)).sum(),
        "Newly ok": (np.isnan(before_us) & ~np.isnan(after_us)).sum(),
    }
    notes = [f"{what}: {count:,}." for what, count in oddities.items() if count]
    heading = f"{current.label} against the baseline {baseline.label}"
    if pairs.empty:
        return Section(heading, ["No point has a time in both results.", *notes], None)
    counts = ", ".join(f"{(pairs['verdict'] == verdict).sum():,} {verdict}" for verdict in _VERDICTS)
    mean = np.expm1(np.log1p(pairs["change"]).mean())
    notes.insert(0, f"Points in both: {counts}. The geometric mean of the time changes by {mean:+.2%}.")
    if len(pairs) <= _MOST_BARS:
        return Section(heading, notes, _bars(current, pairs))
    extremes = _largest(pairs, _MOST_BARS).sort_values("change", ascending=False)
    if extremes.empty:
        return Section(heading, notes, _histogram(pairs))
    notes.append(f"The histogram counts them all, and the bars are the {len(extremes)} that changed most.")
    charts = [_histogram(pairs), _bars(current, extremes)]
    return Section(heading, notes, {"vconcat": charts})


def _colour() -> Json:
    return vega.colours("verdict", list(_VERDICTS), None, list(_VERDICTS.values())) | {"legend": None}


def _change(changes: "pd.Series[float]", field: str) -> Json:
    low, high = min(changes.min(), 0), max(changes.max(), 0)
    margin = 0.04 * (high - low) or 0.01
    scale = {"domain": [low - margin, high + margin], "nice": False}
    axis = {"labelExpr": "datum.value ? format(datum.value, '+.3~p') : '0'", "tickCount": 7}
    return vega.amounts(field, "Change in time", scale=scale, axis=axis)


def _bars(current: Source, pairs: pd.DataFrame) -> Json:
    values = []
    for pair in pairs.to_dict("records"):
        point = current.name_of(pair["after"]) if len(current) > 1 else "time"
        before, after = format_time(pair["before_us"]), format_time(pair["after_us"])
        text = f"{pair['change']:+.2%}, from {before} to {after}"
        values.append({"point": point, "change": pair["change"], "verdict": pair["verdict"], "text": text})
    bar = {"x": _change(pairs["change"], "change"), "color": _colour(), "tooltip": {"field": "point"}}
    return vega.labelled_bars([row["point"] for row in values], "point", bar) | {
        "width": 380,
        "data": {"values": values},
    }


def _histogram(pairs: pd.DataFrame) -> Json:
    """A histogram of the changes. Bins meet at zero, so none holds both faster and slower points."""
    width = (max(pairs["change"].max(), 0) - min(pairs["change"].min(), 0)) / _BINS or 0.001
    starts = (np.floor(pairs["change"] / width)).mask(pairs["verdict"] == "unchanged", -0.5) * width
    counts = pairs.assign(start=starts).groupby(["verdict", "start"], as_index=False).size()
    bins = counts.assign(end=counts["start"] + width)
    encoding = {
        "x": _change(pd.concat([bins["start"], bins["end"]]), "start"),
        "x2": {"field": "end"},
        "y": vega.amounts("size", "Points", axis={"tickCount": 4}),
        "y2": {"datum": 0},
        "color": _colour(),
        "tooltip": {"field": "size"},
    }
    mark = {"type": "rect", "stroke": "white", "strokeWidth": 0.5, "minBandSize": 1}
    size = {"width": 380, "height": 130}
    return size | {"data": {"values": bins.to_dict("records")}, "mark": mark, "encoding": encoding}
