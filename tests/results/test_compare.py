# ruff: noqa: F811
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from tests.sweeps import fresh_folder, made_up, omnipipe, scenario  # noqa: F401


def timed(file, times_us):
    rows = [{"k": k, "time_us": t, "status": "invalid" if t is None else "ok"} for k, t in times_us.items()]
    return made_up(file, rows, {"k": int})


@pytest.fixture
def two_files():
    return timed("a", {1: 10, 2: 10, 3: 10, 4: 10, 5: 10}), timed(
        "b", {6: 1, 4: None, 3: 10, 2: 20, 1: 0.625}
    )


def test_ratios_winners_and_points_on_one_side(two_files):
    comparison = sim.compare(*two_files)
    first, second = comparison.sides
    assert second.geomean_ratio == pytest.approx((1 / 16 * 2 * 1) ** (1 / 3))
    assert (second.compared, second.min_ratio, second.max_ratio) == (3, 1 / 16, 2)
    assert (first.wins, second.wins, comparison.ties) == (1, 1, 1)
    assert (first.only_here, second.only_here, second.points, second.ok) == (1, 1, 5, 4)
    assert list(comparison.points.winner.fillna("")) == ["b", "a", "", "", "", ""]


def test_zero_times_give_ratios_but_no_mean():
    comparison = sim.compare(timed("a", {1: 0, 2: 0, 3: 4, 4: 4}), timed("b", {1: 0, 2: 5, 3: 0, 4: 2}))
    assert list(comparison.points["ratio[b]"]) == [1, float("inf"), 0, 0.5]
    assert comparison.sides[1].geomean_ratio == pytest.approx(0.5**0.5)


POINTS = st.lists(st.tuples(st.sampled_from([None, 0, 1]), st.sampled_from([None, "", "x"])), max_size=8)


@settings(max_examples=50)
@given(POINTS, POINTS)
def test_the_join_matches_a_dictionary_with_nulls_and_repeats(first, second):
    expected = {}
    for side, points in enumerate((first, second)):
        seen = Counter()
        for row, point in enumerate(points):
            seen[point] += 1
            expected.setdefault((point, seen[point]), [*point, None, None])[2 + side] = row
        rows = [{"n": n, "s": s, "time_us": row} for row, (n, s) in enumerate(points)]
        made_up("ab"[side], rows, {"n": (int, float)[side], "s": str})
    table = sim.compare("a", "b").table().select(["n", "s", "time_us[a]", "time_us[b]"])
    assert [list(row.values()) for row in table.to_pylist()] == list(expected.values())


def test_along_a_key_agrees_with_a_pivot():
    study = scenario()
    study["sweep"]["algorithm"] = ["hierarchical", "omnipipe", "flat"]
    frame = sim.run(study)
    times_us = frame.pivot(index="collective.size", columns="algorithm", values="time_us")
    sides = sim.compare(frame, by="algorithm").sides
    assert [side.name for side in sides] == study["sweep"]["algorithm"]
    for side in sides:
        ratios = times_us[side.name] / times_us.hierarchical
        assert side.geomean_ratio == pytest.approx(ratios.prod() ** (1 / 6))
        assert side.wins == (times_us[side.name] < times_us.drop(columns=side.name).min(axis=1)).sum()


def test_keys_that_vary_together_are_one_side():
    study = scenario()
    study["sweep"]["together"] = {
        "algorithm": ["omnipipe", "hierarchical"],
        "collective.dtype": ["fp16", "fp32"],
    }
    sim.run(study, out="a")
    assert sim.compare("a", by="algorithm").sides[1].compared == 6


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("algorithm", ["omnipipe", "hierarchical"]),
        ("collective.dtype", ["fp32", "bf16"]),
        ("cluster.levels.pod.latency", ["9 us", "5000 ns"]),
        ("cluster.nodes", [4, 2]),
    ],
)
def test_a_key_that_one_file_does_not_sweep_has_its_fixed_value(key, values):
    study = scenario(algorithm="hierarchical")
    sim.run(study, out="a")
    sim.run(study, out="b", settings={f"sweep.{key}": values})
    comparison = sim.compare("a", "b")
    assert (comparison.ties, [side.only_here for side in comparison.sides]) == (6, [0, 6])


def test_one_point_against_one_point():
    assert (
        sim.compare(made_up("a", [{"time_us": 4}]), made_up("b", [{"time_us": 3}])).sides[1].min_ratio == 0.75
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a"], "--by: k"),
        (["a", "--by", "kk"], "did you mean 'k'"),
        (["a", "b", "--by", "k"], "leave out"),
        (["a", "b", "--json", "--markdown"], "leave out"),
        (["a", "c"], "cannot read"),
    ],
)
def test_bad_arguments(omnipipe, two_files, arguments, cause):
    ran = omnipipe("compare", *arguments)
    assert ran.status == 2 and cause in ran.err


def test_the_table_and_json(omnipipe, two_files):
    lines = [" ".join(line.split()) for line in omnipipe("compare", "a", "b").out.splitlines()]
    assert {"2 10.00 20.00 2.000 a", "4 10.00 invalid", "6 absent 1.00"} <= set(lines)
    assert "0.0625" in omnipipe("compare", "a", "b", "--rows", 1).out.splitlines()[3]
    data = json.loads(omnipipe("compare", "a", "b", "--json").out)
    assert [point["ratio[b]"] for point in data["points"]] == [1 / 16, 2, 1, None, None, None]
    assert data["sides"][1]["geomean_ratio"] == pytest.approx(0.5)


def test_users_text_stays_text(omnipipe):
    names = ["<script>", "a|b\n# [x](http://y) *z* `c`", "\x1b[31m=1+1"]
    made_up("a", [{"k": name, "time_us": 1} for name in names], {"k": str})
    markdown = omnipipe("compare", "a", "--by", "k", "--markdown").out
    assert "| &lt;script&gt; |" in markdown and r"| a\|b \# \[x\](http\://y) \*z\* \`c\` |" in markdown
    assert "<" not in markdown and "\x1b" not in markdown + omnipipe("compare", "a", "--by", "k").out
    sides = json.loads(omnipipe("compare", "a", "--by", "k", "--json").out)["sides"]
    assert [side["name"] for side in sides] == names
