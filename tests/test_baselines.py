"""The regression gate on our own scenarios. To accept a change: omnipipe check scenarios/*.yaml --update"""

from importlib.metadata import version
from pathlib import Path

import pytest

import sim
from sim.results.paths import BASELINES_FOLDER, file_stem
from sim.scenario.study import Study

ROOT = Path(__file__).parents[1]
SCENARIOS = sorted(ROOT.glob("scenarios/*.yaml"))
# Another SciPy may pick another of the equally good plans for `tuned`, with other task counts.
BASELINE_SCIPY = "1.17."


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda file: file.stem)
def test_a_scenario_matches_its_baseline(scenario):
    other_solver = "slicing: tuned" in scenario.read_text() and not version("scipy").startswith(
        BASELINE_SCIPY
    )
    tolerance = "20%" if other_solver else "0.01%"
    verdict = sim.assert_no_regression(
        scenario, ROOT / BASELINES_FOLDER, tolerance=tolerance, fail_on_improvement=True, jobs=1
    )
    assert not verdict.added, "some points have no baseline"


def test_each_baseline_has_one_scenario():
    stems = sorted(file_stem(Study(scenario).name) for scenario in SCENARIOS)
    assert stems and stems == sorted(file.stem for file in (ROOT / BASELINES_FOLDER).glob("*.parquet"))
