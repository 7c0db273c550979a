"""Settings and sweep values such as `2x` give what the same values written out give."""

from pathlib import Path

import pytest

import sim
from sim.scenario.study import Study
from sim.studies.report.selected_points import _rerun
from sim.studies.report.source import Source
from sim.studies.sweep.checkpoint import fingerprint_of
from tests.sweeps import fresh_folder, omnipipe, saved  # noqa: F401

NETWORK = "cluster.levels.network.bandwidth"
A2 = {"cluster": {"preset": "atlas-a2", "nodes": 2}, "collective": {"op": "all_reduce", "size": "64 MiB"}}
TRAINING = {
    "cluster": {"preset": "dgx-h100", "nodes": 2},
    "training": {"model": "llama-3-8b", "global_batch": 64, "seq_len": 2048},
    "parallel": {"tp": 2, "pp": 2},
}


def points(keys, settings=None, sweep=None):
    study = Study(keys | {"sweep": sweep}, settings)
    return [study.scenario(point) for point in range(len(study))]


@pytest.mark.parametrize(
    ("keys", "relative", "absolute"),
    [
        (A2, {NETWORK: "2x"}, {NETWORK: "40 GB/s"}),
        (A2, {NETWORK: " X0.25"}, {NETWORK: "5 GB/s"}),
        (A2, {"cluster.levels.server.bandwidth": "3×"}, {"cluster.levels.server.bandwidth": "54.9 GB/s"}),
        (A2, {"cluster.levels.server.latency": "0x"}, {"cluster.levels.server.latency": 0}),
        (
            A2,
            {"cluster.levels.network.oversubscription": "1.5x"},
            {"cluster.levels.network.oversubscription": 1.5},
        ),
        (A2, {"cluster.device.launch": "1/3x"}, {"cluster.device.launch": "11 us"}),
        (
            A2,
            {"cluster.nodes": "4x", "collective.size": "0.5x"},
            {"cluster.nodes": 8, "collective.size": "32 MiB"},
        ),
        (A2, {"bandwidth": "2x"}, {NETWORK: "40 GB/s", "cluster.levels.server.bandwidth": "36.6 GB/s"}),
        (
            A2,
            {"bandwidth": "2x", NETWORK: "2x"},
            {NETWORK: "80 GB/s", "cluster.levels.server.bandwidth": "36.6 GB/s"},
        ),
        (
            A2,
            {"cluster.preset": "dgx-h100", NETWORK: "2x"},
            {"cluster.preset": "dgx-h100", NETWORK: "800 Gb/s"},
        ),
        (A2, {"cluster.levels": {"network": {"bandwidth": "2x"}}, NETWORK: "2x"}, {NETWORK: "80 GB/s"}),
        (
            TRAINING,
            {"cluster.levels.network.efficiency": "0.5x"},
            {"cluster.levels.network.efficiency": 0.46},
        ),
        (
            TRAINING,
            {"training.micro_batch": "2x", "parallel.tp": "2x"},
            {"training.micro_batch": 2, "parallel.tp": 4},
        ),
        (TRAINING, {"cluster.nodes": "2x", "parallel.dp": "2x"}, {"cluster.nodes": 4, "parallel.dp": 8}),
        (TRAINING, {"training.model.num_hidden_layers": "0.5x"}, {"training.model.num_hidden_layers": 16}),
    ],
)
def test_a_factor_multiplies_the_present_value(keys, relative, absolute):
    assert points(keys, relative) == points(keys, absolute)


def test_a_tier_that_follows_its_port_is_multiplied_once():
    keys = A2 | {"cluster": {"preset": "atlas-a3", "nodes": 2}}
    both = {f"cluster.levels.{name}.bandwidth": "2x" for name in ("server", "superpod")}
    (point,) = points(keys, both)
    assert [level.bandwidth_bytes_per_s for level in point.cluster.levels[1:3]] == [392e9, 392e9]


@pytest.mark.parametrize("values", [["0.5x", "1x", "40 GB/s"], {"from": "0.5x", "to": "2x", "factor": 2}])
def test_swept_factors_of_one_value_are_shown_as_values(values):
    others = {"cluster.nodes": [2, 4]}
    rows = sim.run(A2 | {"sweep": others | {NETWORK: values}}, jobs=1)
    assert rows.equals(sim.run(A2 | {"sweep": others | {NETWORK: ["10 GB/s", "20 GB/s", "40 GB/s"]}}, jobs=1))


