"""Contention that repeats is multiplied, and gives what step-by-step timing gives."""

from pytest import approx

from sim import InputError
from sim.engine.contention.steady_state import SteadyState
from tests.build import MIB, cluster, level, time_us, wire_us
from tests.trials import Trial, concurrent, plain_time_us


def streams(*sizes, repeat):
    return [
        {"op": "all_reduce", "size": size, "stream": f"s{i}", "repeat": repeat}
        for i, size in enumerate(sizes)
    ]


def test_two_equal_streams_take_twice_the_wire_time_of_one():
    found_us = time_us(cluster=cluster(level(2, "switch", latency_us=3)), ops=streams(MIB, MIB, repeat=10**6))
    assert found_us == approx(10**6 * 2 * (3 + 2 * wire_us(MIB / 2)), rel=1e-9)


def test_streams_without_a_short_period_never_beat_the_wire():
    sizes = 1_000_004, 1_414_216
    found_us = time_us(cluster=cluster(level(2, "switch")), ops=streams(*sizes, repeat=100_000))
    assert 1 - 1e-9 <= found_us / wire_us(100_000 * sum(sizes)) < 1.01


def test_a_stream_that_repeats_beside_one_long_transfer():
    ops = streams(MIB // 64, 64 * MIB, repeat=300)
    ops[1]["repeat"] = 1
    scenario = {"cluster": cluster(level(2, "switch", latency_us=1)), "ops": ops}
    assert time_us(**scenario) == approx(plain_time_us(scenario), rel=1e-9)


def test_skipping_changes_no_time(monkeypatch):
    skip, skips = SteadyState._skip, []
    for trial in map(Trial, range(24)):
        scenario = concurrent(trial, faults=False, anything=trial.random() < 0.5)
        same = {key: scenario["ops"][0][key] for key in ("op", "size", "algorithm")}
        ops = [op | same | {"repeat": trial.choice([1, 12, 20])} for op in scenario["ops"]]
        scenario["ops"] = [{"compute": f"{trial.choice([0, 900])} us", "stream": "s0"}, *ops]
        try:
            monkeypatch.setattr(SteadyState, "_skip", lambda *args: skips.append(skip(*args)) or skips[-1])
            skipped_us = time_us(**scenario)
        except InputError:
            continue
        monkeypatch.setattr(SteadyState, "_skip", lambda *args: False)
        assert skipped_us == approx(time_us(**scenario), rel=1e-9)
    assert sum(skips) >= 5
