from functools import cache

import pytest

from sim.calibration.holdout import HOLD_OUTS, trials
from sim.calibration.measurements.readings import read_files
from sim.calibration.predict import Errors
from tests.reference import DATA

ROWS = read_files([DATA / "measured/measured.csv"]).rows


@cache
def held_out(name):
    return trials(ROWS, HOLD_OUTS[name])


def pooled(found):
    return Errors.of([error for trial in found.values() for error in trial.errors])


def test_accuracy_on_sizes_left_out():
    found = pooled(held_out("by_size"))
    assert found.rows > 1200
    assert found.median <= 0.06
    assert found.p90 <= 0.35


def test_accuracy_on_larger_scales():
    found = held_out("by_scale")
    assert len(found) == 6
    assert pooled(found).median <= 0.12
    assert max(Errors.of(trial.errors).median for trial in found.values()) <= 0.2


@pytest.mark.parametrize("name", HOLD_OUTS)
def test_no_tested_point_is_fitted(name):
    fitted, tested = HOLD_OUTS[name].split(ROWS)
    assert fitted
    assert tested
    assert not {row.point for row in fitted} & {row.point for row in tested}
