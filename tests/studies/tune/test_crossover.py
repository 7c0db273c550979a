# ruff: noqa: F811
import json

import pytest

import sim
from tests.sweeps import fresh_folder, omnipipe, saved  # noqa: F401
from tests.trace_cases import switch

RING, TREE = ({"name": "flat", "levels": name} for name in ("ring", "tree"))
KEYS = {"cluster": switch(8), "collective": {"op": "all_reduce", "size": "1 MiB"}}
# A ring takes 14 (2 us + S/8/B), and a tree 6 (2 us + S/B), where B is 10,000 bytes a microsecond.
CROSSOVER_BYTES = 16 * 10_000 / (6 - 14 / 8)


@pytest.mark.parametrize("pair", [(RING, TREE), (TREE, RING)])
def test_the_crossover_is_where_the_two_formulas_meet(pair):
    rows = sim.crossover(KEYS | {"sweep": {"bandwidth": ["1x", "4x"]}}, *pair, jobs=1)
    assert list(rows.faster) == ["{name: flat, levels: tree}", "{name: flat, levels: ring}"] * 2
    assert list(rows.from_bytes) == pytest.approx(
        [1024, CROSSOVER_BYTES, 1024, 4 * CROSSOVER_BYTES], rel=0.011
    )
    assert list(rows.to_bytes[:2]) == [rows.from_bytes[1], 16 * 2**30]
    assert rows.most_speedup[1] == pytest.approx(6 / (14 / 8), rel=1e-4)


def test_swept_sizes_bound_the_search():
    (row,) = sim.crossover(KEYS | {"sweep": {"collective.size": ["1 MB", "9 MB"]}}, RING, TREE).itertuples()
    assert (row.from_bytes, row.to_bytes, row.faster) == (10**6, 9 * 10**6, "{name: flat, levels: ring}")


def test_equal_times_are_a_tie():
    assert list(sim.crossover(KEYS, RING, RING | {"name": "hierarchical"}).faster) == ["neither"]


@pytest.mark.parametrize(
    ("keys", "second", "cause"),
    [
        ({}, "rings", "^second: unknown algorithm"),
        ({"collective": {"op": "broadcast", "size": 8}}, "pipeline", "pipeline cannot run this broadcast"),
        ({"collective": {"op": "barrier"}}, "flat", "this collective has none"),
        ({"collective": None, "gradients": {"profile": "resnet50"}}, "flat", "one `collective`"),
    ],
)
def test_what_has_no_crossover_is_refused(keys, second, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.crossover(KEYS | keys, RING, second)


def test_the_command_prints_the_same(omnipipe):
    command = ("tune", saved(KEYS), "--between", "{name: flat, levels: ring}", "{name: flat, levels: tree}")
    (answer,) = json.loads(omnipipe(*command, "--json")[1])
    rows = sim.crossover(KEYS, RING, TREE)
    assert answer["ranges"] == rows.drop(columns=["status", "message"]).to_dict("records")
    assert f"{rows.from_bytes[1] / 1024:.4g} KiB" in omnipipe(*command)[1]
    assert "--between: unknown algorithm" in omnipipe(*command[:-1], "rings")[2]
