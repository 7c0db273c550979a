import pytest
from pytest import approx

from sim import InputError
from sim.studies import point
from tests.build import row
from tests.trials import Trial, concurrent, on_a_device, sequence


@pytest.mark.parametrize("make", [sequence, on_a_device, lambda trial: concurrent(trial, False, True)])
def test_summarised_collectives_give_the_same_row(make, monkeypatch):
    for seed in range(15):
        scenario = make(Trial(seed)) | ({"faults": None} if seed % 2 else {})
        try:
            whole = row(**scenario)
        except InputError:
            continue
        with monkeypatch.context() as patch:
            patch.setattr(point, "_WHOLE_SCHEDULES", -10)
            assert row(**scenario) == whole | {"time_us": approx(whole["time_us"], rel=1e-9)}
