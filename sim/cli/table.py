"""Tables as text: whole for a pipe, and fitted to the window for a terminal.

Fitting loses no cell. It takes these steps in turn, until the table is narrow enough: constant columns move
above it, headers take more lines, long cells get a label or more lines, and the columns are dealt out to
several tables.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from sim.cli.window import folded, width_of, words_of, wrapped

_FIGURE = re.compile(r"[-+<>]?[\d.,]+(e[-+]?\d+)?( ?([%x×]|[nµum]?s|[KMGTP]?i?B(/s)?))?")
_EMPTY = ("", "-")
_GAP = 2
_LONG_CELL = 22
"""A text of more characters than this may get a label, or more lines."""


@dataclass(slots=True, eq=False)
class Column:
    header: str
    cells: list[str]
    is_key: bool = False
    """It tells the rows apart, so each part of a divided table repeats it."""
    is_context: bool = False
    """On a terminal it moves above the table if it is constant, even where there is room for it."""
    legend: dict[str, str] = field(default_factory=dict)
    """By label, the text that it stands for."""

    @property
    def name(self) -> str:
        return "".join(words_of(self.header))

    @property
    def cell_width(self) -> int:
        return max(map(width_of, set(self.cells)), default=0)

    @property
    def width(self) -> int:
        return max(width_of(self.header), self.cell_width)

    @property
    def has_figures(self) -> bool:
        cells = [cell for cell in self.cells if cell not in _EMPTY]
        return 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) >= len(cells)

    def narrowest(self) -> "Column":
        """With its header on as many lines as its cells' width asks for."""
        longest_word = max(width_of(word.rstrip()) for word in words_of(self.header))
        return replace(self, header=folded(self.header, max(self.cell_width, min(longest_word, _LONG_CELL))))


def whole(columns: Sequence[Column], headings: Mapping[int, str]) -> list[str]:
    """The lines of the table, with figures aligned right. A heading stands above the row of its number."""
    layout = [(column.width, column.has_figures) for column in columns]

    def line(texts: Sequence[str]) -> str:
        spaces = (" " * (width - width_of(text)) for text, (width, _) in zip(texts, layout, strict=True))
        cells = zip(texts, spaces, layout, strict=True)
        return (
            (" " * _GAP).join(pad + text if right else text + pad for text, pad, (_, right) in cells).rstrip()
        )

    headers = zip_longest(*(column.header.split("\n")[::-1] for column in columns), fillvalue="")
    lines = [*map(line, [*headers][::-1]), "─" * _width(columns)]
    for at, row in enumerate(zip(*(column.cells for column in columns), strict=True)):
        if at in headings:
            lines.append(headings[at])
        lines += map(line, zip_longest(*(cell.split("\n") for cell in row), fillvalue=""))
    return lines


def fitted(columns: Sequence[Column], headings: Mapping[int, str], window: int) -> list[str]:
    """The lines of the table, none of them wider than `window`."""
    if len(columns[0].cells) == 1 and _least_width(columns) > window:
        return _as_list(columns, window)
    constants = _constants(columns, window)
    filled = [column for column in constants if column.cells[0] not in _EMPTY]
    above = _packed([f"{column.name}: {column.cells[0].strip()}" for column in filled], window)
    kept = [replace(column) for column in columns if column not in constants]
    _shorten(kept, window)
    lines, headings = above, {at: wrapped(text, window) for at, text in headings.items()}
    for index, part in enumerate(_parts(kept, window)):
        lines += [""] * bool(index) + whole(_with_folded_headers(part, window), headings)
    legend = {label: text for column in kept for label, text in column.legend.items()}
    return lines + [wrapped(line, window) for line in legend_lines(legend)]


def labelled(texts: Sequence[str]) -> Column:
    """The texts as a column, with a label in place of each long one."""
    column = Column("", list(texts))
    _label(column, {})
    return column


def legend_lines(legend: Mapping[str, str]) -> list[str]:
    """A line for each label. It starts with the label's number, if it has one."""
    return [
        f"{label[label.rindex('[') :]} {text}" if label.endswith("]") else f"{label} = {text}"
        for label, text in legend.items()
    ]


def _width(columns: Sequence[Column]) -> int:
    return sum(column.width + _GAP for column in columns) - _GAP


def _least_width(columns: Sequence[Column]) -> int:
    return _width([column.narrowest() for column in columns])


def _as_list(columns: Sequence[Column], window: int) -> list[str]:
    """One row, as a line for each column."""
    width = max(width_of(column.name) for column in columns) + _GAP
    lines = []
    for column in columns:
        if text := column.cells[0].strip():
            if 2 * width > window:
                lines.append(wrapped(f"{column.name}: {text}", window))
            else:
                name = column.name + " " * (width - width_of(column.name))
                lines.append(name + folded(text, window - width).replace("\n", "\n" + " " * width))
    return lines


