# ruff: noqa: F811
import json
from pathlib import Path

import pytest

import sim
from sim.results.store import read_results
from sim.results.verdict import judge
from tests.sweeps import fresh_folder, made_up, omnipipe, plugin, saved, scenario, with_plugin  # noqa: F401

SLOWER = {"cluster.levels.pod.latency": "50 us"}
STEADY = {"k": 0, "time_us": 1}


def verdict_on(before, after, fail_on_improvement=False):
    """Each is the rows of point 1, beside a point that does not change."""
    results = [
        read_results(made_up("file", [STEADY, *({"k": 1} | row for row in rows)], {"k": int}))
        for rows in (before, after)
    ]
    return judge(*results, "file", 0.01, fail_on_improvement)


@pytest.mark.parametrize(
    ("before", "after", "text"),
    [
        ([{"time_us": 100}], [{"time_us": 101.1}], "k=1: time_us 100 -> 101.1 (+1.10%)"),
        ([{"time_us": 0}], [{"time_us": 1e-6}], "time_us 0 -> 1e-06"),
        ([{"time_us": 9, "streams": 4}], [{"time_us": 1, "streams": 5}], "streams 4 -> 5 (+25.00%)"),
        ([{"time_us": 1}], [{}], "time_us 1 -> missing"),
        ([{"time_us": 1}], [{"time_us": float("nan")}], "time_us 1 -> nan"),
        ([{"time_us": 1}], [], "ok -> disappeared"),
        ([{"status": "invalid"}], [], "invalid -> disappeared"),
        ([{"time_us": 1}] * 2, [{"time_us": 1}], "ok -> disappeared"),
        ([{"time_us": 1}], [{"status": "over_budget", "message": "why"}], "ok -> over_budget (why)"),
        ([], [{"status": "failed"}], "new -> failed"),
    ],
)
def test_regressions(before, after, text):
    verdict = verdict_on(before, after)
    assert not verdict and verdict.regressed == 1 and text in str(verdict)


@pytest.mark.parametrize(
    ("before", "after", "improved"),
    [
        ([{"time_us": 100}], [{"time_us": 101}], 0),
        ([{"time_us": 100}], [{"time_us": 99}], 0),
        ([{"time_us": 0}], [{"time_us": 0}], 0),
        ([{"status": "invalid"}], [{"status": "invalid"}], 0),
        ([], [{"time_us": 1}], 0),
        ([{"time_us": 100}], [{"time_us": 98}], 1),
        ([{"status": "over_budget"}], [{"time_us": 1}], 1),
    ],
)
def test_passes(before, after, improved):
    verdict = verdict_on(before, after)
    assert verdict and verdict.improved == improved
    assert verdict_on(before, after, fail_on_improvement=True).passed == (not improved)


def test_the_worst_come_first():
    verdict = verdict_on([{"time_us": 10}] * 30, [{"time_us": 11 + 7 * n % 30} for n in range(30)])
    assert [change.current for change in verdict.regressions] == list(range(40, 30, -1))
    assert "20 more" in str(verdict)


def test_nothing_checked_is_no_pass():
    results = read_results(made_up("file", [{"status": "invalid"}]))
    assert not judge(results, results, "file", 0.01, False)


@pytest.mark.parametrize("study", [scenario(), scenario(sweep=None)])
def test_the_life_of_a_baseline(omnipipe, study):
    file, baseline = saved(study), Path("results/baselines/study.parquet")
    missing = omnipipe("check", file)
    assert missing.status == 2 and "--update" in missing.err and not Path("results").exists()
    assert omnipipe("check", file, "--update").status == 0
    recorded = baseline.read_bytes()
    assert omnipipe("check", file, "--tolerance", "0").status == 0
    slower, faster = (("--set", f"cluster.levels.pod.latency={us} us") for us in (50, 0))
    regressed = omnipipe("check", file, *slower, "--json")
    assert regressed.status == 1 and json.loads(regressed.out)[0]["regressions"][0]["column"] == "time_us"
    assert omnipipe("check", file, *slower, "--tolerance", "5000%").status == 0
    improved = omnipipe("check", file, *faster)
    assert improved.status == 0 and "better" in improved.out
    assert omnipipe("check", file, *faster, "--fail-on-improvement").status == 1
    assert baseline.read_bytes() == recorded and list(Path("results").rglob("*.*")) == [baseline]


def test_a_key_that_is_swept_now_keeps_the_old_points_checked():
    sim.run(scenario(), out="old.parquet")
    wider = {"sweep.cluster.levels.pod.size": [2, 4]}
    verdict = sim.check(scenario(), "old.parquet", settings=wider)
    assert verdict and verdict.added == 6 and "swept keys were" in str(verdict)
    assert sim.check(scenario(), "old.parquet", settings=wider | SLOWER).regressed == 6
    assert sim.check(scenario(sweep=None), "old.parquet").regressed == 5


def test_two_scenarios_do_not_share_a_baseline_unnoticed(omnipipe):
    first, second = saved(scenario(), "a/study.yaml"), saved(scenario(), "b/study.yaml")
    assert "would share" in omnipipe("check", first, second, "--update").err
    assert omnipipe("check", first, "--update").status == 0
    assert "baseline of a/study.yaml" in omnipipe("check", second, "--update").err
    assert "recorded from a/study.yaml" in omnipipe("check", second).out
    Path(first).unlink()
    assert omnipipe("check", second, "--update").status == 0


def test_a_name_cannot_leave_the_folder():
    sim.check(scenario(name="../../../up"), update=True)
    assert [str(file.parent) for file in Path().rglob("*.parquet")] == ["results/baselines"]


def test_a_broken_run_is_not_recorded(omnipipe):
    failing = ("--plugin", plugin("1 / (mib - 2)"), "--jobs", 1)
    ran = omnipipe("check", saved(with_plugin()), "--update", *failing)
    assert ran.status == 1 and "ZeroDivisionError" in ran.out and not Path("results").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--tolerance", "5"],
        ["--tolerance=-1%"],
        ["--update", "--fail-on-improvement"],
        ["--update", "--baseline", "study.yaml"],
    ],
)
def test_bad_options(omnipipe, options):
    assert omnipipe("check", saved(scenario()), "--update").status == 0
    assert omnipipe("check", "study.yaml", *options).status == 2


def test_the_pytest_helper():
    with pytest.raises(sim.InputError, match="no baseline"):
        sim.assert_no_regression(scenario())
    sim.check(scenario(), update=True)
    sim.assert_no_regression(scenario())
    with pytest.raises(AssertionError, match=r"collective\.size=1 MiB: time_us"):
        sim.assert_no_regression(scenario(), settings=SLOWER)


def test_an_update_spares_a_file_that_is_no_baseline(omnipipe):
    # As when the shell expands `--baseline *.yaml`.
    first, second = saved(scenario(), "a.yaml"), saved(scenario(), "b.yaml")
    ran = omnipipe("check", "--update", "--baseline", first, second)
    assert ran.status == 2 and "not a baseline" in ran.err
    assert Path(first).read_text() == Path(second).read_text()