def test_each_swept_preset_gives_its_own_value():
    sweep = {"cluster.preset": ["atlas-a2", "dgx-h100"], NETWORK: ["1x", "2x"]}
    rates = [point.cluster.levels[1].bandwidth_bytes_per_s for point in points(A2, None, sweep)]
    assert rates == [20e9, 40e9, 50e9, 100e9]
    assert list(sim.run(A2 | {"sweep": sweep}, jobs=1)[NETWORK]) == ["1x", "2x"] * 2
    del sweep[NETWORK]
    assert [p.cluster.levels[1].bandwidth_bytes_per_s for p in points(A2, {NETWORK: "2x"}, sweep)] == rates[
        1::2
    ]


def test_a_factor_on_a_swept_key_multiplies_every_value():
    sweep = {"collective.size": ["1 KiB", "1 MiB", "2x"], "exclude": {"collective.size": "1 MiB"}}
    found = points(A2, {"collective.size": "2x"}, sweep)
    assert [point.collective.size_bytes for point in found] == [2048, 256 * 2**20]


def test_exclude_names_a_factor_as_it_is_swept():
    sweep = {"bandwidth": ["1x", "2x"], "cluster.nodes": ["1x", "2x"]}
    rows = sim.run(A2 | {"sweep": sweep | {"exclude": {"bandwidth": "2x", "cluster.nodes": "1x"}}}, jobs=1)
    assert list(zip(rows.bandwidth, rows["cluster.nodes"], strict=True)) == [("1x", 2), ("1x", 4), ("2x", 4)]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("cluster.nodes", "1.25x", "1.25x of 2 is 2.5, which is not a whole number"),
        ("algorithm.chunks", "2x", "has no value here"),
        ("cluster.levels.netwrk.latency", "2x", "did you mean 'network'"),
        (NETWORK, "0x", "above zero"),
        (NETWORK, "-2x", "cannot be negative"),
        ("bandwidth", "50 GB/s", "cluster.levels.NAME.bandwidth"),
    ],
)
def test_a_factor_that_cannot_apply_names_its_setting(key, value, cause):
    with pytest.raises(sim.InputError, match=cause) as caught:
        sim.run(A2, settings={key: value})
    assert str(caught.value).startswith(f"settings: {key.partition('.')[0]}")


def test_a_name_that_looks_like_a_factor_stays_a_name():
    assert Study(A2, {"name": "2x"}).name == "2x"


def test_results_with_factors_pass_through_the_gate_and_compare(omnipipe):  # noqa: F811
    file = saved(A2 | {"sweep": {"bandwidth": ["1x", "2x"], "collective.size": ["1x", "2x"]}})
    assert omnipipe("check", file, "--update")[0] == omnipipe("check", file)[0] == 0
    assert omnipipe("check", file, "--set", "latency=2x")[0] == 1
    assert omnipipe("run", file, "--out", "r.parquet")[0] == 0
    assert omnipipe("compare", "r.parquet", "--by", "bandwidth")[0] == 0


@pytest.mark.parametrize(
    ("sweep", "settings"),
    [
        ({"collective.size": ["0.5x", "2x"]}, {}),
        ({"collective.size": ["1 MiB", "2 MiB"]}, {"collective.size": "4x", "bandwidth": "2x"}),
        ({"cluster.preset": ["atlas-a2", "ubx"], NETWORK: ["2x", "4x"]}, {}),
    ],
)
def test_a_report_simulates_the_same_point_again(sweep, settings):
    keys = A2 | {"cluster": saved(A2["cluster"], "cluster.yaml"), "sweep": sweep}
    rows = sim.run(keys, settings=settings, out="r.parquet", jobs=1)
    for source in Source(rows, "frame"), Source(Path("r.parquet"), "file"):
        for row in range(len(rows)):
            assert _rerun(source, row).timeline.time_us == rows.time_us[row]


def test_a_stopped_sweep_is_not_resumed_under_another_factor():
    keys = A2 | {"sweep": {"collective.size": ["1 MiB", "2 MiB"]}}
    assert fingerprint_of(Study(keys)) != fingerprint_of(Study(keys, {"collective.size": "2x"}))
