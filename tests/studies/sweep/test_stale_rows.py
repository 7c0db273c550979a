import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sim
from sim.studies import run
from sim.studies.sweep import checkpoint as checkpoints
from tests.sweeps import fresh_folder, plugin, saved, scenario, with_plugin  # noqa: F401

# The command, with a disk that fills as the result is written: every row stays in the checkpoint.
_STOPPED = "import sim.studies.run as r; r.write_batches = lambda *_: open('/dev/full', 'wb', 0).write(b'x');"
_BY_PATH = "import runpy; runpy.run_path('helper.py')"


def command(jobs, stopped=False):
    code = f"{_STOPPED * stopped}from sim.cli.main import main; main()"
    arguments = ["run", "study.yaml", "--plugin", "policy.py", "--jobs", str(jobs), "--out", "out.parquet"]
    environment = os.environ | {"PYTHONPATH": str(Path.cwd())}
    return subprocess.run(
        [sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=environment
    ).stderr


@pytest.mark.parametrize(
    ("action", "before", "jobs"),
    [
        ("mib > 2 and __import__('hel' + 'per')", "raise ValueError", 2),
        ("import helper", "not Python", 1),
        ("import helper", None, 1),
        (_BY_PATH, "raise ValueError", 1),
    ],
)
def test_rows_of_a_module_that_was_edited_are_run_again(action, before, jobs):
    saved(with_plugin(4))
    plugin(action)
    if before:
        Path("helper.py").write_text(before)
    assert "4 of 4 points are kept" in command(jobs, stopped=True)
    Path("helper.py").write_text("")
    told = command(jobs)
    assert "Starting again" in told and "helper.py" in told
    assert set(pd.read_parquet("out.parquet").status) == {"ok"} and not list(Path().glob("*.unfinished"))


def test_unchanged_modules_resume_with_any_number_of_workers():
    saved(with_plugin(4))
    plugin("import helper")
    Path("helper.py").write_text("import inner")
    Path("inner.py").write_text("x = 1")
    command(2, stopped=True)
    Path("unrelated.py").touch()
    Path("inner.py").touch()
    assert "took over 4 of 4" in command(1, stopped=True)
    Path("inner.py").write_text("x = 22")
    assert "inner.py" in command(1)


@pytest.fixture
def stopped(monkeypatch, caplog):
    """Runs a scenario up to its last write, and gives what it said."""

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    def attempt(study):
        caplog.clear()
        with pytest.raises(KeyboardInterrupt):
            sim.run(study, jobs=1, out="out.parquet")
        return caplog.text

    monkeypatch.setattr(run, "write_batches", interrupt)
    return attempt


def test_rows_of_a_module_that_a_notebook_had_not_reloaded_are_run_again(stopped, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("notebook_helper.py").write_text("x = 1")
    sim.load_plugin(plugin("pass\nimport notebook_helper\ndef _():"))
    Path("notebook_helper.py").write_text("x = 22")
    stopped(scenario())
    assert "took over" in stopped(scenario())
    del sys.modules["notebook_helper"]
    assert "notebook_helper.py" in stopped(scenario())


def test_a_fresh_start_says_why(stopped, monkeypatch):
    assert "Starting again" not in stopped(scenario())
    assert "Starting again: the scenario, its files or the settings differ" in stopped(scenario(5))
    monkeypatch.setattr(checkpoints, "package_build", lambda: "another")
    assert "Starting again: the versions of omnipipe" in stopped(scenario())
