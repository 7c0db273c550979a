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


def plain(text: str) -> str:
    """With the control characters that a terminal would obey spelt out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(plain(text))


def tell(message: str) -> None:
    sys.stdout.flush()
    print(plain(message), file=sys.stderr)


def print_json(data: object) -> None:
    print(
        json.dumps(
            data, indent=2, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
        )
    )


def spell(cell: Any) -> str:
    """Numbers with separators and at least three digits; a missing cell as a dash."""
    if cell is None or (isinstance(cell, float) and not isfinite(cell)):
        return "-"
    if isinstance(cell, bool) or not isinstance(cell, Real):
        return str(cell).lower() if isinstance(cell, bool) else str(cell)
    if isinstance(cell, Integral):
        return f"{cell:,}"
    return f"{cell:,.2f}" if abs(float(cell)) >= 1 or not cell else f"{cell:.3g}"


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    """Columns of figures align to the right. Nothing is cut short or wrapped, so output can be piped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    texts = [[plain(spell(cell)) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        cells = [row[index] for row in texts if row[index] not in ("", "-")]
        figures = 2 * sum(bool(_FIGURE.fullmatch(cell)) for cell in cells) >= len(cells)
        table.add_column(Text(plain(header)), justify="right" if figures else "left", no_wrap=True)
    for row in texts:
        table.add_row(*map(Text, row))
    if title:
        say(title)
    console = Console(width=100_000)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
