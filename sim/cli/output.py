"""Results go to standard output and messages to standard error. Users' text stays text in both."""

import json
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import isfinite
from numbers import Integral, Real
from typing import Any

from sim.cli.window import columns_of, width_of, wrapped

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_TIME_HEADER = " (us)"

# Whatever can open a tag, link, mention, formula, emphasis or cell. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#@{}]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def plain(text: str) -> str:
    """The text, with the control characters that a terminal would obey escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def print_out(text: str = "") -> None:
    """Print the text. On a terminal, its long lines are broken between words."""
    print(wrapped(plain(text), columns_of(sys.stdout)))


def print_unbroken(text: str = "") -> None:
    """Print text whose line ends have a meaning, as in Markdown."""
    print(plain(text))


def print_arguments(arguments: Sequence[str], indent: str = "") -> None:
    """Print quoted arguments to paste into a shell, on continued lines if they are wider than the window."""
    window, lines = columns_of(sys.stdout), [indent + arguments[0]]
    for argument in arguments[1:]:
        if window is None or width_of(f"{lines[-1]} {argument} \\") <= window:
            lines[-1] += f" {argument}"
        else:
            lines.append(f"  {argument}")
    print_unbroken(" \\\n".join(lines))


def print_err(message: str) -> None:
    sys.stdout.flush()
    print(wrapped(plain(message), columns_of(sys.stderr)), file=sys.stderr)


def print_json(data: object) -> None:
    print(
        json.dumps(
            data, indent=2, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
        )
    )


def format_value(cell: Any) -> str:
    """A cell as text. A number has separators and at least three digits, and a missing cell is a dash."""
    if cell is None or (isinstance(cell, float) and not isfinite(cell)):
        return "-"
    if isinstance(cell, bool) or not isinstance(cell, Real):
        return str(cell).lower() if isinstance(cell, bool) else str(cell)
    if isinstance(cell, Integral):
        return f"{cell:,}"
    return f"{cell:,.2f}" if abs(float(cell)) >= 1 or not cell else f"{cell:.3g}"


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Any]],
    title: str | None = None,
    *,
    keys: int = 1,
    context: Collection[str] = (),
    headings: Mapping[int, str] | None = None,
) -> None:
    """Print a table. A pipe gets a line for each row. On a terminal it fits the window.

    There a column whose header ends in ` (us)` gives each time its own unit, and a column named in `context`
    moves above the table if it is constant. The first `keys` columns tell the rows apart, and `headings`
    has lines of text to put above some rows.
    """
    from sim.cli.table import Column, fitted, whole

    window, table, columns = columns_of(sys.stdout), list(rows), []
    for at, header in enumerate(headers):
        has_times = window is not None and header.endswith(_TIME_HEADER)
        cells = [plain((_format_time if has_times else format_value)(row[at])) for row in table]
        name = plain(header.removesuffix(_TIME_HEADER) if has_times else header)
        columns.append(Column(name, cells, is_key=at < keys, is_context=header in context))
    if title:
        print_out(title)
    above = {at: plain(text) for at, text in (headings or {}).items()}
    print("\n".join(whole(columns, above) if window is None else fitted(columns, above, window)))


def _format_time(cell: Any) -> str:
    """A time in µs, to four digits. Unlike in a sentence, zeros stay, so that the digits line up."""
    if not isinstance(cell, int | float) or not isfinite(cell):
        return format_value(cell)
    time_us = float(f"{cell:.4g}")
    scale, unit = (1e6, "s") if abs(time_us) >= 1e6 else (1e3, "ms") if abs(time_us) >= 1e3 else (1, "us")
    number = cell / scale
    return f"{number:,.0f} {unit}" if not number or abs(time_us) >= 1e9 else f"{number:#.4g} {unit}"


def escaped(text: str) -> str:
    """The text on one line, for any place but the start of a line."""
    line = plain(" ".join(text.splitlines()))
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), line)


def print_markdown(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str) -> None:
    print_unbroken(f"{escaped(title)}\n")
    print_unbroken(f"| {' | '.join(map(escaped, headers))} |\n|{'---|' * len(headers)}")
    for row in rows:
        print_unbroken(f"| {' | '.join(escaped(format_value(cell)) for cell in row)} |")
