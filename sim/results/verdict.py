"""What changed between a baseline and the current result, and whether that passes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim.base.errors import InputError
from sim.base.version import __version__
from sim.results.cells import format_point
from sim.results.compare import ratios_of
from sim.results.inputs import changed_inputs
from sim.results.join import ABSENT, Joined, join_results
from sim.results.parts import MovedPart, Parts, moved_parts, parts_of_row
from sim.results.store import Results
from sim.results.work import OtherWork, other_work

FIGURES = ("time_us", "streams", "events", "notifies", "tasks", "memory_bytes")
"""The columns that are checked, where the baseline has them. Less is better in all."""

MAX_LISTED = 10
_ROUNDING = 1e-12

Observe = Callable[[Sequence[int]], dict[int, Parts]]
"""A function that gives the parts of the time for some rows of the current result."""


class Change(NamedTuple):
    point: dict[str, Any]
    column: str
    """One of `FIGURES`, or `status`."""
    baseline: Any
    current: Any
    """None if the point, or the figure, is gone."""
    text: str
    place: str
    """The point, as `text` begins with it."""
    what: str
    """The rest of `text`."""
    parts: tuple[MovedPart, ...] = ()
    """The parts of the time that moved with it, the greatest change first."""
    algorithms: str | None = None
    """`algorithm_used` before and after, if it differs."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of a check. It is true if the check passes, and its text is the report."""

    name: str
    baseline: str
    tolerance: float
    passed: bool
    points: int
    regressed: int = 0
    """How many points are worse beyond the tolerance, gone, `failed` or no longer `ok`."""
    improved: int = 0
    added: int = 0
    regressions: list[Change] = field(default_factory=list)
    """The worst few, the worst first."""
    improvements: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    updated: bool = False
    other_work: int = 0
    """How many points do other work than in the baseline. Their figures are not compared."""
    differences: list[str] = field(default_factory=list)
    """The first few ways in which their work differs."""
    inputs: list[str] = field(default_factory=list)
    """The inputs under test that differ from the baseline's."""
    saved: str | None = None
    """The file that holds the current result, if one was asked for."""

    def __bool__(self) -> bool:
        return self.passed

    @property
    def outcome(self) -> str:
        return "updated" if self.updated else "ok" if self.passed else "FAILED"

    @property
    def counts(self) -> str:
        """The counts as text, such as `4 points, 2 regressed`."""
        counts = {"regressed": self.regressed, "improved": self.improved, "new": self.added}
        counts["with other work"] = self.other_work
        found = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
        return f"{self.points:,} point{'s' * (self.points != 1)}{found}"

    @property
    def listed_inputs(self) -> list[str]:
        """The first few of `inputs`, and the count of the others."""
        others = len(self.inputs) - MAX_LISTED
        return self.inputs[:MAX_LISTED] + [f"{others:,} more"] * (others > 0)

    def refusal(self) -> InputError | None:
        """The error for a check that met other work than its baseline's."""
        if self.updated or not self.other_work:
            return None
        lines = [
            f"{self.name} does other work than its baseline at {self.other_work:,} of {self.points:,} "
            "points, so the times cannot be compared; if that is meant, accept it with --update "
            "(update=True in Python)",
            *self.differences,
            *(f"note: {note}" for note in self.notes),
        ]
        return InputError("\n  ".join(lines), rule="other_work", file=self.baseline)

    def __str__(self) -> str:
        place = f"{self.baseline}, tolerance {self.tolerance * 100:g}%"
        lines = [f"{self.outcome}: {self.name}: {self.counts} ({place})"]
        lines += [f"  other work: {difference}" for difference in self.differences]
        lines += [f"  input: {text}" for text in self.listed_inputs]
        for what, verb, changes, count in (
            ("worse", "grew", self.regressions, self.regressed),
            ("better", "fell", self.improvements, self.improved),
        ):
            for change in changes:
                lines.append(f"  {what}: {change.text}")
                lines += [f"    {verb}: {part}" for part in change.parts]
                lines += [f"    algorithm used: {change.algorithms}"] * bool(change.algorithms)
            if count > len(changes):
                lines.append(f"  {what}: {count - len(changes):,} more")
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])


