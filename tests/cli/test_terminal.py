"""Output fits a terminal of 80 columns, and loses nothing by it."""

import json
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.base.errors import first_few
from sim.cli.main import app
from sim.cli.output import print_arguments, print_markdown, print_out, print_table
from sim.cli.table import Column, fitted
from sim.cli.window import width_of
from tests.sweeps import fresh_folder  # noqa: F401
from tests.terminal import on_a_terminal

SCENARIOS = Path(__file__).parents[2] / "scenarios"
OMNIPIPE = str(Path(sys.executable).with_name("omnipipe"))


@pytest.fixture
def screen(capsys, monkeypatch):
    """A function that calls another as if on a terminal, and returns the lines that it printed."""

    def shown(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setenv("COLUMNS", "80")
            patch.setattr(sys.stdout, "isatty", lambda: True)
            function(*arguments, **options)
        return capsys.readouterr().out.splitlines()

    return shown


def command(*words):
    app([str(word) for word in words], standalone_mode=False)


def test_a_real_terminal_gets_labels_and_units_and_a_wide_one_the_whole_names():
    run = [OMNIPIPE, "run", SCENARIOS / "ubx.yaml", "--set", "collective.size=16MiB", "--jobs", "1"]
    narrow, wide = (on_a_terminal(run, columns).stdout.splitlines() for columns in (80, 300))
    assert max(map(len, narrow)) <= 80 < max(map(len, wide)) <= 300
    assert "ranks: 128" in narrow[0] and "omnipipe/tuned = {name: omnipipe, slicing: tuned}" in narrow
    assert any(line.startswith("omnipipe/ubx/2") and " ms " in line for line in narrow)
    assert any(line.startswith("{name: omnipipe, slicing: tuned}") for line in wide)


@pytest.mark.parametrize(
    ("name", "options"), [("run", ["--jobs", 1]), ("groups", []), ("plan", []), ("budget", ["--point", 0])]
)
def test_a_training_sweep_fits(name, options, screen):
    lines = screen(command, name, SCENARIOS / "dense-70b.yaml", *options)
    assert 10 < len(lines) < 200 and max(map(len, lines)) <= 80


WORDS = st.text("ab1_. 网", min_size=1, max_size=70).map(str.strip).filter(bool)


@settings(max_examples=60)
@given(st.data(), st.integers(1, 4), st.integers(1, 9), st.integers(0, 3), st.sampled_from([60, 80, 120]))
def test_any_table_fits_and_keeps_every_character_of_its_cells(data, rows, count, keys, window):
    columns = [
        Column(data.draw(WORDS), data.draw(st.lists(WORDS, min_size=rows, max_size=rows)), is_key=at < keys)
        for at in range(count)
    ]
    needed = Counter("".join({cell for column in columns for cell in column.cells}).replace(" ", ""))
    text = "\n".join(fitted(columns, {}, window))
    assert width_of(text) <= window and not needed - Counter(text)


def test_a_pipe_gets_every_column_and_a_terminal_gets_units(screen, capsys):
    table = (["size", "ranks", "time (us)"], [["a", 8, 999.97], ["b", 8, 2.5], ["c", 8, 14_586_900.0]])
    print_table(*table, context=["ranks"])
    assert capsys.readouterr().out.splitlines()[-1].split() == ["c", "8", "14,586,900.00"]
    above, header, _, *rows = screen(print_table, *table, context=["ranks"])
    assert (above, header.split()) == ("ranks: 8", ["size", "time"])
    assert [row.split(maxsplit=1)[1] for row in rows] == ["1.000 ms", "2.500 us", "14.59 s"]


def test_two_texts_never_share_a_label(screen):
    names = [f"{{name: omnipipe, {key}: 2}}" for key in ("max_steps", "alignment")]
    rows = [
        [name, "x" * 21 + mark, "y" * 21 + mark, "z" * 9 + mark]
        for name, mark in zip(names, "ab", strict=True)
    ]
    lines = screen(print_table, list("abcd"), rows)
    assert lines[-2:] == [f"omnipipe/2 = {names[0]}", f"[2] {names[1]}"]


def test_one_text_has_one_label_in_all_columns(screen):
    first, second = (f"{{name: hierarchical, levels: [mesh, {name}], chunks: 4}}" for name in ("ring", "nhr"))
    lines = screen(print_table, ["below", "above"], [[first, second], [second, first]])
    assert lines[2:] == [
        *("hierarchical [1]  hierarchical [2]", "hierarchical [2]  hierarchical [1]"),
        *(f"[1] {first}", f"[2] {second}"),
    ]


def test_broken_lines_can_be_pasted_and_markdown_stays_whole(screen):
    split = f"split: {{by_index: {list(range(60))}, size: 64 MiB}}"
    lines = screen(print_out, split)
    assert max(map(len, lines)) <= 80 and yaml.safe_load("\n".join(lines)) == yaml.safe_load(split)
    arguments = [f"--set 'key{number}=64 MiB'" for number in range(12)]
    lines = screen(print_arguments, arguments)
    assert max(map(len, lines)) <= 80
    assert shlex.split("\n".join(lines).replace("\\\n", "")) == shlex.split(" ".join(arguments))
    assert screen(print_markdown, ["a"], [["word " * 40]], "title")[-1].count("word") == 40


def test_a_long_list_in_a_message_is_cut_short_and_the_remedy_stays():
    assert first_few("abc") == "a, b, c" and first_few(range(1000), 2) == "0, 1 and 998 more"
    level = {"name": "pod", "size": 2, "topology": "switch", "bandwidth": "1 GB/s"}
    ops = [{"name": f"op{n}", "op": "all_reduce", "size": 8} for n in range(300)]
    ops[0]["after"] = ["op299"]
    with pytest.raises(sim.InputError, match=r"deadlock: .* and \d+ more; reorder them") as caught:
        sim.run({"cluster": {"levels": [level]}, "ops": ops})
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("name", ["plan", "budget"])
def test_a_chosen_point_is_that_of_the_whole_sweep(name, capsys):
    file, call = SCENARIOS / "tp-dp-contention.yaml", getattr(sim, name)
    command(name, file, "--point", 2, "--json")
    assert json.loads(capsys.readouterr().out) == call(file, point=2) == call(file)[2:3]
    with pytest.raises(sim.InputError, match="--point: there is no point 4; the points are 0 to 3"):
        command(name, file, "--point", 4)


def test_plan_shows_a_repeated_plan_once(capsys):
    command("plan", SCENARIOS / "tp-dp-contention.yaml")
    second = capsys.readouterr().out.split("==")[2].splitlines()
    assert second[0].endswith("(point 1)")
    assert second[1:] == ["As at point 0: all_reduce of 64 MiB; reduce_scatter of 512 MiB", ""]
