"""A training iteration along time: each pipeline stage with its forward and backward passes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sim.base.units import format_time
from sim.results.charts import COLOURS, GREY, Section
from sim.studies.report import vega
from sim.studies.report.link_use import panel_of
from sim.studies.report.selected_points import SelectedPoint
from sim.studies.report.vega import Json
from sim.workloads.training.iteration import MAIN

_WIDTH = 900
_MOST_BOXES_IN_ALL = 16_000
_DIGIT_PIXELS = 6.5
_SECOND_STREAM = ", overlapped"
_KINDS = {
    "forward and backward together": (r".* with ", COLOURS[4]),
    "forward": (r"forward ", COLOURS[0]),
    "backward": (r"backward ", COLOURS[2]),
    "backward, input gradient": (r"input gradient ", COLOURS[6]),
    "backward, weight gradient": (r"weight gradient ", COLOURS[8]),
    "gradient reduction": (r"gradients of (backward|weight)|finish gradients", COLOURS[1]),
    "weight gathering": (r"weights for ", COLOURS[3]),
    "optimizer": (r"optimizer", GREY),
}
"""For each kind of box, how the names of its operations start, and its colour. The first that fits counts."""


def stages_section(selection: Sequence[SelectedPoint]) -> Section | None:
    drawn = [
        (each, boxes) for each in selection if each.is_training and len(boxes := _passes(each.operations))
    ]
    if not drawn:
        return None
    notes = [
        "A box is a pass, with the communication inside it, and its number is the micro-batch. "
        "In a gap the stage waits for another stage, or exchanges data with it."
    ]
    scale_us = max(each.span_us for each, _ in drawn)
    if scale_us > 10 * min(each.span_us for each, _ in drawn):
        scale_us = 0
        notes.append("Each point has its own time scale.")
    kinds = [kind for kind in _KINDS if any((boxes["kind"] == kind).any() for _, boxes in drawn)]
    panels, most = [], _MOST_BOXES_IN_ALL // len(drawn)
    for selected, boxes in drawn:
        own_scale_us = scale_us or selected.span_us
        if len(boxes) > most:
            boxes = _merged(boxes, own_scale_us * boxes.groupby(["track", "kind"]).ngroups / most)
            notes.append("Passes too short to tell apart are summed by kind, over short stretches of time.")
        panels.append(_chart(selected, boxes, own_scale_us, kinds))
    return Section("Timeline of the pipeline stages", list(dict.fromkeys(notes)), {"vconcat": panels})


def _passes(operations: pd.DataFrame) -> pd.DataFrame:
    """The operations of single stages, in the order of their tracks. The parts of a pass become one box."""
    names = operations["operation"].str.replace(r", part \d+\Z", "", regex=True)
    order = ["gradient reduction", "weight gathering", *_KINDS]
    kind = np.select([names.str.match(_KINDS[kind][0]).to_numpy(bool) for kind in order], order, "")
    rows = operations.assign(operation=names, kind=kind, is_second=operations["stream"] != MAIN)
    rows = rows[(rows["kind"] != "") & (rows["end_us"] > rows["start_us"])]
    rows = rows.sort_values(["first_rank", "is_second", "start_us"], kind="stable")
    stage = pd.Series(pd.factorize(rows["first_rank"])[0], rows.index).astype(str)
    rows = rows.assign(track="stage " + stage + np.where(rows["is_second"], _SECOND_STREAM, ""))
    follows = rows["start_us"] <= rows["end_us"].shift() * (1 + 1e-9)
    goes_on = follows & (rows[["track", "operation"]] == rows[["track", "operation"]].shift()).all(axis=1)
    firsts = dict.fromkeys(["track", "kind", "operation", "start_us"], "first")
    return rows.groupby((~goes_on).cumsum()).agg(firsts | {"end_us": "max"})


def _merged(boxes: pd.DataFrame, grain_us: float) -> pd.DataFrame:
    """In each grain of time a track gets one box of each kind, as long as those that it replaces."""
    boxes = boxes.assign(grain=boxes["start_us"] // grain_us, taken_us=boxes["end_us"] - boxes["start_us"])
    sums = boxes.groupby(["track", "grain", "kind"], sort=False, as_index=False).agg(
        taken_us=("taken_us", "sum"), start_us=("start_us", "min"), count=("kind", "size")
    )
    grains = sums.groupby(["track", "grain"], sort=False)
    ends_us = grains["start_us"].transform("min") + grains["taken_us"].cumsum()
    names = sums["kind"] + " × " + sums["count"].astype(str)
    return sums.assign(start_us=ends_us - sums["taken_us"], end_us=ends_us, operation=names)


def _chart(selected: SelectedPoint, boxes: pd.DataFrame, scale_us: float, kinds: list[str]) -> Json:
    numbers = boxes["operation"].str.extract(r"\A(?:forward|backward|\w+ gradient) (\d+),")[0].fillna("")
    values = []
    for box, number in zip(boxes.to_dict("records"), numbers, strict=True):
        taken_us = box["end_us"] - box["start_us"]
        pixels = taken_us / scale_us * _WIDTH
        values.append(
            {
                "track": box["track"],
                "kind": box["kind"],
                "start": vega.rounded(box["start_us"]),
                "end": vega.rounded(box["end_us"]),
                "edge": int(pixels > 3),
                "text": number if pixels > _DIGIT_PIXELS * len(number) + 1 else "",
                "tip": f"{box['operation']}: {format_time(taken_us)}",
            }
        )
    tracks = list(dict.fromkeys(boxes["track"]))
    time = vega.times("start", None) | {"scale": {"domain": [0, scale_us], "nice": False}}
    colour = vega.colours("kind", kinds, None, [_KINDS[kind][1] for kind in kinds])
    bars = {
        "x": time,
        "x2": {"field": "end"},
        "color": colour | {"legend": {"orient": "top"}},
        "strokeOpacity": {"field": "edge", "type": "quantitative", "scale": None},
        "tooltip": vega.TOOLTIP,
    }
    labels = {
        "transform": [{"filter": "datum.text"}, {"calculate": "(datum.start + datum.end) / 2", "as": "at"}],
        "mark": {"type": "text", "color": "white", "fontSize": 10},
        "encoding": {"x": time | {"field": "at"}, "text": {"field": "text"}, "tooltip": vega.TOOLTIP},
    }
    boxes_mark = {"type": "bar", "stroke": "white", "strokeWidth": 0.6}
    return panel_of(selected, values, (22 if len(tracks) <= 16 else 14) * len(tracks)) | {
        "width": _WIDTH,
        "encoding": {"y": vega.names("track", tracks, axis={"ticks": False})},
        "layer": [{"mark": boxes_mark, "encoding": bars}, labels],
    }
