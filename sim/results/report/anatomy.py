"""Inside chosen points: link use by level, the timeline of steps, and the ranks that hold the others up."""

from collections import defaultdict
from collections.abc import Sequence

from sim.base.units import format_size, format_time
from sim.results.charts import COLOURS, INK, Section
from sim.results.report import vega
from sim.results.report.subjects import Subject
from sim.results.report.vega import Json
from sim.workloads.workload import Row

_MOST_TRACKS = 32
_MOST_BOXES = 300
_MOST_CULPRITS = 8
_OTHER_WORK = {"compute": "#b6bcc6", "local": "#4b5563"}
_PARTS = {"data on the wire": COLOURS[0], "latency": COLOURS[1]}


def links_section(subjects: Sequence[Subject]) -> Section | None:
    if not subjects:
        return None
    notes = [
        "A bar is the share of the point's time in which the level works. Beside it: the bytes carried, and "
        "their share of what all the level's links could have carried."
    ]
    return Section(
        "Link use by level", notes, {"vconcat": [_links(each, each is subjects[-1]) for each in subjects]}
    )


def _links(subject: Subject, is_last: bool) -> Json:
    levels, values = subject.tables["levels"], list[Json]()
    for row in levels:
        spent_us = (row["busy_us"], row["active_us"] - row["busy_us"])
        text = f"{format_size(row['size_bytes'])}, link use {row['link_use']:.1%}"
        for order, (part, part_us) in enumerate(zip(_PARTS, spent_us, strict=True)):
            cells = {
                "level": row["level"],
                "part": part,
                "order": order,
                "share": part_us / (subject.time_us or 1),
            }
            label = "" if order else text + (", the bottleneck" if row["bottleneck"] else "")
            values.append(cells | {"text": label, "tip": f"{part}: {format_time(part_us)}"})
    axis = {"format": "%", "tickCount": 5, "labels": is_last, "ticks": False, "domain": False}
    bar = {
        "x": vega.amounts("share", None, scale={"domain": [0, 1]}, axis=axis),
        "color": vega.colours("part", list(_PARTS), None, list(_PARTS.values()))
        | {"legend": {"orient": "top"}},
        "order": {"field": "order"},
        "tooltip": vega.TOOLTIP,
    }
    text_mark = {"type": "text", "align": "left", "x": "width", "dx": 10, "color": INK}
    return _panel(subject, values, 22 * len(levels)) | {
        "width": 480,
        "encoding": {"y": vega.names("level", [row["level"] for row in levels], axis={"ticks": False})},
        "layer": [
            {"mark": {"type": "bar"}, "encoding": bar},
            {"mark": text_mark, "encoding": {"text": {"field": "text"}}},
        ],
    }


def _panel(subject: Subject, values: list[Json], height: int) -> Json:
    title = {"text": f"{subject.label}: {format_time(subject.time_us)}", "fontSize": 12, "offset": 6}
    return {"title": title | {"frame": "group", "limit": 800}, "data": {"values": values}, "height": height}


def timeline_section(subjects: Sequence[Subject]) -> Section | None:
    if not subjects:
        return None
    notes = ["A box is a step, from when its last rank reaches it to when its last rank is through."]
    longest_us = max(each.time_us for each in subjects)
    if longest_us > 10 * min(each.time_us for each in subjects):
        longest_us = 0
        notes.append("Each point has its own time scale.")
    levels = list(dict.fromkeys(row["level"] for each in subjects for row in each.tables["levels"]))
    panels = [_timeline(each, longest_us or each.time_us, levels, notes) for each in subjects]
    return Section("Step timeline", list(dict.fromkeys(notes)), {"vconcat": panels})


