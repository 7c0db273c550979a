"""Pieces of Vega-Lite that the charts share. Users' text goes only in cells and titles."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from sim.base.units import format_size
from sim.results.cells import spell_swept
from sim.results.charts import COLOURS
from sim.results.report.keys import Key

Json = dict[str, Any]

WIDTH = 620
TOOLTIP = {"field": "tip"}

_LOG_SPREAD = 16
_MOST_TICKS = 9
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
    """A channel for a key's numbers, with ticks at values that were swept."""
    numbers = np.zeros(1) if key.numbers is None else key.numbers
    positive, gaps = numbers[numbers > 0], np.diff(numbers)
    scale: Json = {"zero": False, "nice": False, "padding": 12}
    spots = numbers
    if len(positive) > 2 and positive[-1] >= _LOG_SPREAD * positive[0] and gaps[-1] > 3 * gaps[0]:
        is_log = len(positive) == len(numbers)
        scale |= {"type": "log"} if is_log else {"type": "symlog", "constant": float(positive[0])}
        spots = np.log(numbers if is_log else 1 + np.abs(numbers) / positive[0])
    room = (spots[-1] - spots[0]) / min(_MOST_TICKS, width // 56)
    kept = [0]
    for index in range(1, len(numbers)):
        if spots[index] - spots[kept[-1]] >= 0.999 * room:
            kept.append(index)
    ticks = numbers[kept].tolist()
    labels = json.dumps(
        [format_size(at) if key.kind == "size" else spell_swept(key.kind, at) for at in ticks]
    )
    label = f"{labels}[indexof({json.dumps(ticks)}, datum.value)]"
    axis = {"values": ticks, "tickCount": 99, "labelExpr": label, "labelFlush": False}
    return amounts(field, key.name, scale=scale, axis=axis)


def rounded(value: float) -> float | None:
    """Six digits keep a page small."""
    return float(f"{value:.6g}") if np.isfinite(value) else None
