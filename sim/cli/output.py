"""Results go to standard output and messages to standard error. Users' text stays text in both."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from math import isfinite
from numbers import Integral, Real
from typing import Any

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_FIGURE = re.compile(r"[-+<>]?[\d.,]+(e[-+]?\d+)?( ?([%x×]|[nµum]?s|[KMGTP]?i?B(/s)?))?")

# Whatever can open a tag, link, mention, formula, emphasis or cell. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#@{}]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def plain(text: str) -> str:
    """The text, with the control characters that a terminal would obey escaped."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def print_out(text: str = "") -> None:
    print(plain(text))


def print_err(message: str) -> None:
    sys.stdout.flush()
    print(plain(message), file=sys.stderr)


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


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Print a table with figures aligned right. Nothing is cut short or wrapped, so it can be piped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    texts = [[plain(format_value(cell)) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        cells = [row[index] for row in texts if row[index] not in ("", "-")]
        figures = 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) >= len(cells)
        table.add_column(Text(plain(header)), justify="right" if figures else "left", no_wrap=True)
    for row in texts:
        table.add_row(*map(Text, row))
    if title:
        print_out(title)
    console = Console(width=100_000)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def escaped(text: str) -> str:
    """The text on one line, for any place but the start of a line."""
    line = plain(" ".join(text.splitlines()))
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), line)


def print_markdown(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str) -> None:
    print_out(f"{escaped(title)}\n")
    print_out(f"| {' | '.join(map(escaped, headers))} |\n|{'---|' * len(headers)}")
    for row in rows:
        print_out(f"| {' | '.join(escaped(format_value(cell)) for cell in row)} |")
