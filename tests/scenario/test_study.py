import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim import InputError
from sim.scenario.study import Study
from sim.studies.point import row_of

CLUSTER = """\
levels:
  - {name: board, size: 4, topology: mesh, bandwidth: 50 GB/s, latency: 1 us}
  - {name: pod, size: 2, topology: switch, bandwidth: 200 Gb/s}
"""
TEXT = "cluster:\n" + "".join(f"  {line}\n" for line in CLUSTER.splitlines())
TEXT += "collective: {op: AllReduce, size: 1 MiB}\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="study.yaml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def cells(study):
    return [tuple(study.cells(point).values()) for point in range(len(study))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("latency", "latncy"), r":3: cluster.levels.board.latncy: .*did you mean 'latency'"),
        (TEXT.replace("200 Gb/s", "200"), r":4: cluster.levels.pod.bandwidth: 200 has no unit"),
        (
            TEXT.replace("size: 2", "size: 0"),
            r":4: cluster.levels.pod.size: expected greater than or equal to 1",
        ),
        (TEXT.replace("size: 2", "size: 250001"), r":2: cluster.levels: .*limit of 1,000,000"),
        (TEXT.replace("mesh", "mesh, oversubscription: 2"), r":3: .*oversubscription: a mesh has no uplink"),
        (TEXT.replace(", size: 1 MiB", ""), r":5: collective.size: this key is required"),
        (TEXT.replace("MiB", "MiB, group: dp"), r":5: collective.group: .*need a `parallel` section"),
        (TEXT.replace("MiB", "MiB, root: 1"), r":5: collective.root: all_reduce has no use"),
        (TEXT.replace("collective", "colective"), r":5: colective: .*did you mean 'collective'"),
        (TEXT + "ops: [{compute: 1 ms}]", r":6: ops: a scenario has one workload"),
        (
            TEXT + "faults:\n  slow_links: [{ranks: [8], factor: 0.5}]",
            r":7: faults.slow_links.0.ranks: .*0 to 7",
        ),
        (TEXT + "parallel: {tp: 3}", r":6: parallel: .*does not divide"),
        (TEXT + "sweep:\n  collective.sise: [1]", r":7: sweep.collective.sise: .*did you mean 'size'"),
        (TEXT + "sweep:\n  cluster.levels.pud.size: [1]", r":7: cluster.levels.pud: .*did you mean 'pod'"),
        (TEXT + "sweep:\n  algorithm: [flat, {name: omnipipe, slice: x}]", r":7: .*did you mean 'slicing'"),
        (TEXT + "sweep:\n  collective.size: [1, 2 Qb]", r":7: sweep.collective.size: unknown size unit"),
        (TEXT + "sweep:\n  collective.size: 4", r":7: .*expected a list of values"),
        (TEXT + "sweep:\n  collective.size: {from: 1, to: 8, factor: 1}", r":7: .*a factor above 1"),
        (TEXT + "sweep:\n  collective.size: {from: 0, to: 1 TiB, step: 1}", r":7: .*limit of 5,000,000"),
        (TEXT.replace("200 Gb/s", "200") + "sweep: {collective.size: [1, 2]}", r":4: .*has no unit"),
        (TEXT + "sweep:\n  collective: {size: [1]}", r":7: .*with dots: collective.size"),
        (TEXT + "sweep:\n  together:\n    collective.size: [x]", r":8: .*not a size"),
        (TEXT.replace("1 MiB", "1,5 MiB"), r":5: .*a point for decimals"),
        (TEXT.replace("size: 1 MiB", "size:1M"), r":5: .*a space after the colon"),
        (TEXT.replace("1 us", "null"), r":3: .*latency: the value is missing"),
        (TEXT + "falts:", r":6: falts: .*did you mean 'faults'"),
        ("", "expected the keys of a scenario"),
    ],
    ids=lambda value: "" if "\n" in value else value[:40],
)
def test_errors_give_file_line_key_and_remedy(write, text, message):
    with pytest.raises(InputError, match=r"study\.yaml.*" + message):
        sim.run(write(text))


def test_a_cluster_file_is_relative_to_its_scenario_and_takes_its_own_blame(write):
    study = write("cluster: machines/m.yaml\ncollective: {op: all_reduce, size: 1 MiB}\n")
    write(CLUSTER, "machines/m.yaml")
    assert sim.run(study).equals(sim.run(write(TEXT, "inline.yaml")))
    assert Study(study, {"cluster.levels.pod.size": 5}).scenario(0).cluster.ranks == 20
    write(CLUSTER.replace("switch", "swich"), "machines/m.yaml")
    with pytest.raises(InputError, match=r"m\.yaml:3: cluster.levels.pod.topology: .*'switch'"):
        sim.run(study)


def test_a_cluster_file_named_by_a_setting_takes_its_own_blame_too(write):
    settings = {"cluster": write(CLUSTER.replace("switch", "swich"), "m.yaml")}
    for more, place in [({}, r"m\.yaml:3: "), ({"cluster.levels.0.size": 0}, "settings: cluster.levels.")]:
        study = Study(write(TEXT), settings | more)
        with pytest.raises(InputError, match=place):
            row_of(study, 0)


