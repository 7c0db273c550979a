"""Reading CSV tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import islice
from pathlib import Path

from sim.base.columns import Column, bare_name, match_columns, near_miss, places_of
from sim.base.errors import InputError, quoted
from sim.base.files import read_text

MAX_ROWS_ABOVE_HEADER = 100

_SEPARATORS = ",;\t|"
_RULE = re.compile(r":?--+:?")
_OTHER_MARK = {".": ",", ",": "."}
_GROUP_SPACE = re.compile(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))")
_NUMBER_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(\d{{0,40}}|[1-9]\d{{0,2}}([{group}]\d{{2,3}}){{0,9}}[{group}]\d{{3}})"
        rf"([{mark}]\d{{0,40}})?([eE][-+]?\d{{1,2}})?",
        re.ASCII,
    )
    for mark, group in _OTHER_MARK.items()
}


@dataclass(slots=True)
class _Sheet:
    """What the rows of one table share."""

    file: str
    separator: str
    names: list[str]
    columns: dict[str, Column]
    cells: list[dict[str, str]] = field(default_factory=list)
    marks_by_column: dict[str, set[str]] = field(default_factory=dict)

    def decimal_mark(self, column: str) -> str | None:
        """The mark that the column's other numbers use, else the table's; `None` if they do not tell."""
        marks = self._marks(column) or set().union(*map(self._marks, self.cells[0]))
        if not marks and self.separator == "," and not any("," in row[column] for row in self.cells):
            marks = self.marks_by_column[column] = {"."}
        return next(iter(marks)) if len(marks) == 1 else None

    def _marks(self, column: str) -> set[str]:
        if column not in self.marks_by_column:
            readings = (_readings(row[column]) for row in self.cells)
            self.marks_by_column[column] = {mark for one in readings if len(one) == 1 for mark in one}
        return self.marks_by_column[column]


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a table. Columns go by the names that `read_table` was given."""

    line: int
    _cells: dict[str, str]
    _sheet: _Sheet = field(repr=False)

    def has(self, column: str) -> bool:
        """Whether the table has the column, and this row a value in it."""
        return bool(self._cells.get(column))

    def text(self, column: str, default: str | None = None) -> str:
        """The cell without the spaces around it. An empty one is an error unless there is a default."""
        text = self._cells.get(column) or default
        if text is None:
            raise self.error("the cell is empty; fill it in or remove the row", column)
        return text

    def number(self, column: str) -> float:
        """The cell as a finite number, in the unit that `column` names."""
        return float(self._decimal(column, whole=False) * self._sheet.columns[column].scale)

    def integer(self, column: str) -> int:
        """The cell as a whole number."""
        value = self._decimal(column, whole=True)
        if value != value.to_integral_value():
            raise self.error(f"expected a whole number, got {quoted(self.text(column))}", column)
        return int(value)

    def error(self, message: str, column: str | None = None) -> InputError:
        """An error that points at this row, for the caller to raise."""
        if (found := self._sheet.columns.get(column or "")) and found.scale != 1:
            column = self._sheet.names[found.place].strip()
        return InputError(message, key=column, file=self._sheet.file, line=self.line)

    def _decimal(self, column: str, *, whole: bool) -> Decimal:
        text = self.text(column)
        readings = _readings(text)
        values = set(readings.values())
        if not values:
            raise self.error(f"expected a number, got {quoted(text)}", column)
        if len(values) == 1:
            return values.pop()
        if mark := self._sheet.decimal_mark(column):
            return readings[mark]
        small, large = sorted(values)
        if whole and small != small.to_integral_value():
            return large
        raise self.error(
            f"{quoted(text)} could be {small} or {large}; write {small}0 or {large}, whichever is meant",
            column,
        )


def read_table(path: Path | str, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows under the first line that names all the `required` columns. There is at least one.

    Columns are found by `match_columns`. Empty rows, `#` comments, Markdown's rules and repeats of the
    header are skipped.
    """
    text = read_text(Path(path))
    file = str(path)
    separator, header_line, names = _find_header(text, required, file)
    try:
        columns = match_columns(names, (*required, *optional))
    except InputError as error:
        error.file, error.line = file, header_line
        raise
    header, sheet = [bare_name(name) for name in names], _Sheet(file, separator, names, columns)
    rows = []
    for line, cells in _records(text, separator, file, after_line=header_line):
        is_comment = cells[0].startswith(("#", "```")) and not any(cells[1:])
        is_rule = all(_RULE.fullmatch(cell) for cell in cells if cell)
        if (
            is_comment
            or is_rule
            or (bare_name(cells[0]) == header[0] and [bare_name(cell) for cell in cells] == header)
        ):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"the row has {len(cells)} cells and the header {len(header)}; "
                f"put quotes around any value that holds a {separator!r}",
                file=file,
                line=line,
            )
        sheet.cells.append({name: cells[at] if at < len(cells) else "" for name, (at, _) in columns.items()})
        rows.append(Row(line, sheet.cells[-1], sheet))
    if not rows:
        raise InputError("the table has no rows under its header", file=file, line=header_line)
    return rows


def _find_header(text: str, required: Sequence[str], file: str) -> tuple[str, int, list[str]]:
    """The separator, the header's line, and its names."""
    missing, nearest_line, hint = list(required), None, ""
    for line, content in enumerate(islice(io.StringIO(text), MAX_ROWS_ABOVE_HEADER + 1), start=1):
        for separator in sorted(_SEPARATORS, key=content.count, reverse=True):
            # A line at a time, so that a stray quote in a title cannot swallow the header.
            names = next(csv.reader([content[: csv.field_size_limit()]], delimiter=separator), [])
            absent = [column for column in required if not places_of(names, column)]
            if not absent:
                return separator, line, names
            near = near_miss(names, absent[0]) if names[1:] else None
            if len(absent) < len(missing) or (near and not nearest_line):
                missing, nearest_line = absent, line
                hint = f"; {quoted(near.strip())} is not read as {absent[0]}" if near else ""
    cause = f"the header has no column {', '.join(missing)}" if nearest_line else "found no header"
    raise InputError(
        f"{cause}; a table needs the columns {', '.join(required)}{hint}", file=file, line=nearest_line
    )


def _records(text: str, separator: str, file: str, after_line: int) -> Iterator[tuple[int, list[str]]]:
    """The first line and the cells of each row that is not empty."""
    lines = (line.rstrip(" \n") + "\n" for line in islice(io.StringIO(text), after_line, None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = after_line + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if cells and record[-1].endswith("\n") and after_line + reader.line_num > line:
                raise csv.Error("a quote is never closed")
            if any(cells):
                yield line, cells
            line = after_line + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"cannot read the row: {error}; check its quotes", file=file, line=line) from None


def _readings(text: str) -> dict[str, Decimal]:
    """The value of a number under each decimal mark that it allows."""
    text = _GROUP_SPACE.sub("", text.replace("−", "-"))
    return {
        mark: Decimal(text.replace(_OTHER_MARK[mark], "").replace(mark, "."))
        for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items()
        if pattern.fullmatch(text)
    }
