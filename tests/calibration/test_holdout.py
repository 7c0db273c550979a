import re
from functools import cache

import pytest

from sim.calibration.holdout import HOLD_OUTS, pooled, preset_errors, presets_of, trials
from sim.calibration.measurements.readings import read_files
from sim.cluster.calibration import TESTED_ERRORS
from tests.reference import DATA

ROWS = read_files([DATA / "measured/measured.csv"]).rows
PRESETS = presets_of(str(DATA / "measured/presets.csv"), ROWS)
PAGE = (DATA.parents[1] / "docs/accuracy.md").read_text("utf-8")
TARGETS = {"by_size": 0.03, "by_scale": 0.075, "unmeasured_ops": 0.08}


@cache
def held_out(name):
    """On other sizes the preset makes no difference, and it saves half the time."""
    return pooled(trials(ROWS, HOLD_OUTS[name], PRESETS if name == "by_size" else None)).summary()


def shown(name):
    """The median, and that of the small sizes, in the manual's pooled table."""
    cells = re.search(rf"^{HOLD_OUTS[name].label}  +(.*)", PAGE, re.M)[1].split()
    return [None if cell == "-" else float(cell[:-1]) / 100 for cell in (cells[1], cells[6])]


@pytest.mark.parametrize("name", TARGETS)
def test_accuracy_is_what_the_manual_shows_and_beats_the_baselines(name):
    found = held_out(name)
    assert found["median"] <= min(TARGETS[name], found["interpolation_median"], found["alpha_beta_median"])
    assert found["median"] == pytest.approx(shown(name)[0], abs=0.01)


@pytest.mark.parametrize("name", TESTED_ERRORS)
def test_a_rows_note_gives_the_manuals_errors(name):
    median, small = shown(name)
    assert TESTED_ERRORS[name] == pytest.approx((median, small or median), abs=1e-9)


@pytest.mark.parametrize("name", HOLD_OUTS)
def test_no_tested_point_is_fitted(name):
    fitted, tested = HOLD_OUTS[name].split([row for row in ROWS if row.point.ranks <= 256])
    assert fitted
    assert tested
    assert not {row.point for row in fitted} & {row.point for row in tested}


def test_presets_without_calibration():
    found = preset_errors(ROWS, PRESETS)[-1]
    assert found["median"] <= 0.15
    assert found["small_median"] <= 0.26
