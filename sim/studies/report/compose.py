"""Which charts a report holds, and in what order."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from html import escape
from os import PathLike
from pathlib import Path

import pandas as pd

from sim.base.errors import InputError, quoted, refuse_past_limit, unknown
from sim.base.outputs import guard
from sim.results.charts import REPORT, Section, format_of, page_of, save_chart, save_page
from sim.results.details_files import stamp_of, tables_beside
from sim.results.frames import name_of
from sim.studies.progress import SILENT
from sim.studies.report.breakdown import breakdown_section, memory_section
from sim.studies.report.changes import changes_section, comparable
from sim.studies.report.choices import choices_section
from sim.studies.report.curves import bandwidth_section, exposed_section, time_section
from sim.studies.report.link_use import link_kinds_section, links_section, slow_ranks_section
from sim.studies.report.overview import overview_section
from sim.studies.report.selected_points import MAX_STEPS, UNASKED_STEPS, SelectedPoint, select_points
from sim.studies.report.source import Source
from sim.studies.report.stages import stages_section
from sim.studies.report.timeline import timeline_section
from sim.studies.report.vega import Json
from sim.studies.report.winners import winners_section
from sim.studies.report.words import value_in_words
from sim.studies.sweep.execute import Watcher

MAX_FILES = 32
MAX_POINTS = 16

_OF_SWEEPS: dict[str, Callable[[Source], Section | None]] = {
    "time": time_section,
    "bandwidth": bandwidth_section,
    "exposed": exposed_section,
    "winners": winners_section,
    "choices": choices_section,
}
_OF_SIDES: dict[str, Callable[[Sequence[Source]], Section | None]] = {
    "breakdown": breakdown_section,
    "memory": memory_section,
}
_OF_POINTS: dict[str, Callable[[Sequence[SelectedPoint]], Section | None]] = {
    "links": links_section,
    "load": link_kinds_section,
    "timeline": lambda selection: stages_section(selection) or timeline_section(selection),
    "ranks": slow_ranks_section,
}
CHARTS = ("changes", *_OF_SWEEPS, *_OF_SIDES, *_OF_POINTS)

_MOST_MESSAGES = 5

File = str | PathLike[str]
Result = File | pd.DataFrame


class Report:
    """Charts of results. A notebook displays it."""

    def __init__(self, title: str, sections: Sequence[Section]) -> None:
        self.title, self._sections = title, sections

    @property
    def html(self) -> str:
        """The whole page, with its data and scripts."""
        return page_of(self.title, self._sections)

    def __repr__(self) -> str:
        return f"<Report {self.title}: {'; '.join(section.heading for section in self._sections)}>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's, and from other reports'.
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe title="{escape(self.title)}" style="{style}" srcdoc="{escape(self.html)}"></iframe>'


def report(
    results: Result | Sequence[Result] | Mapping[str, Result],
    out: File | None = None,
    *,
    charts: Sequence[str] | None = None,
    points: Sequence[int] | None = None,
    force: bool = False,
    watcher: Watcher = SILENT,
) -> Report:
    """Draw result files, or DataFrames from `run`. A mapping gives each its name.

    Results of one workload and the same swept keys are set against the first of them. `charts` picks among
    `CHARTS`. `points` are the row numbers to look into, by default the slowest and its alternatives.
    `out` is an HTML page that works offline, or an SVG or PNG, by its suffix. It replaces only an earlier
    report; with `force` it replaces any file but an input.
    """
    kind = "html" if out is None else format_of(Path(out))
    given = _labelled(results)
    files = [each for each in given.values() if isinstance(each, Path)]
    tables = [table for file in files for table in tables_beside(file)]
    output = None if out is None else guard(out, REPORT, [*files, *tables], force=force)
    charts = [charts] if isinstance(charts, str) else charts
    for name in charts or ():
        if name not in CHARTS:
            raise InputError(unknown("chart", name, CHARTS))
    refuse_past_limit(len(points or ()), MAX_POINTS, "points to look into", "choose fewer")
    sources = [Source(each, label) for label, each in given.items()]
    sections = list(_sections(sources, charts or CHARTS, points or (), watcher))
    drawn = [section for section in sections if section.chart]
    if not drawn and (charts or kind != "html"):
        reasons = [note for section in sections for note in section.notes] or [
            "these results suit no such chart"
        ]
        raise InputError(f"there is nothing to draw: {reasons[0]}")
    overview = overview_section(sources)
    title = ", ".join(dict.fromkeys(str(source.metadata.get("name", source.label)) for source in sources))
    made = Report(title, [overview, *sections])
    if output and kind == "html":
        save_page(made.html, output)
    elif output:
        apart = dict.fromkeys(("color", "strokeDash", "yOffset"), "independent")
        picture = {"vconcat": list(map(_titled, drawn)), "spacing": 36, "resolve": {"scale": apart}}
        save_chart(picture if charts else picture | {"title": _title(overview) | {"offset": 30}}, output)
    return made


def _labelled(results: Result | Sequence[Result] | Mapping[str, Result]) -> dict[str, Path | pd.DataFrame]:
    """The results by name, without the detail tables that a pattern like results/*.parquet brings along."""
    if isinstance(results, Mapping):
        entries = list(results.values())
    else:
        is_one = isinstance(results, str | PathLike | pd.DataFrame | pd.Series) or not isinstance(
            results, Iterable
        )
        entries = [results] if is_one else list(results)  # type: ignore[list-item, arg-type]
    for each in entries:
        if not isinstance(each, str | PathLike | pd.DataFrame):
            raise InputError(f"expected a result file, or a DataFrame from sim.run, got {quoted(each)}")
    given = [each if isinstance(each, pd.DataFrame) else Path(each) for each in entries]
    if isinstance(results, Mapping):
        labels = list(map(str, results))
    else:
        given = [each for each in given if not (isinstance(each, Path) and stamp_of(each))]
        stems = [each.stem for each in given if isinstance(each, Path)]
        labels = [
            (each.stem if len(set(stems)) == len(stems) else str(each))
            if isinstance(each, Path)
            else name_of(each) or "result"
            for each in given
        ]
    if not given:
        raise InputError("give a result that `omnipipe run` wrote; its detail tables are found beside it")
    refuse_past_limit(len(given), MAX_FILES, "results in a report")
    return {
        label if labels.count(label) == 1 else f"{label} {number}": each
        for number, (label, each) in enumerate(zip(labels, given, strict=True), start=1)
    }


def _rows(source: Source, points: Sequence[int]) -> list[int]:
    if missing := [point for point in points if point not in source.points]:
        low, high = source.points.min(), source.points.max()
        known = f"{low} to {high}" if high - low < len(source) else value_in_words(source.points.tolist())
        message = f"there is no point {missing[0]}; the points are {known}"
        raise InputError(message, file=str(source.path or source.label))
    return list(map(int, source.points.get_indexer(pd.Index(points))))


def _sections(
    sources: list[Source], charts: Sequence[str], points: Sequence[int], watcher: Watcher
) -> Iterator[Section]:
    families: dict[Source, list[Source]] = {}
    for source in sources:
        baseline = next((first for first in families if comparable(first, source)), source)
        families.setdefault(baseline, []).append(source)
    rows = {baseline: _rows(family[-1], points) for baseline, family in families.items()}
    for baseline, family in families.items():
        current = family[-1]
        if "changes" in charts:
            yield from (changes_section(baseline, source) for source in family[1:])
        for source in family:
            yield from _named([_not_ok(source)], source.label if len(sources) > 1 else "")
        sides = [draw(family) for name, draw in _OF_SIDES.items() if name in charts]
        # The time of a single point says nothing that its breakdown or its change does not.
        is_told = len(current) == 1 and charts is CHARTS and (any(sides) or len(family) > 1)
        own = [draw(current) for name, draw in _OF_SWEEPS.items() if name in charts and not is_told]
        yield from _named(own, current.label if len(sources) > 1 else "")
        notes: list[str] = []
        if _OF_POINTS.keys() & charts:
            # Unasked, a training iteration's link use is not worth a long wait.
            is_asked = bool(points) or charts is not CHARTS
            needs_steps = bool((_OF_POINTS.keys() - {"timeline"}) & {*charts})
            training_steps = (
                (MAX_STEPS if is_asked else min(UNASKED_STEPS * len(family), MAX_STEPS)) if needs_steps else 0
            )
            selection = select_points(family, rows[baseline], notes, training_steps, watcher)
            sides += [draw(selection) for name, draw in _OF_POINTS.items() if name in charts]
        yield from _named(sides, current.label if len(families) > 1 else "")
        if notes:
            yield Section("Points whose steps are missing", list(dict.fromkeys(notes)), None)


def _named(sections: list[Section | None], file: str) -> list[Section]:
    return [each._replace(heading=f"{file}: {each.heading}") if file else each for each in sections if each]


def _not_ok(source: Source) -> Section | None:
    rows = source.frame[~source.ok]
    if rows.empty:
        return None
    statuses = rows["status"].astype(str).str.replace("_", " ")
    messages = rows["message"].fillna("") if "message" in rows else ""
    causes = pd.DataFrame({"status": statuses, "message": messages, "row": rows.index})
    found = causes.groupby(["status", "message"], as_index=False).agg(n=("row", "size"), row=("row", "first"))
    found = found.sort_values("n", ascending=False, kind="stable")
    counts, notes = found["n"], list[str]()
    for cause in found.head(_MOST_MESSAGES).to_dict("records"):
        where = f", {'first ' * (cause['n'] > 1)}at {source.name_of(cause['row'])}" if len(source) > 1 else ""
        notes.append(f"{cause['n']:,} × {cause['status']}{where}: {cause['message']}")
    if rest := counts.iloc[_MOST_MESSAGES:].sum():
        notes.append(f"{rest:,} more, with other messages.")
    return Section(f"Not ok, and left out: {len(rows):,} of {len(source):,} points", notes, None)


def _title(section: Section) -> Json:
    """A section's text, as a picture shows it."""
    heads = next((cells for name, *cells in section.table if not name), [])
    texts = [
        f"{name} of {heads[at]}: {cell}" if cells[1:] else f"{name}: {cell}"
        for name, *cells in section.table
        for at, cell in enumerate(cells)
        if name
    ]
    notes = [*(text.replace("\n", "; ") for text in texts), *section.notes]
    lines = [line for note in notes for line in textwrap.wrap(note, 120)]
    return {"text": section.heading, "subtitle": lines, "frame": "group"}


def _titled(section: Section) -> Json:
    return {"title": _title(section), "vconcat": [section.chart]}
