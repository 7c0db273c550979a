"""Traces, against the rules of Chrome's trace event format."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from pytest import approx

import sim
from sim.base.outputs import guard
from sim.scenario.study import Study
from sim.studies.details.trace import TRACE, write_trace
from sim.studies.point import row_of
from tests.detail_cases import HOSTILE, MIB, busy_scenarios, two_levels


def traced(scenario, folder, ranks=None):
    """Slices by process name and track name, once the format's rules are seen to hold."""
    write_trace(Study(scenario), guard(folder / "trace.json", TRACE), ranks)
    events = json.loads((folder / "trace.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    names = {
        (event["pid"], event["tid"]): event["args"]["name"]
        for event in events
        if event["ph"] == "M" and event["name"] in ("process_name", "thread_name")
    }
    processes = defaultdict(lambda: defaultdict(list))
    for event in events:
        assert event["ph"] in "MX" and type(event["pid"]) is type(event["tid"]) is int
        if event["ph"] == "X":
            assert event["name"] and event["ts"] >= 0 and event["dur"] >= 0
            processes[names[event["pid"], 0]][names[event["pid"], event["tid"]]].append(event)
    for tracks in processes.values():
        for slices in tracks.values():
            assert all(one["ts"] + one["dur"] <= two["ts"] for one, two in pairwise(slices))
    return processes


def test_a_rank_has_a_track_for_its_stream_and_each_level(tmp_path):
    (name, tracks), *others = traced(two_levels(), tmp_path, [5]).items()
    assert (name, others) == ("rank 5 (server 1, pod 1)", [])
    assert list(tracks)[:3] == ["main", "main: server", "main: pod"]
    first = tracks["main: server"][0]
    assert first["args"] == {"operation": "all_reduce", "sent_bytes": 48 * MIB, "to": "6, 7, 4"}
    assert first["dur"] == approx(1 + 16 * MIB / 50e3, abs=1e-3)
    assert sum(event["args"]["sent_bytes"] for event in tracks["main: pod"]) == 2 * 16 * MIB * 7 / 8


def test_each_rank_keeps_its_own_time_and_faulty_ranks_are_shown_by_default(tmp_path):
    processes = traced(two_levels(faults={"late_ranks": [{"ranks": [9], "delay": "200 us"}]}), tmp_path)
    assert processes["rank 0 (server 0, pod 0)"]["main"][0]["ts"] == 0
    assert processes["rank 9 (server 1, pod 2)"]["main"][0]["ts"] == 200


def test_a_sweep_has_processes_for_each_point(tmp_path):
    processes = traced(two_levels(sweep={"algorithm": ["flat", "omnipipe"]}), tmp_path)
    assert [name.split(":")[0] for name in processes] == ["algorithm=flat", "algorithm=omnipipe"]


def test_rounding_neither_hangs_nor_makes_slices_overlap(tmp_path):
    # In floating point, 1.931 + 8.117 is above 10.048.
    ops = [{"name": f"op{ns}", "compute": f"{ns} ns"} for ns in (1931, 8117, 1000)]
    (tracks,) = traced(two_levels(ops=ops), tmp_path).values()
    assert [event["dur"] for event in tracks["main"]] == approx([1.931, 8.117, 1])


def test_only_the_points_given_are_run(tmp_path):
    write_trace(
        Study(two_levels(sweep={"collective.size": [MIB, 2 * MIB]})),
        guard(tmp_path / "t.json", TRACE),
        points=[1],
    )
    text = (tmp_path / "t.json").read_text()
    assert "collective.size=2 MiB" in text and "collective.size=1 MiB" not in text


def test_names_stay_text(tmp_path):
    ops = [{"name": name, "stream": name, "compute": "1 us"} for name in HOSTILE]
    (tracks,) = traced(two_levels(ops=ops), tmp_path).values()
    assert list(tracks) == [slices[0]["name"] for slices in tracks.values()] == HOSTILE


@settings(max_examples=30)
@given(busy_scenarios())
def test_the_trace_ends_when_the_run_does(tmp_path, scenario):
    tracks = [track for process in traced(scenario, tmp_path).values() for track in process.values()]
    end_us = max(event["ts"] + event["dur"] for track in tracks for event in track)
    assert end_us == approx(row_of(Study(scenario), 0)["time_us"], abs=1e-3)


@pytest.mark.parametrize(
    ("scenario", "ranks", "message"),
    [
        (two_levels(), [32], "no rank 32"),
        (two_levels(), [-1], "no rank -1"),
        (two_levels(64, 64), list(range(2000)), "limit of 1,024"),
        (two_levels(sweep={"collective.size": list(range(1, 66))}), None, "limit of 64"),
        (two_levels(ops=[{"compute": "1 us", "repeat": 600_000}]), [0, 1], "limit of 1,000,000"),
    ],
)
def test_refusals_write_nothing(tmp_path, scenario, ranks, message):
    with pytest.raises(sim.InputError, match=message):
        write_trace(Study(scenario), guard(tmp_path / "trace.json", TRACE), ranks)
    assert not list(tmp_path.iterdir())