def judge(
    baseline: Results,
    current: Results,
    file: str,
    tolerance: float,
    fail_on_improvement: bool,
    observe: Observe = lambda rows: {},
) -> Verdict:
    """The verdict on the current result against the baseline, which `file` names."""
    joined = join_results(baseline, current)
    other = OtherWork(np.zeros(len(joined.rows), bool), [], [])
    if "work" in current.metadata:
        other = other_work(baseline, current, joined)
    changes = _Changes(joined, ~other.points, baseline, current, observe)
    limit = tolerance + _ROUNDING
    regressed = changes.broken | (changes.worst > limit)
    improved = changes.mended | (changes.best < -limit)
    notes = [*_notes(baseline, current), *other.notes]
    if not (any_ok := bool(changes.ok_in_both.any())) and not (regressed | other.points).any():
        notes.append("no point is ok both in the baseline and now, so nothing was checked")
    inputs = changed_inputs(baseline.metadata, current.metadata)
    if (regressed | improved).any() and not other.points.any():
        notes += _notes_on_code(baseline, bool(inputs))
    return Verdict(
        current.metadata["name"],
        file,
        tolerance,
        passed=any_ok
        and not (regressed | other.points).any()
        and not (fail_on_improvement and improved.any()),
        points=current.table.num_rows,
        regressed=int(regressed.sum()),
        improved=int(improved.sum()),
        added=int((changes.joined.rows[:, 0] == ABSENT).sum()),
        regressions=changes.listed(regressed, changes.broken, 1),
        improvements=changes.listed(improved, changes.mended, -1),
        notes=notes,
        other_work=int(other.points.sum()),
        differences=other.differences,
        inputs=inputs,
    )


