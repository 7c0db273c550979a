import pytest

from sim.calibration.baselines import alpha_beta_errors, interpolation_errors, repeat_errors
from sim.calibration.measurements.readings import Measurement, Point


def rows(*pairs, ranks=2):
    return [Measurement(Point(1, ranks, "all_reduce", size), time_us) for size, time_us in pairs]


def test_interpolation_is_linear_in_the_size_and_goes_on():
    fitted = rows((100, 10), (300, 20), (700, 60))
    assert interpolation_errors(fitted, rows((200, 30), (900, 80), (50, 8))) == pytest.approx([-0.5, 0, 0.25])


def test_another_scale_keeps_the_bus_bandwidth():
    assert interpolation_errors(rows((100, 10), (400, 40)), rows((200, 30), ranks=4)) == pytest.approx([0])


def test_alpha_beta_recovers_a_line():
    assert alpha_beta_errors(rows((10**6, 15), (3 * 10**6, 35)), rows((10**7, 100))) == pytest.approx([0.05])


def test_noise_is_between_repeats_only():
    assert repeat_errors(rows((100, 11), (100, 9), (200, 50))) == pytest.approx([0.2])
