"""The steps of chosen points, along time."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sim.base.units import format_time
from sim.results.charts import COLOURS, Section
from sim.studies.report import vega
from sim.studies.report.link_use import panel_of
from sim.studies.report.selected_points import SelectedPoint
from sim.studies.report.vega import Json

_WIDTH = 760
_MOST_TRACKS_APART = 20
_MOST_TRACKS = 64
_MOST_BOXES_IN_ALL = 12_000
_BOXES_ON_A_TRACK = (40, 300)
_COMPUTE_COLOUR, _LOCAL_COLOUR = "#b6bcc6", "#4b5563"
_TRACK = ["first_rank", "stream", "part"]


def timeline_section(selection: Sequence[SelectedPoint]) -> Section | None:
    notes = ["A box is a step, from when its last rank reaches it to when its last rank is through."]
    selection = [each for each in selection if not each.is_training]
    levels = list(dict.fromkeys(row["level"] for each in selection for row in each.levels))
    drawn = [(each, steps) for each in selection if len(steps := _on_tracks(each.steps, levels, notes))]
    if not drawn:
        return None
    ends_us = [each.span_us for each, _ in drawn]
    if any(each.span_us > 1.001 * each.time_us for each, _ in drawn):
        notes.append("The timeline holds all that was profiled, and the time in its title is one mean step.")
    longest_us = max(ends_us)
    if longest_us > 10 * min(ends_us):
        longest_us = 0
        notes.append("Each point has its own time scale.")
    tracks = sum(steps["track"].max() + 1 for _, steps in drawn)
    most = int(np.clip(_MOST_BOXES_IN_ALL // tracks, *_BOXES_ON_A_TRACK))
    panels = []
    for (selected, steps), end_us in zip(drawn, ends_us, strict=True):
        scale_us = longest_us or end_us
        boxes = _boxes(steps, scale_us, most)
        if len(boxes) < len(steps):
            notes.append("Steps too short to tell apart are merged, and the gaps between them are left out.")
        panels.append(_chart(selected, boxes, scale_us, levels))
    return Section("Step timeline", list(dict.fromkeys(notes)), {"vconcat": panels})


def _on_tracks(steps: pd.DataFrame, levels: list[str], notes: list[str]) -> pd.DataFrame:
    """The steps that take time. `part` counts through compute, levels, local work and measured transfers."""
    steps = steps[steps["end_us"] > steps["start_us"]]
    level = pd.Index(levels).get_indexer(pd.Index(steps["level"]))
    part = np.where(level >= 0, level + 1, np.where(steps["kind"] == "compute", 0, len(levels) + 1))
    part = np.where(steps["kind"] == "transfer", len(levels) + 2, part)
    steps = steps.assign(part=part, stream=pd.Categorical(steps["stream"], steps["stream"].unique()))
    if steps.groupby(_TRACK, observed=True).ngroups > _MOST_TRACKS_APART:
        notes.append("A rank's streams share their tracks here; --trace keeps them apart.")
        steps = steps.assign(stream="")
    steps = steps.assign(track=steps.groupby(_TRACK, observed=True).ngroup())
    if (steps["track"] >= _MOST_TRACKS).any():
        notes.append(f"Only the first {_MOST_TRACKS} tracks are shown.")
    return steps[steps["track"] < _MOST_TRACKS]


def _boxes(steps: pd.DataFrame, scale_us: float, most: int) -> pd.DataFrame:
    """On a track with more than `most` steps, those that start in one grain of time become one box."""
    steps = steps.sort_values(["track", "start_us"], kind="stable")
    is_crowded = steps.groupby("track")["track"].transform("size") > most
    box = np.where(is_crowded, steps["start_us"] * most // scale_us, np.arange(len(steps)))
    steps = steps.assign(box=box, taken_us=steps["end_us"] - steps["start_us"], steps=1)
    firsts = dict.fromkeys([*_TRACK, "operation", "label", "start_us"], "first")
    return steps.groupby(["track", "box"]).agg(firsts | {"end_us": "max", "taken_us": "sum", "steps": "sum"})


def _chart(selected: SelectedPoint, boxes: pd.DataFrame, scale_us: float, levels: list[str]) -> Json:
    parts = ["compute", *levels, "local work", "measured transfer"]
    colours = [_COMPUTE_COLOUR, *(COLOURS[at % len(COLOURS)] for at in range(len(levels))), _LOCAL_COLOUR]
    colours.append(COLOURS[len(levels) % len(COLOURS)])
    has_cohorts, has_streams = (boxes[name].nunique() > 1 for name in ("first_rank", "stream"))
    values = []
    for box in boxes.to_dict("records"):
        track = f"from rank {box['first_rank']}, " * has_cohorts + f"{box['stream']}: " * has_streams
        taken_us = min(box["taken_us"], box["end_us"] - box["start_us"])
        more = f" and {box['steps'] - 1:,} more steps" * (box["steps"] > 1)
        values.append(
            {
                "track": track + parts[box["part"]],
                "colour": colours[box["part"]],
                "start": vega.rounded(box["start_us"]),
                "end": vega.rounded(box["start_us"] + max(taken_us, 0.4 * scale_us / _WIDTH)),
                "edge": int(box["steps"] == 1 and taken_us > 4 * scale_us / _WIDTH),
                "tip": f"{box['operation']}, {box['label']}{more}: {format_time(taken_us)}",
            }
        )
    tracks = list(dict.fromkeys(value["track"] for value in values))
    encoding = {
        "x": vega.times("start", None) | {"scale": {"domain": [0, scale_us], "nice": False}},
        "x2": {"field": "end"},
        "y": vega.names("track", tracks, axis={"ticks": False}),
        "color": {"field": "colour", "type": "nominal", "scale": None},
        "strokeOpacity": {"field": "edge", "type": "quantitative", "scale": None},
        "tooltip": vega.TOOLTIP,
    }
    chart = {
        "width": _WIDTH,
        "mark": {"type": "bar", "stroke": "white", "strokeWidth": 1},
        "encoding": encoding,
    }
    return panel_of(selected, values, (22 if len(tracks) <= _MOST_TRACKS_APART else 15) * len(tracks)) | chart
