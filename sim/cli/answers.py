"""A survey's answers on screen."""

from collections.abc import Callable, Sequence

import typer

from sim.base.types import Row
from sim.cli.output import print_json, say
from sim.cli.rows import spell_cell
from sim.scenario.study import Study


def print_answers(study: Study, answers: Sequence[Row], show: Callable[[Row], None], as_json: bool) -> None:
    """Each answer under its point's keys. Exits with status 1 if no point is `ok`."""
    if as_json:
        print_json(answers)
    for index, answer in enumerate(() if as_json else answers):
        if index:
            say()
        if cells := answer["point"]:
            say("== " + ", ".join(f"{name} = {spell_cell(study, name, cells[name])}" for name in cells))
        if answer.keys() - {"point", "status", "message"}:
            show(answer)
        if answer["status"] != "ok":
            say(f"{answer['status']}: {answer['message']}")
    if all(answer["status"] != "ok" for answer in answers):
        raise typer.Exit(1)