def _constants(columns: Sequence[Column], window: int) -> list[Column]:
    """The columns that move above the table. A header that occurs twice would say nothing there."""
    names, is_wide = Counter(column.name for column in columns), _width(columns) > window
    constants = [
        column
        for column in columns
        if len(column.cells) > 1 and len(set(column.cells)) == 1 and names[column.name] == 1
        if is_wide or column.is_context
    ]
    others = [column for column in columns if not column.is_key] or columns
    # Keys alone would make no table, so the last of the other columns stays.
    return (
        [each for each in constants if each is not others[-1]] if set(others) <= set(constants) else constants
    )


def _packed(entries: Sequence[str], window: int) -> list[str]:
    """The entries on few lines, with none broken that need not be."""
    lines: list[str] = []
    for entry in entries:
        if lines and width_of(line := f"{lines[-1]}   {entry}") <= window:
            lines[-1] = line
        else:
            lines.append(entry)
    return [wrapped(line, window) for line in lines]


def _shorten(columns: Sequence[Column], window: int) -> None:
    """Give labels to settings and to very long texts that repeat, and more lines to other long cells."""
    long = sorted((each for each in columns if each.cell_width > _LONG_CELL), key=lambda each: -each.width)
    legend: dict[str, str] = {}
    for column in long if _least_width(columns) > window else ():
        texts = [cell for cell in column.cells if width_of(cell) > _LONG_CELL]
        repeats = 2 * len(set(texts)) <= len(column.cells) and column.cell_width > 2 * _LONG_CELL
        if any(text.startswith("{") for text in texts) or (repeats and _least_width(columns) > window):
            _label(column, legend)
    for at, column in enumerate(long):
        if (excess := _least_width(columns) - window) > 0 and column.cell_width > _LONG_CELL:
            widths = [each.cell_width for each in long[at:] if each.cell_width > _LONG_CELL]
            room = max((sum(widths) - excess) // len(widths), _LONG_CELL)
            column.cells = [_on_more_lines(cell, room) for cell in column.cells]


def _on_more_lines(cell: str, width: int) -> str:
    """The later lines are indented, so that they do not look like rows."""
    return cell if width_of(cell) <= width else folded(cell, width - 1).replace("\n", "\n ")


def _label(column: Column, legend: dict[str, str]) -> None:
    """`legend` has the labels of the whole table, so that none stands for two texts."""
    labels, earlier = {}, {text: label for label, text in legend.items()}
    for text in dict.fromkeys(column.cells):
        if width_of(text) > _LONG_CELL:
            labels[text] = earlier.get(text) or next(
                label
                for label in _labels(text, len(legend) + 1)
                if legend.get(label, text) == text and label not in column.cells
            )
            legend[labels[text]] = text
    column.cells = [labels.get(cell, cell) for cell in column.cells]
    column.legend = {label: text.strip() for text, label in labels.items()}


def _labels(text: str, number: int) -> Iterator[str]:
    """Labels to choose from: `omnipipe/tuned` for `{name: omnipipe, slicing: tuned}`, then `omnipipe [1]`."""
    if re.fullmatch(r"\{[^{}\[\]]*\}", text):
        pairs = [entry.partition(": ") for entry in text[1:-1].split(", ")]
        label = "/".join(key if value == "true" else value for key, _, value in pairs)
        if width_of(label) <= _LONG_CELL and "false" not in label:
            yield label
    chosen = re.sub(r"^\w+ # ", "", text)  # A library's bare name is followed by what it chose.
    start = re.split(r"[,:;}]| ?[(\[]", chosen.removeprefix("{name: ").lstrip("{[ "))[0]
    head, *rest = folded(start, _LONG_CELL - 8).split("\n")
    while True:
        yield f"{head}{'…' * bool(rest)} [{number}]".lstrip()
        number += 1


def _parts(columns: Sequence[Column], window: int) -> list[list[Column]]:
    """The columns dealt out to tables that fit. Each starts with the keys, or else with a row number."""
    if _least_width(columns) <= window:
        return [list(columns)]
    keys = [column for column in columns if column.is_key]
    others = [column for column in columns if not column.is_key]
    widest = max((column.narrowest().width for column in others), default=0)
    if not keys or not others or _least_width(keys) > min(window // 2, window - widest - _GAP):
        keys = [Column("row", [str(row + 1) for row in range(len(columns[0].cells))])]
        others = list(columns)
    parts = [list(keys)]
    for column in others:
        if len(parts[-1]) > len(keys) and _least_width([*parts[-1], column]) > window:
            parts.append(list(keys))
        parts[-1].append(column)
    return parts


def _with_folded_headers(columns: Sequence[Column], window: int) -> list[Column]:
    """With the headers on as few lines as the window allows."""
    narrowest = [column.narrowest() for column in columns]
    for lines in range(1, 1 + max(column.header.count("\n") + 1 for column in narrowest)):
        tried = [
            _on_lines(column, least.width, lines) for column, least in zip(columns, narrowest, strict=True)
        ]
        if _width(tried) <= window:
            return tried
    return narrowest


def _on_lines(column: Column, width: int, lines: int) -> Column:
    """The column, as narrow as it can be with a header of so many lines."""
    while (header := folded(column.header, width)).count("\n") >= lines:
        width += 1
    return replace(column, header=header)
