"""The arguments and options that several commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.base.errors import InputError, quoted

if TYPE_CHECKING:
    from sim.scenario.study import Study

ScenarioFile = Annotated[Path, typer.Argument(metavar="SCENARIO", help="A scenario file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Replace a key, such as collective.size=64MiB. Repeatable."
    ),
]
Points = Annotated[
    list[int] | None,
    typer.Option("--point", metavar="N", help="Show only this point of a sweep, counted from 0. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
Force = Annotated[
    bool, typer.Option("--force", help="Replace a file of another kind too. An input is never replaced.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="The number of worker processes. By default a long job uses all cores."
    ),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file of policies or algorithms. Repeatable."),
]


@contextmanager
def naming_options(*parameters: str) -> Iterator[None]:
    """Make an error about one of these parameters name its command-line option."""
    try:
        yield
    except InputError as error:
        if error.key not in parameters:
            raise
        raise InputError(error.message, rule=error.rule, file=f"--{error.key}".replace("_", "-")) from None


def open_study(file: Path, settings: list[str] | None, plugins: list[Path] | None = None) -> "Study":
    from sim.base.plugins import load_plugin
    from sim.scenario.study import Study

    for plugin in plugins or ():
        load_plugin(plugin)
    return Study(file, parse_settings(settings), settings_name="--set")


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    from sim.base.documents import Document

    values = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"expected KEY=VALUE, got {quoted(setting)}", file="--set")
        try:
            values[key.strip()] = Document(text, "--set").data
        except InputError as error:
            raise InputError(error.message, file="--set", key=key) from None
    return values
