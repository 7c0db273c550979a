"""`scatter`, `barrier`, the operations with a size for each rank, and OmniPipe with a root."""

from dataclasses import replace
from math import prod
from random import Random

import pytest

import sim
from sim.collectives.algorithm import ALGORITHMS
from sim.collectives.schedule import Serial
from sim.collectives.templates import TEMPLATES
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import built, cluster, flat, level, row, scenario

MB = 10**6
SWITCH, MESH = cluster(level(4)), cluster(level(4, "mesh"))
GRID = cluster(level(4, "mesh", 50, 0), level(3, "mesh", 20, 0))
BLOCKS = [MB, 0, 5 * MB, 2 * MB]


def test_a_scatter_is_bound_by_the_port_of_the_root():
    found = row(SWITCH, flat("mesh"), "scatter", 4 * MB, root=2)
    assert (found.time_us, found.bound_us) == pytest.approx((3 + 300, 300))
    assert found.busbw_gb_per_s == pytest.approx(found.algbw_gb_per_s * 3 / 4)


@pytest.mark.parametrize(("ranks", "steps"), [(1, 0), (2, 1), (5, 3), (8, 3), (9, 4)])
def test_a_barrier_takes_a_latency_for_each_doubling(ranks, steps):
    found = row(cluster(level(ranks)), flat("nhr"), "barrier", None)
    assert (found.time_us, found.size_bytes, found.busbw_gb_per_s) == pytest.approx((3 * steps, 0, 0))


def test_a_barrier_that_lacks_a_step_fails_to_verify():
    schedule = built(cluster(level(8)), flat("nhr"), "barrier", 0).schedule
    (loop,) = schedule.loops
    short = replace(schedule, loops=[replace(loop, body=Serial(loop.body.parts[0].parts[:-1]))])
    with pytest.raises(sim.VerificationError, match="has not heard from rank"):
        verify_schedule(short, None)


@pytest.mark.parametrize("op", ["all_gather_v", "reduce_scatter_v"])
def test_unequal_blocks_are_timed_as_they_are(op):
    on_mesh = row(MESH, flat("mesh"), op, None, rank_bytes=BLOCKS)
    assert (on_mesh.time_us, on_mesh.size_bytes) == pytest.approx((3 + 500, 8 * MB))
    # The rank with no block exchanges all 8 MB, and the one with 5 MB exchanges them with three peers.
    on_switch = row(SWITCH, flat("mesh"), op, None, rank_bytes=BLOCKS)
    assert (on_switch.time_us, on_switch.bound_us) == pytest.approx((3 + 1500, 800))


@pytest.mark.parametrize("algorithm", [None, "flat", "hierarchical", "omnipipe", "pipeline"])
@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
def test_nearly_equal_blocks_take_the_time_of_equal_ones(op, algorithm):
    section = GRID | {"device": "a2"}
    even = row(section, algorithm, op, 12 * MB)
    for last_bytes in (MB, MB - 2):
        uneven = row(section, algorithm, f"{op}_v", None, rank_bytes=[MB] * 11 + [last_bytes])
        assert (uneven.time_us, uneven.bound_us) == pytest.approx((even.time_us, even.bound_us), rel=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"op": "all_gather_v", "size": 8}, "rank_bytes: all_gather_v takes a size for each rank"),
        ({"op": "all_gather_v", "rank_bytes": [1, 2]}, "each of the group's 4 ranks, got 2"),
        ({"op": "all_gather_v", "rank_bytes": BLOCKS, "size": 8}, "already gives the size"),
        ({"op": "all_gather", "rank_bytes": BLOCKS}, "rank_bytes: all_gather has no use"),
        ({"op": "barrier", "size": 8}, "carries no data"),
        ({"op": "barrier", "root": 1}, "root: barrier has no use"),
        ({"op": "scatter", "size": 8, "root": 4}, "from 0 to 3"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(sim.InputError, match=message):
        sim.run({"cluster": SWITCH, "collective": keys})


def test_the_scatter_of_omnipipe_follows_the_split():
    """The root's links are the busiest in every step: it has two slow peers and three fast ones."""
    split = sim.plan_scatter(3, 4, 20, 50, MB, alignment=512)
    slow = [3 * split.slow_bytes[0], *split.slow_bytes[1:]]
    fast = [*(2 * size for size in split.fast_bytes[:-1]), MB]
    expected_us = sum(max(s / 20e3, f / 50e3) for s, f in zip(slow, fast, strict=True))
    found = row(GRID, "omnipipe", "scatter", 12 * MB, root=7)
    assert found.time_us == pytest.approx(expected_us, rel=0.01)
    assert found.time_us < 0.7 * row(GRID, "hierarchical", "scatter", 12 * MB).time_us


def test_the_gate_sees_a_change_of_the_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "v.yaml"
    text = "cluster: {preset: atlas-a2}\ncollective: {op: all_gather_v, rank_bytes: [%s, 2, 2, 2, 2, 2, 2]}"
    path.write_text(text % "4, 8")
    sim.check(path, update=True)
    path.write_text(text % "8, 4")
    with pytest.raises((AssertionError, sim.InputError), match="rank_bytes"):
        sim.assert_no_regression(path)


@pytest.mark.parametrize(
    "op", ["scatter", "barrier", "all_gather_v", "reduce_scatter_v", "broadcast", "reduce"]
)
def test_every_schedule_verifies_and_keeps_to_the_bound(op):
    random, ran = Random(op), 0
    for _ in range(30):
        shape = [
            level(
                random.randint(1, 4), random.choice(["mesh", "switch", "ring"]), random.choice([10, 56, 200])
            )
            for _ in range(random.randint(1, 3))
        ]
        ranks, keys = prod(one["size"] for one in shape), {"dtype": random.choice(["int8", "int64"])}
        if op.endswith("_v"):
            keys["rank_bytes"] = [random.choice([0, 1, random.randrange(MB)]) for _ in range(ranks)]
        elif op != "barrier":
            keys |= {"size": random.choice([3, random.randrange(100 * MB)]), "root": random.randrange(ranks)}
        levels = random.choice([None, random.choice(list(TEMPLATES))])
        choices = [
            {"name": "omnipipe", "levels": levels, "slicing": random.choice(["hccl", "equal", "tuned"])}
        ]
        if op not in ("broadcast", "reduce"):
            choices += [
                {"name": "hierarchical", "levels": levels},
                flat(levels),
                random.choice(list(ALGORITHMS)),
            ]
        section = cluster(*shape, device=random.choice(["ideal", "a3", "950", {"buffer": "3 MiB"}]))
        study = scenario(section, random.choice(choices), op, keys.pop("size", None), **keys)
        try:
            found = sim.run(study, jobs=1).iloc[0]
        except sim.InputError as error:
            assert str(error.key).startswith("algorithm")
            continue
        sim.verify(study)
        assert found.time_us >= found.bound_us * (1 - 1e-9)
        ran += 1
    assert ran >= 12
