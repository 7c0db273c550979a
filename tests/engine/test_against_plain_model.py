"""The engine against a process-per-rank model, on random clusters, algorithms and faults."""

import numpy as np

from tests.trials import concurrent, errors, one_collective, rings, sequence


def test_one_collective_agrees_exactly():
    assert np.abs(errors(one_collective, range(400))).max() < 1e-9


def test_operations_in_turn_agree_exactly():
    assert np.abs(errors(sequence, range(80))).max() < 1e-9


def test_concurrent_operations_without_skew_agree_exactly():
    assert np.abs(errors(lambda trial: concurrent(trial, faults=False), range(60))).max() < 1e-9


def test_concurrent_operations_under_skew_stay_close():
    found = np.abs(errors(lambda trial: concurrent(trial, faults=True), range(120)))
    assert np.mean(found < 0.02) >= 0.9
    assert found.max() < 0.1


def test_rings_with_a_slow_link_and_a_late_rank_stay_within_a_tenth():
    assert np.abs(errors(rings, range(60))).max() < 0.1
