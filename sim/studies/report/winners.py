"""The map of which policy wins where."""

from typing import Any

import numpy as np
import pandas as pd

from sim.results.charts import COLOURS, Section
from sim.studies.report import vega
from sim.studies.report.source import Key, Source, combined, drawable, fitting
from sim.studies.report.vega import Json

_MOST_COLUMNS = 16
_MOST_ROWS = 16
_TIE = 1e-6
_TIED = -1
_TIE_COLOUR = "#9aa1ad"


def winners_section(source: Source) -> Section | None:
    policy, others, _ = source.roles
    free = drawable(others, policy)
    if policy is None or not free or not source.ok.any():
        return None
    notes: list[str] = []
    y, rest = fitting(free[1:], len(source), _MOST_ROWS)
    x, y = free[0].at_most(_MOST_COLUMNS, notes), y.at_most(_MOST_ROWS, notes)
    shown = policy.at_most(len(COLOURS), notes)
    contests = _contests(source, policy, combined(others, len(source)))
    rows = contests["row"].to_numpy()
    winner = np.where(contests["lead"] <= _TIE, _TIED, shown.codes[rows])
    contests = contests.assign(x=x.codes[rows], y=y.codes[rows], winner=winner)
    wins = contests.groupby(["x", "y", "winner"], as_index=False).agg(
        wins=("row", "size"), lead=("lead", "max")
    )
    wins["contests"] = wins.groupby(["x", "y"])["wins"].transform("sum")
    cells = wins.sort_values("wins", ascending=False, kind="stable").drop_duplicates(["x", "y"])
    if is_pooled := bool((cells["contests"] > 1).any()):
        pooled = ", ".join(key.name for key in others if key in rest or key not in free)
        notes.append(
            f"A cell holds up to {cells['contests'].max():,} contests{pooled and ', over '}{pooled}. "
            "It shows who won the most, and what share."
        )
    else:
        notes.append("A cell shows the fastest, and how many times as long the runner-up takes.")
    values = [_cell(cell, x, y, shown, is_pooled) for cell in cells.itertuples()]
    return Section(f"Which {policy.name} wins where", notes, _map(values, x, y, shown))


def _contests(source: Source, policy: Key, place: Key) -> pd.DataFrame:
    """For each combination of the other keys, the fastest row and the runner-up's extra time, as a share."""
    columns = {"place": place.codes, "policy": policy.codes, "time_us": source.times_us}
    rows = (
        pd.DataFrame(columns).dropna().sort_values(["place", "time_us"]).drop_duplicates(["place", "policy"])
    )
    second_us = rows.groupby("place")["time_us"].shift(-1)
    lead = (second_us / rows["time_us"] - 1).mask(second_us == rows["time_us"], 0)
    return rows.assign(row=rows.index, lead=lead).drop_duplicates("place")


def _cell(cell: Any, x: Key, y: Key, policy: Key, is_pooled: bool) -> Json:
    winner = "a tie" if cell.winner == _TIED else policy.labels[cell.winner]
    if is_pooled:
        text, tip = f"{cell.wins / cell.contests:.0%}", f"{cell.wins:,} of {cell.contests:,}"
    elif np.isnan(cell.lead):
        text, tip = "only", "no other is ok here"
    else:
        text, tip = (
            "tie" if cell.winner == _TIED else f"{1 + cell.lead:#.{3 + (cell.lead < 0.01)}g}×",
            f"{1 + cell.lead:.4f}×",
        )
    place = ", ".join(filter(None, (x.labels[cell.x], y.labels[cell.y])))
    labels = {"x": x.labels[cell.x], "y": y.labels[cell.y], "winner": winner}
    return labels | {"text": text, "tip": f"{place}: {winner} ({tip})"}


def _map(values: list[Json], x: Key, y: Key, policy: Key) -> Json:
    colour = vega.colours("winner", policy.labels, policy.name)
    if any(cell["winner"] not in policy.labels for cell in values):
        colour = vega.colours(
            "winner", [*policy.labels, "a tie"], policy.name, [*COLOURS[: policy.count], _TIE_COLOUR]
        )
    step = min(max(vega.WIDTH // x.count, 44), 110)
    bare = {"ticks": False, "domain": False, "labelPadding": 6}
    upright = {"titleAngle": 0, "titleAlign": "right", "titleX": -6, "titleY": -4, "titleBaseline": "bottom"}
    angle = 0 if max(map(len, x.labels)) * 6.2 < step else -35
    encoding = {
        "x": vega.names("x", x.labels, x.name, axis=bare | {"labelAngle": angle}),
        "y": vega.names(
            "y", y.labels[:: 1 if y.numbers is None else -1], y.name or None, axis=bare | upright
        ),
        "tooltip": vega.TOOLTIP,
    }
    layers = [
        {"mark": {"type": "rect", "stroke": "white", "strokeWidth": 2}, "encoding": {"color": colour}},
        {
            "mark": {"type": "text", "color": "white", "fontWeight": "bold"},
            "encoding": {"text": {"field": "text"}},
        },
    ]
    size = {"width": step * x.count, "height": (44 if y.count < 4 else 30) * y.count}
    return size | {"data": {"values": values}, "encoding": encoding, "layer": layers}
