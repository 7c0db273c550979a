"""The command as a shell sees it: exit status, the two streams, and what it loads."""

import subprocess
import sys
from pathlib import Path

import pytest

from sim.cli.main import COMMANDS
from sim.cli.output import plain, print_table

ROOT = Path(__file__).parents[2]


@pytest.fixture
def omnipipe(tmp_path):
    def run(*arguments, options=()):
        command = [sys.executable, *options, Path(sys.executable).with_name("omnipipe"), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_init_then_run_and_an_edited_file_is_never_overwritten(omnipipe, tmp_path):
    assert omnipipe("init").returncode == 0
    done = omnipipe("run", "quickstart.yaml", options=["-X", "importtime"])
    assert (done.returncode, "busbw (GB/s)" in done.stdout, "Wrote" in done.stdout) == (0, True, False)
    loaded = {line.rpartition("| ")[2].strip() for line in done.stderr.splitlines()}
    assert "simpy" in loaded
    assert not loaded & {"pandas", "scipy", "vl_convert", "dask"}
    (tmp_path / "quickstart.yaml").write_text("mine")
    assert omnipipe("init").returncode == 2
    assert (tmp_path / "quickstart.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "missing.yaml"], "missing.yaml: cannot read the file"),
        (["init", "quikstart"], "did you mean 'quickstart'"),
        (["run", "QUICKSTART", "--set", "collective.size"], "--set: expected KEY=VALUE"),
        (
            ["run", "QUICKSTART", "--set", "collective.size=big"],
            "--set: collective.size: 'big' is not a size",
        ),
    ],
)
def test_bad_input_exits_2_with_one_line(omnipipe, arguments, message):
    done = omnipipe(
        *[ROOT / "scenarios/quickstart.yaml" if word == "QUICKSTART" else word for word in arguments]
    )
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr


def test_users_text_stays_text_on_a_terminal(capsys):
    print_table(["[red]name"], [["[bold]x\x1b[2J :smile:"]])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[2]) == ("[red]name", r"[bold]x\x1b[2J :smile:")
    assert plain("a\rb\n") == "a\\rb\n"


def test_the_manual_covers_every_command_and_option():
    import typer.main

    from sim.cli.main import app

    page = (ROOT / "docs/commands.md").read_text("utf-8")
    for name in COMMANDS:
        section = page.partition(f"## `{name}")[2].partition("\n## ")[0]
        options = [
            o for p in typer.main.get_command(app).commands[name].params for o in p.opts if o[:2] == "--"
        ]
        assert section, name
        assert [option for option in options if option not in section] == [], name
