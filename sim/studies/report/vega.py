"""Pieces of Vega-Lite that the charts share. Users' text goes only in cells and titles."""

import json
from collections.abc import Sequence
from math import log
from typing import Any

import numpy as np

from sim.base.types import Floats
from sim.base.units import format_size
from sim.results.cells import format_swept
from sim.results.charts import COLOURS, INK
from sim.studies.report.source import Key

Json = dict[str, Any]

WIDTH = 620
TOOLTIP = {"field": "tip"}

_LOG_SPREAD = 16
_MOST_TICKS = 9
_MOST_SWEPT_TICKS = 32
_TIME_LABEL = (
    "datum.value == 0 ? '0' : datum.value >= 1e6 ? format(datum.value / 1e6, '~g') + ' s' : "
    "datum.value >= 1e3 ? format(datum.value / 1e3, '~g') + ' ms' : format(datum.value, '~g') + ' us'"
)


def names(field: str, order: Sequence[str], title: str | None = None, **more: Any) -> Json:
    """A channel for labels, in this order."""
    return {"field": field, "type": "nominal", "title": title, "scale": {"domain": list(order)}, **more}


def colours(field: str, order: Sequence[str], title: str | None, palette: Sequence[str] = COLOURS) -> Json:
    scale = {"domain": list(order), "range": [palette[at % len(palette)] for at in range(len(order))]}
    return {"field": field, "type": "nominal", "title": title, "scale": scale}


def amounts(field: str, title: str | None, **more: Any) -> Json:
    return {"field": field, "type": "quantitative", "title": title, **more}


def times(field: str, title: str | None, extent_us: tuple[float, float] | None = None) -> Json:
    """A channel for microseconds. It is logarithmic if an extent is given and wide."""
    axis: Json = {"labelExpr": _TIME_LABEL, "tickCount": 6}
    if extent_us is None or not 0 < extent_us[0] * _LOG_SPREAD <= extent_us[1]:
        return amounts(field, title, axis=axis)
    low, high = extent_us[0] / 1.3, extent_us[1] * 1.3
    steps = (1,) if high > 1000 * low else (1, 2, 5)
    powers = range(int(np.floor(np.log10(low))), int(np.log10(high)) + 1)
    axis["values"] = [
        tick for power in powers for step in steps if low <= (tick := step * 10.0**power) <= high
    ]
    return amounts(field, title, axis=axis | {"tickCount": 99}, scale={"type": "log", "domain": [low, high]})


def along(field: str, key: Key, width: int) -> Json:
    """A channel for a key's numbers, with ticks at the values swept if they are few, else at round ones."""
    numbers = np.zeros(1) if key.numbers is None else key.numbers
    positive, gaps = numbers[numbers > 0], np.diff(numbers)
    scale: Json = {"nice": False, "padding": 12, "domain": [float(numbers[0]), float(numbers[-1])]}
    is_wide = len(positive) > 2 and positive[-1] >= _LOG_SPREAD * positive[0] and gaps[-1] > 3 * gaps[0]
    if is_wide:
        scale |= {"type": "log"} if numbers[0] > 0 else {"type": "symlog", "constant": float(positive[0])}
    most = min(_MOST_TICKS, width // 56)
    if len(numbers) > _MOST_SWEPT_TICKS:
        numbers = _round_numbers(
            positive if is_wide else numbers, 2 if key.kind == "size" else 10, is_wide, most
        )
    spots = np.log(np.maximum(numbers, positive[0] / 2)) if is_wide else numbers
    kept = [0]
    for index in range(1, len(numbers)):
        if spots[index] - spots[kept[-1]] >= 0.999 * (spots[-1] - spots[0]) / most:
            kept.append(index)
    ticks = numbers[kept].tolist()
    labels = [format_size(at) if key.kind == "size" else format_swept(key.kind, _whole(at)) for at in ticks]
    label = f"{json.dumps(labels)}[indexof({json.dumps(ticks)}, datum.value)]"
    axis = {"values": ticks, "tickCount": 99, "labelExpr": label, "labelFlush": False}
    return amounts(field, key.name, scale=scale, axis=axis)


def _round_numbers(numbers: Floats, base: float, is_log: bool, most: int) -> Floats:
    low, high = numbers[0], numbers[-1]
    if is_log:
        return base ** np.arange(np.ceil(log(low, base)), log(high, base) + 1e-9)
    unit = base ** np.floor(log((high - low) / most, base))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * most >= high - low)
    return np.asarray(step * np.arange(np.ceil(low / step), high / step + 1e-9))


def _whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def labelled_bars(order: Sequence[str], field: str, bar: Json) -> Json:
    """A bar for each of the labels in `field`, with the field `text` in a column to the right."""
    text = {"type": "text", "align": "left", "x": "width", "dx": 10, "color": INK}
    layers = [
        {"mark": {"type": "bar"}, "encoding": bar},
        {"mark": text, "encoding": {"text": {"field": "text"}}},
    ]
    y = names(field, order, axis={"ticks": False, "domain": False})
    return {"height": 22 * len(order), "encoding": {"y": y}, "layer": layers}


def rounded(value: float) -> float | None:
    """The number to six digits, which keeps a page small."""
    return float(f"{value:.6g}") if np.isfinite(value) else None
