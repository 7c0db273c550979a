"""Inside chosen points: link use by level and by kind of link, and the ranks that hold the others up."""

from collections.abc import Sequence

from sim.base.units import format_size, format_time
from sim.results.charts import COLOURS, Section
from sim.studies.report import vega
from sim.studies.report.selected_points import SelectedPoint
from sim.studies.report.vega import Json
from sim.studies.report.words import position_in_words

_MOST_SLOW_RANKS = 8
_PARTS = {"data on the wire": COLOURS[0], "latency": COLOURS[1]}
_CAUSES = {"slow links": "slow_links_us", "late start": "late_us", "slow compute": "slow_compute_us"}
_USES = {"all links": COLOURS[0], "the busiest link": "#a9c7ea"}


def links_section(selection: Sequence[SelectedPoint]) -> Section | None:
    selection = [each for each in selection if any(row["steps"] for row in each.levels)]
    if not selection:
        return None
    notes = [
        "A bar is the share of the time in which the level works for its busiest rank.",
        "Beside it are the bytes carried, and their share of what all the level's links could have carried.",
    ]
    return Section(
        "Link use by level", notes, {"vconcat": [_links(each, each is selection[-1]) for each in selection]}
    )


def _limits(selected: SelectedPoint, times_us: Sequence[float]) -> bool:
    """Whether the longest of these times of the network may be called the bottleneck.

    It must be longer than the compute, and together they must fill half of the run.
    """
    return max(times_us) > selected.compute_share * selected.span_us and 2 * sum(times_us) >= selected.span_us


def _links(selected: SelectedPoint, is_last: bool) -> Json:
    levels, values = selected.levels, list[Json]()
    limits = _limits(selected, [row["active_us"] for row in levels])
    for row in levels:
        spent_us = (row["busy_us"], row["active_us"] - row["busy_us"])
        text = (
            f"{format_size(row['size_bytes'])}, link use {row['link_use']:.1%}"
            if row["steps"]
            else "not used"
        )
        if row["bottleneck"] and limits:
            text += ", the bottleneck" + " (by its latency)" * (spent_us[1] > spent_us[0])
        for order, (part, part_us) in enumerate(zip(_PARTS, spent_us, strict=True)):
            cells = {
                "level": row["level"],
                "part": part,
                "order": order,
                "share": part_us / (selected.span_us or 1),
            }
            values.append(cells | {"text": "" if order else text, "tip": f"{part}: {format_time(part_us)}"})
    return _shares(selected, values, [row["level"] for row in levels], "level", _PARTS, is_last)


def _shares(
    selected: SelectedPoint,
    values: list[Json],
    names: list[str],
    field: str,
    parts: dict[str, str],
    is_last: bool,
) -> Json:
    """A bar for each name, made of the parts' shares of the point's time."""
    axis = {"format": "%", "tickCount": 5, "labels": is_last, "ticks": False, "domain": False}
    bar = {
        "x": vega.amounts("share", None, scale={"domain": [0, 1]}, axis=axis),
        "color": vega.colours("part", list(parts), None, list(parts.values()))
        | {"legend": {"orient": "top"}},
        "order": {"field": "order"},
        "tooltip": vega.TOOLTIP,
    }
    bars = vega.labelled_bars(names, field, bar)
    panel = panel_of(selected, values, bars["height"])
    if selected.compute_share:
        panel["title"]["subtitle"] = f"Compute takes {selected.compute_share:.0%} of the time."
    return panel | bars | {"width": 480}


def link_kinds_section(selection: Sequence[SelectedPoint]) -> Section | None:
    """Drawn where ranks share links. Elsewhere a level has one kind of link, and its own chart shows it."""
    drawn = [each for each in selection if any(row["size_bytes"] for row in each.links)]
    if not any(row["link_kind"] in ("card", "uplink") for each in drawn for row in each.links):
        return None
    panels = [_link_kinds(each, each is drawn[-1]) for each in drawn]
    notes = [
        "The share of the time in which the busiest link of each kind carries data.",
        "The darker part is the use of all such links together: their bytes over their capacity.",
    ]
    return Section("Load of links, ports, cards and uplinks", notes, {"vconcat": panels})


def _link_kinds(selected: SelectedPoint, is_last: bool) -> Json:
    names, values = [f"{row['level']} {row['link_kind']}s" for row in selected.links], list[Json]()
    limits = _limits(selected, [row["busy_us"] for row in selected.links])
    for name, row in zip(names, selected.links, strict=True):
        text = (
            f"{format_size(row['size_bytes'])}, busiest {row['busiest_use']:.1%}, all {row['link_use']:.1%}"
        )
        text = text + ", the bottleneck" * (row["bottleneck"] and limits) if row["size_bytes"] else "not used"
        tip = f"busiest, at rank {row.get('busiest_rank')}: {format_time(row['busy_us'])}"
        shares = (row["link_use"], max(row["busiest_use"] - row["link_use"], 0.0))
        for order, (part, share) in enumerate(zip(_USES, shares, strict=True)):
            cells = {"links": name, "part": part, "order": order, "share": share}
            values.append(cells | {"text": "" if order else text, "tip": tip})
    return _shares(selected, values, names, "links", _USES, is_last)


def panel_of(selected: SelectedPoint, values: list[Json], height: int) -> Json:
    title = {"text": f"{selected.label}: {format_time(selected.time_us)}", "fontSize": 12, "offset": 6}
    return {"title": title | {"frame": "group", "limit": 800}, "data": {"values": values}, "height": height}


def slow_ranks_section(selection: Sequence[SelectedPoint]) -> Section | None:
    panels = [panel for each in selection if (panel := _slow_ranks(each))]
    notes = [
        "How late a rank starts, and how much longer its own links and compute take than healthy ones would."
    ]
    chart = {"vconcat": panels, "resolve": {"scale": {"x": "shared"}}}
    if any(
        sum(any(map(row.get, _CAUSES.values())) for row in each.ranks) > _MOST_SLOW_RANKS
        for each in selection
    ):
        notes.append(f"Only the {_MOST_SLOW_RANKS} ranks that lose most are shown.")
    return Section("Ranks that hold the others up", notes, chart) if panels else None


def _slow_ranks(selected: SelectedPoint) -> Json | None:
    rows = [row for row in selected.ranks if any(map(row.get, _CAUSES.values()))][:_MOST_SLOW_RANKS]
    levels = [row["level"] for row in selected.levels]
    names = [f"rank {row['rank']} ({position_in_words(row['position'], levels)})" for row in rows]
    values = [
        {"rank": name, "cause": cause, "lost": row[column], "tip": f"{cause}: {format_time(row[column])}"}
        for name, row in zip(names, rows, strict=True)
        for cause, column in _CAUSES.items()
        if row.get(column)
    ]
    encoding = {
        "x": vega.times("lost", None),
        "y": vega.names("rank", names, axis={"ticks": False}),
        "color": vega.colours("cause", list(_CAUSES), None) | {"legend": {"orient": "top"}},
        "tooltip": vega.TOOLTIP,
    }
    chart = {"width": 480, "mark": {"type": "bar"}, "encoding": encoding}
    return panel_of(selected, values, 22 * len(rows)) | chart if rows else None
