"""`omnipipe init`."""

from pathlib import Path
from typing import Annotated

import typer

from sim.base.errors import InputError, unknown
from sim.base.outputs import Kind, guard
from sim.cli.options import Force
from sim.cli.output import print_out, print_table

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the examples inside the package; a checkout, beside it.
EXAMPLES = _PACKAGE / "examples" if (_PACKAGE / "examples").is_dir() else _PACKAGE.parent / "scenarios"


def init(
    example: Annotated[str, typer.Argument(help="The example's name. --list shows them all.")] = "quickstart",
    list_all: Annotated[bool, typer.Option("--list", help="List the examples, and write nothing.")] = False,
    force: Force = False,
) -> None:
    """Write a bundled scenario into the current folder."""
    texts = {file.stem: file.read_text("utf-8") for file in sorted(EXAMPLES.glob("*.yaml"))}
    if list_all:
        print_table(
            ["example", "shows"], [[name, text.splitlines()[0].lstrip("# ")] for name, text in texts.items()]
        )
        return
    name = example.removesuffix(".yaml")
    if name not in texts:
        raise InputError(unknown("example", example, texts))
    file = Path(f"{name}.yaml")
    unchanged = Kind("the unchanged example", lambda path: path.read_bytes() == texts[name].encode())
    guard(file, unchanged, force=force).write(texts[name])
    print_out(f"Wrote {file}. Next: omnipipe run {file}")
