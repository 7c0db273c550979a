"""What a check says of the causes of a change, and the result that it saves."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import sim
from sim.cli.main import app
from sim.results.inputs import changed_inputs
from sim.results.store import read_results
from tests.sweeps import fresh_folder  # noqa: F401

POD = {"name": "pod", "size": 4, "topology": "switch", "bandwidth": "100 GB/s", "latency": "2 us"}
# Three steps, each of one latency and of 1 MB at 100 GB/s.
RING = {
    "name": "ring",
    "cluster": {"levels": [POD]},
    "algorithm": {"name": "flat", "levels": "ring"},
    "collective": {"op": "all_gather", "size": "4 MB"},
}
GRADIENTS = {
    "name": "step",
    "cluster": {"levels": [POD]},
    "gradients": {"profile": ["4 MB"], "backward": "100 us"},
}


def checked(scenario, settings, **options):
    sim.check(scenario, update=True)
    return sim.check(scenario, settings=settings, **options)


@pytest.mark.parametrize(
    ("key", "value", "was", "part"),
    [
        ("cluster.levels.pod.latency", "5 us", "2 us", ("latency on pod", 6, 15)),
        ("cluster.levels.pod.bandwidth", "50 GB/s", "100 GB/s", ("transfers on pod", 30, 60)),
    ],
)
def test_the_input_and_the_part_are_named(key, value, was, part):
    verdict = checked(RING, {key: value})
    assert verdict.inputs == [f"{key}: {was} -> {value}"] and not verdict.notes
    assert verdict.regressions[0].parts == (pytest.approx(part),)
    assert f"input: {key}" in str(verdict) and f"grew: {part[0]}" in str(verdict)


def test_a_gain_names_the_part_that_fell():
    verdict = checked(RING, {"cluster.levels.pod.latency": "1 us"})
    assert verdict and "fell: latency on pod -3 us (6 us -> 3 us)" in str(verdict)


def test_another_algorithm_is_named():
    verdict = checked(RING, {"algorithm": {"name": "hierarchical", "levels": "mesh"}})
    assert "algorithm.name: flat -> hierarchical" in verdict.inputs
    assert verdict.improvements[0].algorithms == "flat -> hierarchical"


def test_a_new_fault_is_an_input():
    verdict = checked(RING, {"faults.late_ranks": [{"ranks": [2], "delay": "5 us"}]})
    assert [text.partition(" -> ")[0] for text in verdict.inputs] == ["faults.late_ranks: not set"]
    assert ("late start", 0, 5) in verdict.regressions[0].parts


def test_the_parts_of_a_step_come_from_its_columns():
    (change,) = checked(GRADIENTS, {"cluster.levels.pod.bandwidth": "50 GB/s"}).regressions
    ((name, before_us, after_us),) = change.parts
    assert name == "exposed communication"
    assert (before_us, after_us) == pytest.approx((change.baseline - 100, change.current - 100))


def test_spelling_and_the_first_swept_value_are_no_differences():
    swept = RING | {"sweep": {"cluster.levels.pod.latency": ["2 us", "3 us"]}}
    assert checked(swept, {"cluster.levels.pod.bandwidth": "800 Gb/s"}).inputs == []
    verdict = sim.check(swept | {"sweep": {"cluster.levels.pod.latency": ["1 us", "2 us", "3 us"]}})
    assert verdict.inputs == ["sweep.cluster.levels.pod.latency: [2 us, 3 us] -> [1 us, 2 us, 3 us]"]


def test_a_swept_cluster_file_with_other_contents_is_named():
    for name in "ab":
        Path(f"{name}.yaml").write_text(yaml.safe_dump({"levels": [POD]}))
    swept = RING | {"sweep": {"cluster": ["a.yaml", "b.yaml"]}}
    sim.check(swept, update=True)
    Path("b.yaml").write_text(yaml.safe_dump({"levels": [POD | {"latency": "9 us"}]}))
    assert sim.check(swept).inputs == ["cluster b.yaml: other contents"]


def test_a_plain_result_as_the_baseline_divides_the_time_at_the_bound():
    sim.run(RING, out="plain.parquet")
    verdict = sim.check(RING, "plain.parquet", settings={"cluster.levels.pod.bandwidth": "50 GB/s"})
    assert verdict.regressions[0].parts[0].part == "lower bound"


def test_a_preset_is_named_only_if_the_baseline_names_its_own():
    scenario = RING | {"cluster": {"preset": "atlas-a2", "nodes": 1}}
    sim.check(scenario, update=True)
    before = read_results("results/baselines/ring.parquet").metadata
    now = before | {"written": {"cluster": {"preset": "atlas-a3"}}}
    assert changed_inputs(before, now) == ["cluster.preset: atlas-a2 -> atlas-a3"]
    del before["written"]
    assert changed_inputs(before, now) == []


def test_a_failed_check_saves_its_result_but_never_over_the_baseline():
    verdict = checked(RING, {"cluster.levels.pod.latency": "5 us"}, out="now/")
    assert not verdict and verdict.saved == "now/ring.parquet"
    assert read_results(verdict.saved).table["time_us"].to_pylist() == pytest.approx([45])
    with pytest.raises(sim.InputError, match="the baseline's file"):
        sim.check(RING, out="results/baselines/", force=True)


def test_the_workflow_of_the_manual_fails_on_a_regression_and_reports_it():
    page = (Path(__file__).parents[2] / "docs/regression-gate.md").read_text("utf-8")
    workflow = yaml.safe_load(re.search(r'performance.yml"\n(.*?)```', page, re.S)[1])
    (step,) = (step for step in workflow["jobs"]["check"]["steps"] if step.get("shell") == "bash")
    sim.check(RING, update=True)
    Path("scenarios").mkdir()
    Path("scenarios/ring.yaml").write_text(yaml.safe_dump(RING).replace("2 us", "5 us"))
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "GITHUB_STEP_SUMMARY": "summary.md"}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=env, capture_output=True)
    assert done.returncode == 1 and Path("current/ring.parquet").exists()
    summary = Path("summary.md").read_text()
    assert "cluster.levels.pod.latency: 2 us" in summary and "latency on pod +9 us" in summary


def test_compare_lists_no_tie_and_shows_the_workloads_figures(capsys):
    swept = GRADIENTS | {"sweep": {"cluster.levels.pod.size": [1, 4]}}  # One rank sends nothing.
    frames = [
        sim.run(swept, out=f"{name}.parquet", settings={"cluster.levels.pod.latency": latency})
        for name, latency in (("a", "2 us"), ("b", "5 us"))
    ]
    app(["compare", "a.parquet", "b.parquet", "--markdown"], standalone_mode=False)
    printed = capsys.readouterr().out
    assert "ties: 1" in printed and "\n| 1 |" not in printed
    assert f"| 4 | b | 1 | {frames[1]['exposed_comm_us'][1]:.2f} |" in printed
    assert list(sim.compare(*frames).points["exposed_comm_us[B]"]) == list(frames[1]["exposed_comm_us"])
