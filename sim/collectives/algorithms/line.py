"""The lines that an algorithm works along."""

from typing import NamedTuple

from sim.collectives.templates import Template


class Line(NamedTuple):
    """Consecutive axes taken as one line of n ranks, and the template that runs there."""

    template: Template
    axes: range
    n: int
    name: str
