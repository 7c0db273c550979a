"""Details, traces and reports."""

import pytest

import sim
from sim.base.outputs import guard
from sim.scenario.study import Study
from sim.studies.details.trace import TRACE, write_trace
from tests.detail_cases import add_details, two_levels, wide_results

SLOW_LINK = {"slow_links": [{"ranks": [17], "level": "pod", "factor": 0.5}]}
MANY_STEPS = two_levels(ops=[{"op": "all_reduce", "size": "1 MiB", "repeat": 10_000}])
CASES = {
    "120,000 steps": MANY_STEPS,
    "1,000,000 ranks": two_levels(8, 125_000, algorithm="omnipipe"),
    "1,000,000 ranks, a slow link": two_levels(8, 125_000, faults=SLOW_LINK),
    "200 points": two_levels(
        algorithm="omnipipe", sweep={"collective.size": list(range(10**6, 201 * 10**6, 10**6))}
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_details(benchmark, tmp_path, case):
    sim.run(CASES[case], out=tmp_path / "a.parquet", jobs=1)
    assert len(benchmark.pedantic(add_details, (CASES[case], tmp_path / "a.parquet"))) == 5


def test_trace_of_120_000_steps(benchmark, tmp_path):
    benchmark.pedantic(write_trace, (Study(MANY_STEPS), guard(tmp_path / "a.json", TRACE)))
    assert (tmp_path / "a.json").read_text().count('"exchange"') == 80_000


def test_report_of_two_files_of_100_000_rows(benchmark, tmp_path):
    files = [wide_results(tmp_path / "old.parquet"), wide_results(tmp_path / "new.parquet", 1.1)]
    benchmark.pedantic(sim.report, (files, tmp_path / "a.html"))
    assert (tmp_path / "a.html").stat().st_size < 2_000_000