def _timeline(subject: Subject, scale_us: float, levels: list[str], notes: list[str]) -> Json:
    steps = [row for row in subject.tables["steps"] if row["end_us"] > row["start_us"]]
    by_track: dict[tuple[int, str, int], list[Row]] = defaultdict(list)
    for row in steps:
        level = row.get("level")
        part = levels.index(level) if level is not None else -1 if row["kind"] == "compute" else len(levels)
        by_track[row["first_rank"], row["stream"], part].append(row)
    streams = {name: index for index, name in enumerate(dict.fromkeys(row["stream"] for row in steps))}
    tracks = sorted(by_track, key=lambda track: (track[0], streams[track[1]], track[2]))
    if len(tracks) > _MOST_TRACKS:
        notes.append(
            f"Only the first {_MOST_TRACKS} of {len(tracks):,} tracks are shown; --trace has them all."
        )
    has_cohorts, has_streams = (len({track[at] for track in tracks}) > 1 for at in (0, 1))
    values, names = [], []
    for rank, stream, part in tracks[:_MOST_TRACKS]:
        what = "compute" if part < 0 else [*levels, "local"][part]
        names.append(f"from rank {rank}, " * has_cohorts + f"{stream}: " * has_streams + what)
        colour = COLOURS[part % len(COLOURS)] if 0 <= part < len(levels) else _OTHER_WORK[what]
        boxes = _boxes(by_track[rank, stream, part], scale_us, notes)
        values += [box | {"track": names[-1], "colour": colour} for box in boxes]
    encoding = {
        "x": vega.times("start", None) | {"scale": {"domain": [0, scale_us or 1], "nice": False}},
        "x2": {"field": "end"},
        "y": vega.names("track", names, axis={"ticks": False}),
        "color": {"field": "colour", "type": "nominal", "scale": None},
        "strokeOpacity": {"field": "edge", "type": "quantitative", "scale": None},
        "tooltip": vega.TOOLTIP,
    }
    mark = {"type": "bar", "stroke": "white", "strokeWidth": 1}
    return _panel(subject, values, 22 * len(names)) | {"width": 760, "mark": mark, "encoding": encoding}


def _boxes(steps: list[Row], scale_us: float, notes: list[str]) -> list[Json]:
    """Where steps are too many to tell apart, those that follow one another closely become one box."""
    grain_us, runs = scale_us / _MOST_BOXES, list[list[Row]]()
    for step in sorted(steps, key=lambda step: step["start_us"]):
        if len(steps) > _MOST_BOXES and runs and step["start_us"] < runs[-1][0]["start_us"] + grain_us:
            runs[-1].append(step)
        else:
            runs.append([step])
    if len(runs) < len(steps):
        notes.append("Steps too short to tell apart are merged, and the gaps between them are left out.")
    boxes = []
    for run in runs:
        first, end_us = run[0], max(step["end_us"] for step in run)
        taken_us = min(sum(step["end_us"] - step["start_us"] for step in run), end_us - first["start_us"])
        what = first["label"] + (f" and {len(run) - 1:,} more steps" if len(run) > 1 else "")
        box = {"start": first["start_us"], "end": first["start_us"] + max(taken_us, scale_us / 2000)}
        tip = f"{first['operation']}, {what}: {format_time(taken_us)}"
        boxes.append(box | {"edge": int(taken_us > 1.5 * grain_us), "tip": tip})
    return boxes


def culprits_section(subjects: Sequence[Subject]) -> Section | None:
    panels = [panel for each in subjects if (panel := _culprits(each))]
    notes = ["How late a rank starts, and how much longer its own links take than healthy ones would."]
    chart = {"vconcat": panels, "resolve": {"scale": {"x": "shared"}}}
    return Section("Ranks that hold the others up", notes, chart) if panels else None


def _culprits(subject: Subject) -> Json | None:
    rows = [row for row in subject.tables["ranks"] if row["late_us"] or row["slow_links_us"]][:_MOST_CULPRITS]
    causes = {"slow links": "slow_links_us", "late start": "late_us"}
    names = [f"rank {row['rank']} ({row['position']})" for row in rows]
    values = [
        {"rank": name, "cause": cause, "lost": row[column], "tip": f"{cause}: {format_time(row[column])}"}
        for name, row in zip(names, rows, strict=True)
        for cause, column in causes.items()
    ]
    encoding = {
        "x": vega.times("lost", None),
        "y": vega.names("rank", names, axis={"ticks": False}),
        "color": vega.colours("cause", list(causes), None) | {"legend": {"orient": "top"}},
        "tooltip": vega.TOOLTIP,
    }
    chart = {"width": 480, "mark": {"type": "bar"}, "encoding": encoding}
    return _panel(subject, values, 22 * len(rows)) | chart if rows else None
