"""The engine against a process-per-rank model, on random clusters, algorithms and faults."""

import numpy as np
import pytest

from tests.trials import KINDS, one_collective, outcomes, sequence, uneven_sizes


@pytest.mark.parametrize("make", KINDS.values(), ids=range(len(KINDS)))
def test_it_is_exact_in_step_and_close_otherwise_and_no_link_beats_its_rate(make):
    errors, in_step, link_use = np.array(outcomes(make, range(150 if make is one_collective else 40))).T
    assert (errors * in_step).max() < 1e-9
    assert np.mean(errors < 0.02) >= 0.7
    assert errors.max() < (1e-9 if make in (sequence, uneven_sizes) else 0.15)
    assert link_use.max() < 1 + 1e-9


@pytest.mark.parametrize("factor", [0.6, 1.7])
def test_a_calibrated_time_factor_agrees(factor):
    def make(trial):
        rule = {"use": trial.choice(["omnipipe", "hierarchical"]), "protocol": {"time_factor": factor}}
        return {"cluster": trial.fabric(16) | {"algorithm": [rule]}, "collective": trial.call()}

    errors, in_step, link_use = np.array(outcomes(make, range(15))).T
    assert (errors * in_step).max() < 1e-9
    assert link_use.max() < 1 + 1e-9
