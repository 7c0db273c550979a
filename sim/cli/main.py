"""The `omnipipe` command. Each command's module imports what it needs only when it runs."""

import atexit
import gc
import os
import signal
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from sim.base.errors import InputError, OverBudgetError, VerificationError
from sim.base.garbage import OBJECTS_BETWEEN_COLLECTIONS
from sim.base.version import __version__
from sim.cli.bar import BAR

# Each is the function of that name in the module of that name. The order is that of --help.
COMMANDS = (
    "init",
    "run",
    "compare",
    "check",
    "report",
    "plan",
    "verify",
    "groups",
    "budget",
    "tune",
    "bench",
    "schema",
    "calibrate",
    "validate",
)

app = typer.Typer(
    help="Simulate collective communication on multi-level AI clusters. Start with `omnipipe init`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _name in COMMANDS:
    app.command(_name)(getattr(import_module(f"sim.cli.{_name}"), _name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"omnipipe {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit 0 on success, 1 on a regression or a failure, and 2 on bad input."""
    # Our arrays gain nothing from BLAS threads, whose start-up spinning costs as much as a small run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Searching the libraries' objects for garbage, as they load and again at exit, is a sixth of a small run.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    warnings.showwarning = _print_warning
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Tidy up as after Ctrl-C.
    try:
        with BAR.shown():
            app()
    except InputError as error:
        _fail(str(error), 2)
    except (VerificationError, OverBudgetError) as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(": ".join(str(part) for part in (error.filename, error.strerror or error) if part), 1)


def _print_warning(message: Warning | str, *_place: object, **_more: object) -> None:
    """Print the warning without the line of source that Python would add."""
    from sim.cli.output import print_err

    print_err(f"warning: {message}")


def _fail(message: str, status: int) -> None:
    from sim.cli.output import print_err

    print_err(f"error: {message}")
    sys.exit(status)
