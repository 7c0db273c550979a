"""Markdown for a pull request, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from sim.cli.output import plain, say, spell

# Whatever can open a tag, link, mention, formula, emphasis or cell. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#@{}]|:(?=\S)|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def escaped(text: str) -> str:
    """The text on one line, for any place but the start of a line."""
    line = plain(" ".join(text.splitlines()))
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), line)


def print_markdown(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str) -> None:
    say(f"{escaped(title)}\n")
    say(f"| {' | '.join(map(escaped, headers))} |\n|{'---|' * len(headers)}")
    for row in rows:
        say(f"| {' | '.join(escaped(spell(cell)) for cell in row)} |")
