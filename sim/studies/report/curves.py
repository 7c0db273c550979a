"""A figure against the swept keys: lines along a number, or bars where there is none."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.types import Floats
from sim.base.units import format_time
from sim.results.charts import COLOURS, GREY, INK, Section
from sim.studies.report import vega
from sim.studies.report.source import Key, Source, combined, drawable, fitting
from sim.studies.report.vega import Json

_MOST_X = 128
_MOST_BARS = 24
_MOST_PANELS = 12
_MOST_DOTS = 32
_LABEL_PIXELS = 64


class _Figure(NamedTuple):
    title: str
    values: Floats
    bounds: Floats
    format: Callable[[float], str] = format_time

    def channel(self, extent: tuple[float, float] | None = None) -> Json:
        if self.format is format_time:
            return vega.times("y", self.title, extent)
        return vega.amounts("y", self.title, axis={"tickCount": 6})


def time_section(source: Source) -> Section | None:
    return _section(source, _Figure("Time", source.times_us, _bounds_us(source)))


def bandwidth_section(source: Source) -> Section | None:
    busbw = source.figures("busbw_gb_per_s")
    best = busbw * source.times_us / _bounds_us(source)
    return _section(source, _Figure("Bus bandwidth (GB/s)", busbw, best, "{:.4g} GB/s".format))


def exposed_section(source: Source) -> Section | None:
    exposed_us = source.figures("exposed_comm_us")
    return _section(source, _Figure("Exposed communication", exposed_us, np.full(len(source), np.nan)))


def _bounds_us(source: Source) -> Floats:
    bounds_us = source.figures("bound_us")
    return np.where(bounds_us > 0, bounds_us, np.nan)


def _section(source: Source, figure: _Figure) -> Section | None:
    if np.isnan(figure.values).all():
        return None
    policy, others, _ = source.roles
    notes, nothing = list[str](), combined([], len(source))
    free = drawable(others, policy)
    x = free.pop(0) if free else policy or nothing
    is_line = x.numbers is not None and x.count > 2
    if policy is None or policy is x:
        free.sort(key=lambda key: key.numbers is not None)
        series = free.pop(0) if free else nothing
    else:
        series = policy
    panel, pooled = fitting(free, len(source), _MOST_PANELS)
    averaged = [key.name for key in others if key in pooled or key not in (x, series, *free)]
    x = x.at_most(_MOST_X, notes) if is_line else replace(x.at_most(_MOST_BARS, notes), numbers=None)
    series, panel = series.at_most(len(COLOURS), notes), panel.at_most(_MOST_PANELS, notes)
    marks = _marks(figure, x, series, panel)
    if (most := marks["points"].max()) > 1:
        over = f", over {', '.join(averaged)}" if averaged else ""
        spread = "band" if is_line else "whisker"
        notes.append(f"Each mark is the median of up to {most:,} points{over}; its {spread} spans them all.")
    if marks["bound"].notna().any():
        shape = "dashed line" if is_line else "dark tick"
        notes.append(f"The {shape} is the bound: the best that any algorithm could do on the nominal links.")
    width = vega.WIDTH if panel.count == 1 else 400 if panel.count in (2, 4) else 250
    chart = (_lines if is_line else _bars)(figure, marks, x, series, width)
    data = {"data": {"values": [_row(figure, mark, x, series, panel) for mark in marks.itertuples()]}}
    if panel.count > 1:
        facet = {"field": "panel", "type": "nominal", "sort": panel.labels, "title": panel.name}
        chart = {"facet": facet, "columns": 2 if width == 400 else 3, "spec": chart}
        chart["resolve"] = {"axis": {"x": "independent"}}
    return Section(
        figure.title.removesuffix(" (GB/s)") + (f" by {x.name}" if x.name else ""), notes, data | chart
    )


def _marks(figure: _Figure, x: Key, series: Key, panel: Key) -> pd.DataFrame:
    codes = {"panel": panel.codes, "series": series.codes, "x": x.codes}
    rows = pd.DataFrame({**codes, "value": figure.values, "bound": figure.bounds}).dropna(subset="value")
    return rows.groupby(list(codes), as_index=False).agg(
        y=("value", "median"),
        low=("value", "min"),
        high=("value", "max"),
        points=("value", "size"),
        bound=("bound", "median"),
    )


def _row(figure: _Figure, mark: Any, x: Key, series: Key, panel: Key) -> Json:
    labels = [panel.labels[mark.panel], series.labels[mark.series], x.labels[mark.x]]
    bound = "" if np.isnan(mark.bound) else f" (bound {figure.format(mark.bound)})"
    return {
        "panel": labels[0],
        "series": labels[1],
        "x": labels[2] if x.numbers is None else float(x.numbers[mark.x]),
        **{name: vega.rounded(getattr(mark, name)) for name in ("y", "low", "high")},
        "bound": vega.rounded(mark.bound),
        "text": figure.format(mark.y),
        "tip": f"{', '.join(filter(None, labels)) or figure.title}: {figure.format(mark.y)}{bound}",
    }


def _colour(series: Key) -> Json:
    return {"color": vega.colours("series", series.labels, series.name)} if series.count > 1 else {}


def _lines(figure: _Figure, marks: pd.DataFrame, x: Key, series: Key, width: int) -> Json:
    least = np.clip(
        np.nan_to_num(marks["bound"].min(), nan=np.inf), marks["low"].min() / 4, marks["low"].min()
    )
    extent = (float(least), float(marks["high"].max()))
    y = figure.channel(extent)
    colour, layers = _colour(series), list[Json]()
    if (marks["points"] > 1).any():
        band = {"y": y | {"field": "low"}, "y2": {"field": "high"}}
        layers.append({"mark": {"type": "area", "opacity": 0.13}, "encoding": band | colour})
    if marks["bound"].notna().any():
        bounds = marks.groupby(["panel", "x"])["bound"]
        is_common = not (bounds.max() > 1.001 * bounds.min()).any()
        dash = {"datum": "bound", "scale": {"range": [[5, 4]]}, "legend": {"symbolStrokeColor": GREY}}
        line = {"y": y | {"field": "bound", "aggregate": "min"}, "strokeDash": dash}
        mark = {"type": "line", "strokeWidth": 1.3, "color": GREY, "clip": True}
        layers.append({"mark": mark, "encoding": line if is_common else line | colour})
    dot = {"type": "circle", "size": 45, "opacity": 1 if x.count <= _MOST_DOTS else 0}
    layers.append({"mark": {"type": "line", "strokeWidth": 2.2}, "encoding": {"y": y} | colour})
    layers.append({"mark": dot, "encoding": {"y": y, "tooltip": vega.TOOLTIP} | colour})
    size = {"width": width, "height": 260 if width > 250 else 190}
    return size | {"encoding": {"x": vega.along("x", x, width)}, "layer": layers}


def _bars(figure: _Figure, marks: pd.DataFrame, x: Key, series: Key, width: int) -> Json:
    length = figure.channel()
    most = 1.15 * np.nanmax([marks["high"].max(), marks["bound"].max(), 1e-9])
    length["scale"] = {"domain": [0, most]}
    encoding = {"y": vega.names("x", x.labels, axis={"ticks": False}), "tooltip": vega.TOOLTIP}
    if series.count > 1:
        encoding["yOffset"] = vega.names("series", series.labels)
    layers: list[Json] = [{"mark": {"type": "bar"}, "encoding": {"x": length} | _colour(series)}]
    if (marks["points"] > 1).any():
        whisker = {"x": length | {"field": "low"}, "x2": {"field": "high"}}
        layers.append({"mark": {"type": "rule", "color": INK}, "encoding": whisker})
    if marks["bound"].notna().any():
        tick = {"type": "tick", "color": INK, "thickness": 2, "opacity": 1}
        layers.append({"mark": tick, "encoding": {"x": length | {"field": "bound"}}})
    text = {"type": "text", "align": "left", "dx": 5, "color": INK}
    # A label goes past a bound's tick that would otherwise strike it through.
    is_struck = f"datum.bound > datum.high && datum.bound < datum.high + {most * _LABEL_PIXELS / width}"
    place = {"calculate": f"{is_struck} ? datum.bound : datum.high", "as": "end"}
    label = {"x": length | {"field": "end"}, "text": {"field": "text"}}
    layers.append({"transform": [place], "mark": text, "encoding": label})
    height = x.count * (10 + 18 * series.count)
    return {"width": width, "height": height, "encoding": encoding, "layer": layers}
