"""Runs the examples of the README and the manual, and checks the output shown against the real one."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import sim
from sim.cli.main import app
from sim.scenario.scenario import Scenario
from tests.terminal import on_a_terminal

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]*)")?\n(.*?)^```$', re.M | re.S)
# A line of dots stands for omitted output, and file names and durations change from run to run.
VARIES = re.compile(r"^\s*(\.\.\.|…)|\d{8}-\d{6}|in [\d.]+ s\b")


def words(line):
    return " ".join(line.split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    here = {
        "cwd": tmp_path,
        "env": environment,
        "text": True,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    program = ""
    for language, title, body in BLOCK.findall(page.read_text("utf-8")):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(body, "utf-8")
        elif language == "python":
            program += body
        elif language == "console":
            for session in re.split(r"^\$ ", body, flags=re.M)[1:]:
                command, *shown = session.splitlines()
                if command.endswith("# on a terminal"):
                    done = on_a_terminal(["sh", "-c", command], cwd=tmp_path, env=environment)
                else:
                    done = subprocess.run(command, shell=True, **here)
                status = re.search(r"# exits (\d)$", command)
                assert done.returncode == (int(status[1]) if status else 0), f"{command}\n{done.stdout}"
                printed = {words(line) for line in done.stdout.splitlines()}
                stale = [
                    line for line in shown if line and not VARIES.search(line) and words(line) not in printed
                ]
                assert not stale, f"{command}\n{done.stdout}"
    if program:
        done = subprocess.run([sys.executable, "-c", program], **here)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_name_headings_that_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text("utf-8")):
        assert anchor in anchors(page.parent / target if target else page), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []


def test_every_command_and_option_is_in_the_reference():
    sections = re.split(r"^## `", (ROOT / "docs" / "commands.md").read_text("utf-8"), flags=re.M)[1:]
    texts = {re.match(r"\w+", section)[0]: section for section in sections}
    missing = [
        f"{name} {option}"
        for name, command in get_command(app).commands.items()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--") and option not in texts[name]
    ]
    assert missing == []


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs" / "python.md").read_text("utf-8")
    assert [
        name for name in sim.__all__ if name != "__version__" and not re.search(rf"\b{name}\b", text)
    ] == []


def test_every_key_of_a_scenario_is_in_the_manual():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    schema = Scenario.model_json_schema()
    sections = {"Scenario": schema, **schema["$defs"]}
    missing = [
        f"{name}.{key}"
        for name, section in sections.items()
        for key in section.get("properties", ())
        if not re.search(rf"\b{key}\b", manual)
    ]
    assert missing == []
