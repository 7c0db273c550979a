"""What a report says was run."""

import re

import pytest

import sim
from tests.detail_cases import MIB, two_levels
from tests.report_cases import Page, fresh_folder, ran  # noqa: F401


def test_it_comes_first_and_a_swept_key_shows_its_range_and_not_its_first_value():
    faults = {
        "slow_links": [{"ranks": [17], "level": "pod", "factor": 1}],
        "slow_ranks": [{"ranks": [1, 2], "factor": 0.5}],
    }
    sweep = {"faults.slow_links.0.factor": [1, 0.25], "cluster.levels.1.bandwidth": ["10 GB/s", "20 GB/s"]}
    page = Page(ran(two_levels(faults=faults, parallel={"tp": 4}, sweep=sweep)))
    assert re.search("<h2>(.*?)</h2>", page.body)[1] == "What was run"
    assert "32 ranks" in page.facts["Cluster"][0]
    assert "pod: 8 × server on a switch, 10 GB/s or 20 GB/s" in page.facts["Cluster"][0]
    assert page.facts["Layout"] == ["tensor parallel 4, data parallel 8"]
    assert page.facts["Faults"][0].splitlines() == [
        "rank 17: pod links at 0.25 or 1 times the normal speed",
        "ranks 1, 2: compute at 0.5 times the normal speed",
    ]
    assert not re.search(r"faults\.|cluster\.|slow_links", page.body)


@pytest.mark.parametrize(
    "sweep", [{"cluster.nodes": [2, 4]}, {"cluster": [{"preset": "dgx-a100", "nodes": n} for n in (2, 4)]}]
)
def test_what_follows_from_a_swept_key_is_not_told_as_fixed(sweep):
    scenario = {"cluster": {"preset": "dgx-a100", "nodes": 2}, "parallel": {"tp": 2}, "sweep": sweep}
    facts = Page(ran(scenario | {"collective": {"op": "all_reduce", "size": MIB}}), charts=["time"]).facts
    assert "16 to 32 ranks" in facts["Cluster"][0] and "2 × server" not in facts["Cluster"][0]
    assert facts["Layout"] == ["tensor parallel 2, data parallel over the remaining ranks"]


def test_results_stand_side_by_side():
    late = {"late_ranks": [{"ranks": [3], "delay": "1 ms"}]}
    facts = Page({"old": sim.run(two_levels()), "new": sim.run(two_levels(faults=late))}).facts
    assert facts["Faults"] == ["none", "rank 3: a start that is late by 1 ms"]
    assert facts["Layout"] == ["the same: one group of all ranks"]


def test_a_swept_fault_without_brackets_shows_its_range():
    scenario = {
        "cluster": {"preset": "atlas-a2"},
        "collective": {"op": "all_reduce", "size": "1 MiB"},
        "faults": {"slow_links": {"ranks": 3, "factor": 1}},
        "sweep": {"faults.slow_links.factor": [1, 0.5]},
    }
    assert "rank 3: all links at 0.5 or 1 times" in sim.report(sim.run(scenario), charts=["time"]).html
