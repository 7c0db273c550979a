"""Which charts a report holds, and in what order."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path

from sim.base.errors import InputError, refuse_past_limit, unknown
from sim.base.outputs import guard
from sim.results.charts import REPORT, Section, format_of, save_chart, save_page
from sim.results.details_files import stamp_of, tables_beside
from sim.studies.report.breakdown import breakdown_section
from sim.studies.report.changes import changes_section, comparable
from sim.studies.report.curves import bandwidth_section, exposed_section, time_section
from sim.studies.report.link_use import link_kinds_section, links_section, slow_ranks_section
from sim.studies.report.selected_points import SelectedPoint, select_points
from sim.studies.report.source import Source
from sim.studies.report.timeline import timeline_section
from sim.studies.report.vega import Json
from sim.studies.report.winners import winners_section

MAX_FILES = 32
MAX_POINTS = 16

_OF_SWEEPS: dict[str, Callable[[Source], Section | None]] = {
    "time": time_section,
    "bandwidth": bandwidth_section,
    "exposed": exposed_section,
    "breakdown": breakdown_section,
    "winners": winners_section,
}
_OF_POINTS: dict[str, Callable[[Sequence[SelectedPoint]], Section | None]] = {
    "links": links_section,
    "load": link_kinds_section,
    "timeline": timeline_section,
    "ranks": slow_ranks_section,
}
CHARTS = ("changes", *_OF_SWEEPS, *_OF_POINTS)

_MOST_MESSAGES = 5

File = str | PathLike[str]


def report(
    results: File | Sequence[File],
    out: File,
    *,
    charts: Sequence[str] | None = None,
    points: Sequence[int] | None = None,
    force: bool = False,
) -> None:
    """Draw result files as an HTML page that works offline, or as an SVG or PNG, by the suffix of `out`.

    Files of one workload and the same swept keys are set against the first of them. `charts` picks among
    `CHARTS`. `points` are the row numbers to look into, by default the slowest and its alternatives.
    `out` replaces only an earlier report; with `force` it replaces any file but an input.
    """
    kind = format_of(Path(out))
    files = [Path(file) for file in ([results] if isinstance(results, str | PathLike) else results)]
    tables = [table for file in files for table in tables_beside(file)]
    output = guard(out, REPORT, [*files, *tables], force=force)
    for name in charts or ():
        if name not in CHARTS:
            raise InputError(unknown("chart", name, CHARTS))
    sources = _sources(files)
    _check_points(sources, points or ())
    sections = list(_sections(sources, charts or CHARTS, points))
    drawn = [section for section in sections if section.chart]
    if not drawn and (charts or kind != "html"):
        reasons = [note for section in sections for note in section.notes] or [
            "these results suit no such chart"
        ]
        raise InputError(f"there is nothing to draw: {reasons[0]}")
    if kind == "html":
        title = ", ".join(dict.fromkeys(str(source.metadata.get("name", source.label)) for source in sources))
        save_page(title, [_summary(source) for source in sources], sections, output)
    else:
        apart = dict.fromkeys(("color", "strokeDash", "yOffset"), "independent")
        picture = {"vconcat": list(map(_titled, drawn)), "spacing": 36, "resolve": {"scale": apart}}
        save_chart(picture, output)


def _sources(files: list[Path]) -> list[Source]:
    """The result files, without the detail tables that a pattern such as results/*.parquet brings along."""
    paths = [path for path in files if not stamp_of(path)]
    if not paths:
        raise InputError(
            "give a result file that `omnipipe run` wrote; its detail tables are found beside it"
        )
    refuse_past_limit(len(paths), MAX_FILES, "files in a report")
    stems_differ = len({path.stem for path in paths}) == len(paths)
    return [Source(path, path.stem if stems_differ else str(path)) for path in paths]


def _check_points(sources: list[Source], points: Sequence[int]) -> None:
    refuse_past_limit(len(points), MAX_POINTS, "points to look into", "choose fewer")
    for source in sources:
        if missing := [point for point in points if not 0 <= point < len(source)]:
            message = f"there is no point {missing[0]}; the points are 0 to {len(source) - 1}"
            raise InputError(message, file=str(source.path))


def _sections(
    sources: list[Source], charts: Sequence[str], points: Sequence[int] | None
) -> Iterator[Section]:
    families: dict[Source, list[Source]] = {}
    for source in sources:
        baseline = next((first for first in families if comparable(first, source)), source)
        families.setdefault(baseline, []).append(source)
    for baseline, family in families.items():
        current = family[-1]
        if "changes" in charts:
            yield from (changes_section(baseline, source) for source in family[1:])
        own = [draw(current) for name, draw in _OF_SWEEPS.items() if name in charts]
        yield from _named([_not_ok(current), *own], current.label if len(sources) > 1 else "")
        if _OF_POINTS.keys() & charts:
            notes: list[str] = []
            selection = select_points(family if len(current) == 1 else [current], points, notes)
            inside = [draw(selection) for name, draw in _OF_POINTS.items() if name in charts]
            yield from _named(inside, current.label if len(sources) > 1 and len(current) > 1 else "")
            if notes:
                yield Section("Points whose steps are missing", notes, None)


def _named(sections: list[Section | None], file: str) -> list[Section]:
    return [each._replace(heading=f"{file}: {each.heading}") if file else each for each in sections if each]


def _summary(source: Source) -> str:
    swept = ", ".join(f"{key.name} ({key.count:,})" for key in source.keys)
    size = f"{len(source):,} points, {source.ok.sum():,} ok, over {swept}" if swept else "one point"
    version = source.metadata.get("package_version")
    return " ".join([f"{source.path.name}, from omnipipe {version}: {size}.", *source.roles.notes])


def _not_ok(source: Source) -> Section | None:
    rows = source.frame[~source.ok]
    if rows.empty:
        return None
    counts = (rows["status"].astype(str) + ": " + rows.get("message", "")).value_counts()
    notes = [f"{count:,} × {text}" for text, count in counts.head(_MOST_MESSAGES).items()]
    if rest := counts.iloc[_MOST_MESSAGES:].sum():
        notes.append(f"{rest:,} more, with other messages.")
    return Section(f"Not ok, and left out: {len(rows):,} of {len(source):,} points", notes, None)


def _titled(section: Section) -> Json:
    lines = [line for note in section.notes for line in textwrap.wrap(note, 120)]
    return {
        "title": {"text": section.heading, "subtitle": lines, "frame": "group"},
        "vconcat": [section.chart],
    }
