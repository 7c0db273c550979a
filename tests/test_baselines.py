"""The regression gate on our own scenarios. To accept a change: omnipipe check scenarios/*.yaml --update"""

from pathlib import Path

import pytest

import sim
from sim.results.places import BASELINES_FOLDER, file_stem
from sim.scenario.study import Study

ROOT = Path(__file__).parents[1]
SCENARIOS = sorted(ROOT.glob("scenarios/*.yaml"))


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda file: file.stem)
def test_a_scenario_matches_its_baseline(scenario):
    verdict = sim.assert_no_regression(
        scenario, ROOT / BASELINES_FOLDER, tolerance="0.01%", fail_on_improvement=True, jobs=1
    )
    assert not verdict.added, "some points have no baseline"


def test_each_baseline_has_one_scenario():
    stems = sorted(file_stem(Study(scenario).name) for scenario in SCENARIOS)
    assert stems and stems == sorted(file.stem for file in (ROOT / BASELINES_FOLDER).glob("*.parquet"))