class _Changes:
    """Arrays with a cell for each point of either side."""

    def __init__(
        self, joined: Joined, same_work: Any, baseline: Results, current: Results, observe: Observe
    ) -> None:
        tables = baseline.table, current.table
        self.joined, self._tables = joined, tables
        self._stored_parts, self._observe = baseline.metadata.get("parts", {}), observe
        self._figures = [name for name in FIGURES if name in tables[0].column_names]
        was_ok, is_ok, has_failed = self._has(0, "ok"), self._has(1, "ok"), self._has(1, "failed")
        was_there, is_there = (joined.rows != ABSENT).T
        self.ok_in_both = was_ok & is_ok & same_work
        self.broken = (was_there & ~is_there) | (was_ok & ~is_ok & same_work) | has_failed
        self.mended = was_there & ~was_ok & is_ok & same_work
        before, after = (np.column_stack([self._figure(s, name) for name in self._figures]) for s in (0, 1))
        growth = np.where(np.isnan(after), np.inf, ratios_of(after, before) - 1)
        self._growth = np.where(self.ok_in_both[:, None] & ~np.isnan(before), growth, 0.0)
        self.worst, self.best = self._growth.max(axis=1), self._growth.min(axis=1)

    def listed(self, chosen: Any, by_status: Any, sign: int) -> list[Change]:
        """The greatest changes first. Those of status lead, but leave room for the greatest in figures."""
        growth = sign * self._growth
        in_figures = np.flatnonzero(chosen & ~by_status)
        in_figures = in_figures[np.argsort(-growth[in_figures].max(axis=1), kind="stable")[:MAX_LISTED]]
        in_status = np.flatnonzero(by_status)[: max(MAX_LISTED - len(in_figures), MAX_LISTED // 2)]
        changes = [self._change(point, ["status"]) for point in in_status.tolist()]
        points = in_figures[: MAX_LISTED - len(changes)].tolist()
        pairs = self.joined.rows[points].tolist()
        observed = self._observe([new for old, new in pairs if str(old) in self._stored_parts])
        for point in points:
            moved = [
                index
                for index in np.argsort(-growth[point], kind="stable")
                if growth[point, index] > _ROUNDING
            ]
            columns = [self._figures[index] for index in moved]
            parts = self._moved_parts(point, observed) if "time_us" in columns else []
            was, now = (self._cell(side, point, "algorithm_used") for side in (0, 1))
            algorithms = None if was == now else f"{was} -> {now}"
            changes.append(self._change(point, columns)._replace(parts=tuple(parts), algorithms=algorithms))
        return changes

    def _moved_parts(self, point: int, observed: dict[int, Parts]) -> list[MovedPart]:
        """From the observed runs if both sides have one and it shows a change, and else from the columns."""
        old, new = rows = self.joined.rows[point].tolist()
        before, after = (
            table.slice(row, 1).to_pylist()[0] for table, row in zip(self._tables, rows, strict=True)
        )
        if after["time_us"] is None:
            return []
        change_us = after["time_us"] - before["time_us"]
        return moved_parts(self._stored_parts.get(str(old), {}), observed.get(new, {}), change_us) or (
            moved_parts(parts_of_row(before), parts_of_row(after), change_us)
        )

    def _change(self, point: int, columns: list[str]) -> Change:
        """The first column's change, with all of them in its text."""
        cells, what = self.joined.cells(point), "; ".join(self._told(point, column) for column in columns)
        before, after = (self._cell(side, point, columns[0]) for side in (0, 1))
        place = format_point(self.joined.kinds, cells)
        return Change(cells, columns[0], before, after, f"{place}: {what}", place, what)

    def _told(self, point: int, column: str) -> str:
        before, after = (self._cell(side, point, column) for side in (0, 1))
        if column == "status":
            cause = f" ({message})" if (message := self._cell(1, point, "message")) else ""
            return f"{before or 'new'} -> {after or 'disappeared'}{cause}"
        if after is None:
            return f"{column} {_digits(before)} -> missing"
        share = f" ({after / before - 1:+.2%})" if before else ""
        return f"{column} {_digits(before)} -> {_digits(after)}{share}"

    def _cell(self, side: int, point: int, column: str) -> Any:
        row, table = self.joined.rows[point, side], self._tables[side]
        return table[column][row].as_py() if row != ABSENT and column in table.column_names else None

    def _has(self, side: int, status: str) -> Any:
        statuses = self.joined.column(side, self._tables[side], "status")
        return pc.equal(statuses, status).fill_null(False).to_numpy()

    def _figure(self, side: int, name: str) -> Any:
        if name not in self._tables[side].column_names:
            return np.full(len(self.joined.rows), np.nan)
        return self.joined.column(side, self._tables[side], name).cast(pa.float64(), safe=False).to_numpy()


def _digits(figure: float) -> str:
    return f"{figure:,.7g}" if figure < 1e6 else f"{figure:,.0f}"


def _notes_on_code(baseline: Results, has_other_inputs: bool) -> Iterator[str]:
    """What else than the inputs may have moved the figures."""
    if (version := baseline.metadata.get("package_version")) != __version__:
        yield f"the baseline is from version {version} of the simulator, and this is {__version__}"
    if not has_other_inputs:
        yield "no stored input differs from the baseline's, so look at the code of the simulator or a plug-in"


def _notes(baseline: Results, current: Results) -> Iterator[str]:
    before, now = baseline.metadata, current.metadata
    if before["swept"].keys() != now["swept"].keys():
        was, are = (", ".join(each["swept"]) or "none" for each in (before, now))
        yield f"the swept keys were {was}, and are now {are}"
    if before.get("name") != now["name"]:
        yield f"the baseline's name is {before.get('name')}, and not {now['name']}"
