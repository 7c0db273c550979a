"""`algorithm_used` of `best`, `hccl` or `nccl` is a value of `algorithm` that gives the same time."""

from random import Random

import pytest

import sim
from sim.base.documents import Document
from sim.base.operations import ALL_OPS
from sim.cluster.presets import PRESETS
from sim.scenario.study import Study
from sim.studies.point import measure

CASES = {"best": 30, "hccl": 150, "nccl": 80}
ASCEND = [name for name in PRESETS if name.startswith(("atlas", "pcie", "ubx"))]
CHOOSERS = {
    "best": (list(PRESETS), ["best"]),
    "nccl": (
        [name for name in PRESETS if name not in ASCEND],
        ["nccl", "nccl", {"name": "nccl", "nccl_proto": "^LL"}],
    ),
    "hccl": (
        ASCEND,
        [
            *["hccl"] * 4,
            *({"name": "hccl", "engine": engine} for engine in ("aiv", "ccu_sched", "ccu_ms")),
            {"name": "hccl", "symmetric_memory": True},
            *("level0:NA;level1:ring", "level0:NA;level1:NB", "parallel{mesh,nhr}", "omnipipe{mesh,nhr}"),
        ],
    ),
}


def case(chooser, seed):
    random, (presets, algorithms) = Random(seed), CHOOSERS[chooser]
    op = random.choice([*ALL_OPS, *["all_reduce", "all_gather", "reduce_scatter"] * 2])
    keys = {
        "cluster": {"preset": random.choice(presets), "nodes": random.choice([1, 1, 2, 3, 4])},
        "algorithm": random.choice(algorithms),
        "collective": {"op": op},
    }
    ranks = sim.describe_groups({"cluster": keys["cluster"]})[0]["ranks"]
    if random.random() < 0.2:
        ranks = random.randint(2, ranks)
        keys["groups"] = {"some": list(range(ranks))}
        keys["collective"]["group"] = "some"
    size_bytes = int(2 ** random.uniform(8, 30))
    if op.endswith("_v"):
        keys["collective"]["rank_bytes"] = [2 * random.randint(0, size_bytes // ranks) for _ in range(ranks)]
    elif op != "barrier":
        keys["collective"]["size"] = size_bytes
    return keys


def row(keys):
    return measure(Study(keys).scenario(0))


@pytest.mark.parametrize("chooser", CHOOSERS)
def test_the_winner_gives_the_same_time(chooser):
    winners = []
    for seed in range(CASES[chooser]):
        keys = case(chooser, seed)
        try:
            first = row(keys)
        except sim.InputError:
            continue
        used = first["algorithm_used"]
        in_a_file = Document(f"algorithm: {used}", "pasted.yaml").data
        assert row(keys | in_a_file)["time_us"] == first["time_us"], (keys, used)
        assert Study(keys | {"algorithm": used}).scenario(0) == Study(keys | in_a_file).scenario(0)
        winners.append(used)
    assert len(set(winners)) >= 8
    unpinned = [used for used in winners if used.startswith(("best", "hccl", "{name: hccl"))]
    assert len(unpinned) <= len(winners) / 8


def test_settings_that_matter_are_recorded():
    keys = {
        "cluster": {"preset": "atlas-a2", "nodes": 8},
        "collective": {"op": "all_reduce", "size": "4 KiB"},
    }
    keys["cluster"]["device"] = {"floor": 0}
    best, bare = (row(keys | {"algorithm": name}) for name in ("best", "hierarchical"))
    assert best["time_us"] < bare["time_us"]
    assert best["algorithm_used"].startswith("{name: ")
    assert sim.plan(keys | {"algorithm": "best"})[0]["collectives"][0]["algorithm"] == best["algorithm_used"]


def test_a_broken_line_is_blamed_on_the_key():
    keys = {"cluster": {"preset": "atlas-a2"}, "collective": {"op": "all_reduce", "size": 8}}
    with pytest.raises(sim.InputError) as error:
        sim.run(keys | {"algorithm": "{name: flat, levels: [mesh"})
    assert error.value.key == "algorithm"
