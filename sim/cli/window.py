"""The width of the terminal, and text folded to fit it."""

import re
import shutil
import textwrap
from typing import TextIO

_LEAST_COLUMNS = 40
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=([nµum]?s|[KMGTP]?i?[Bb](/s)?)\b)")
_UNBROKEN_SPACE = "\0"  # Control characters have been escaped, so the text has none of its own.


def columns_of(stream: TextIO) -> int | None:
    """The window's width in characters, or None if the stream is a pipe or a file."""
    return max(shutil.get_terminal_size().columns, _LEAST_COLUMNS) if stream.isatty() else None


def width_of(text: str) -> int:
    """The columns that the longest line takes. A Chinese character takes two."""
    if text.isascii():
        return max(map(len, text.split("\n")))
    from rich.cells import cell_len

    return max(map(cell_len, text.split("\n")))


def wrapped(text: str, columns: int | None) -> str:
    """Each long line broken at spaces, with its rest indented. A path stays whole, and YAML stays valid."""
    if columns is None:
        return text
    return "\n".join(
        line if width_of(line) <= columns else _wrapped_line(line, columns) for line in text.split("\n")
    )


def _wrapped_line(line: str, columns: int) -> str:
    indent = " " * (len(line) - len(line.lstrip()) + 2)
    line = _BEFORE_UNIT.sub(_UNBROKEN_SPACE, line)
    # textwrap counts characters, so those that take two columns get a filler.
    line = line if line.isascii() else "".join(char + "\1" * (width_of(char) - 1) for char in line)
    lines = textwrap.wrap(
        line, columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(lines).replace(_UNBROKEN_SPACE, " ").replace("\1", "")


def folded(text: str, columns: int) -> str:
    """A header or a cell on lines of at most `columns`, broken after a space or a separator if possible."""
    lines = [""]
    for word in words_of(text):
        if lines[-1].strip() and width_of((lines[-1] + word).rstrip()) > columns:
            lines.append("")
        for char in word:
            if char != " " and width_of(lines[-1] + char) > columns:
                lines.append("")
            lines[-1] += char
    return "\n".join(line.rstrip() for line in lines)


def words_of(text: str) -> list[str]:
    """The pieces between which a header or a cell may be broken, each with its separator."""
    text = _BEFORE_UNIT.sub(_UNBROKEN_SPACE, text.replace(".\n", ".").replace("\n", " "))
    pieces = re.split(r"(?<= )(?! )|(?<=[_.])(?=[^\W\d])|(?<=\w{3}[-/])(?=\w{2})", text)
    return [piece.replace(_UNBROKEN_SPACE, " ") for piece in pieces]