def test_blank_sections_are_absent_and_a_lone_entry_needs_no_brackets(write):
    clean = sim.run(write(TEXT + "faults: {slow_links: [{ranks: [1], factor: 0.5}]}"))
    loose = "name:\ngroups:\nparallel:\nsweep:\nfaults:\n  late_ranks:\n  slow_links: {ranks: 1, factor: 50%}"
    assert sim.run(write(TEXT + loose)).equals(clean)


def test_points_come_in_order_with_quantities_in_base_units(write):
    sweep = """sweep:
      collective.size: {from: 1 KiB, to: 20 KiB, factor: 4}
      cluster.levels.pod.latency: {from: 0.1 us, to: 0.3 us, step: 0.1 us}
      cluster.levels.0.bandwidth: [8 Gb/s]
      algorithm: [flat, {name: omnipipe, slicing: equal}]
    """
    study = Study(write(TEXT + sweep))
    assert cells(study) == [
        (size, pytest.approx(latency_s), 1e9, algorithm)
        for size in (1024, 4096, 16384)
        for latency_s in (1e-7, 2e-7, 3e-7)
        for algorithm in ("flat", "{name: omnipipe, slicing: equal}")
    ]
    last = pickle.loads(pickle.dumps(study)).scenario(len(study) - 1)
    assert (last.collective.size_bytes, last.cluster.levels[1].latency_us) == (16384, 0.3)
    assert (last.cluster.levels[0].bandwidth_bytes_per_s, last.algorithm.slicing) == (1e9, "equal")


def test_keys_vary_together_and_points_can_be_excluded(write):
    sweep = """sweep:
      together: {cluster.levels.board.size: [2, 4], cluster.levels.pod.size: [8, 4]}
      faults.seed: {from: 1, to: 3}
      exclude: [{cluster.levels.pod.size: 8, faults.seed: [1, 3]}]
    faults: {bandwidth_jitter: 10%}
    """.replace("\n    ", "\n")
    assert cells(Study(write(TEXT + sweep))) == [(2, 8, 2), (4, 4, 1), (4, 4, 2), (4, 4, 3)]


def test_settings_replace_swept_keys_and_reach_into_swept_sections(write):
    file = write(TEXT + "sweep: {collective.size: [1, 2], algorithm: [omnipipe], cluster.device: [a2, 950]}")
    study = Study(file, {"collective.size": "3 KiB", "algorithm.max_steps": 3, "cluster.device.streams": 9})
    assert cells(study) == [("omnipipe", "a2"), ("omnipipe", "950")]
    last = study.scenario(1)
    assert (last.collective.size_bytes, last.algorithm.max_steps) == (3072, 3)
    assert (last.cluster.device.streams, last.cluster.device.notifies) == (9, 65535)


def test_a_setting_ends_the_sweep_of_its_own_key_only_however_it_is_spelt(write):
    sweep = """sweep:
      cluster.levels.pod.size: [2, 4]
      algorithm.max_steps: [2, 3, 4]
      exclude: [{cluster.levels.pod.size: 4, algorithm.max_steps: 3}]
    """
    file = write(TEXT + sweep)
    assert cells(Study(file, {"cluster.levels.1.size": 4, "algorithm": "omnipipe"})) == [(2,), (4,)]
    assert cells(Study(file, {"cluster.levels.pod.size": 8, "algorithm": "omnipipe"})) == [(2,), (3,), (4,)]


def test_an_impossible_combination_costs_one_row(write):
    found = sim.run(write(TEXT + "parallel: {tp: 4}\nsweep: {cluster.levels.board.size: [3, 4, 6]}"))
    assert found["status"].tolist() == ["invalid", "ok", "ok"]
    assert "does not divide" in found["message"][0]


def test_numpy_values_can_be_swept(write):
    found = sim.run(Study(write(TEXT)).written | {"sweep": {"cluster.levels.pod.size": np.arange(1, 4)}})
    assert found["ranks"].tolist() == [4, 8, 12]


WORDS = [
    "cluster",
    "levels",
    "pod",
    "0",
    "9",
    "size",
    "algorithm",
    "name",
    "faults",
    "groups",
    "ops",
    "",
    "device",
]
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 2, 1.5, float("nan"), 10**30, "x", "1 us", "mesh", "2 GB/s"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["from", "to", "step", "name", 1]), inner)
    ),
    max_leaves=5,
)


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=4), VALUES)
def test_any_sweep_key_and_values_give_rows_or_an_input_error(words, values):
    scenario = {
        "cluster": {"levels": [{"name": "pod", "size": 2, "topology": "mesh", "bandwidth": "1 GB/s"}]},
        "collective": {"op": "all_reduce", "size": 8},
        "sweep": {".".join(words): values},
    }
    try:
        assert set(sim.run(scenario, jobs=1)["status"]) <= {"ok", "invalid"}
    except InputError as error:
        assert error.message
