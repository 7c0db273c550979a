"""`multipath`: its plans are right, fit the device, and pay what HCCL's templates pay."""

import random

import numpy as np
import pytest

from sim.collectives.algorithms.multipath.shares import balanced_shares
from sim.collectives.schedule import Exchange, Local, fold
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import built, cluster, level, row

MIB, GIB = 2**20, 2**30
OPS = ("all_reduce", "all_gather", "reduce_scatter")


def random_machine(rng, most_ranks=36):
    """Meshes, tori, switches and tiers, on a device with or without costs."""
    levels, room = [], most_ranks
    for _ in range(rng.choice([1, 2, 2, 3, 3, 4])):
        size = rng.choice([n for n in (1, 2, 2, 3, 4, 4, 5, 8) if n <= room])
        room //= size
        topology, more = rng.choice(["mesh", "switch", "switch", "ring"]), {}
        if topology == "switch" and levels:
            more = {"shares_port": levels[-1]["topology"] == "switch" and rng.random() < 0.5}
            more["oversubscription"] = rng.choice([1, 1, 3])
        levels.append(level(size, topology, rng.choice([20, 56, 200, 450]), rng.choice([0, 2, 10]), **more))
    return cluster(
        *levels, device=rng.choice(["950", "950", "a2", "ideal", {"base": "950", "buffer": "3 MB"}])
    )


@pytest.mark.parametrize("seed", range(40))
def test_every_plan_verifies_and_fits(seed):
    rng = random.Random(seed)
    section, op = random_machine(rng, 24), rng.choice(OPS)
    size = rng.choice([1, rng.randrange(5000), rng.randrange(2**24), 256 * MIB + 6, GIB - 10])
    case = built(section, "multipath", op, size, rng.choice([1, 2, 8]))
    buffer_bytes = {"ideal": None, "950": 400 * MIB, "a2": 400 * MIB}.get(str(section["device"]), 3_000_000)
    verify_schedule(case.schedule, buffer_bytes)
    assert case.bound_us <= case.time_us < float("inf")


def test_it_is_at_the_bound_when_only_the_links_cost():
    section = cluster(level(8, "mesh", 50, 0), level(4, "switch", 100, 0), level(3, "switch", 25, 0))
    for op in OPS:
        case = built(section, "multipath", op, 4 * GIB)
        assert case.time_us <= 1.02 * case.bound_us


def test_a_fast_switch_carries_a_slow_meshs_exchanges():
    """Level by level, the mesh would carry 3/4 of half the vector twice, on three links of 20 GB/s."""
    case = built(
        cluster(level(4, "mesh", 20), level(2, "switch", 450), device="950"), "multipath", OPS[0], GIB
    )
    assert case.time_us < 0.4 * 2 * (3 / 4 * GIB / 2) / 60e3
    assert "l0 through l1" in case.schedule.choice["paths"]
    verify_schedule(case.schedule, 400 * MIB)


def test_one_mesh_uses_the_switch_above_it():
    section = cluster(level(8, "mesh", 50), level(1, "switch", 400), device="950")
    case = built(section, "multipath", "all_reduce", GIB + 6)
    assert (
        case.bound_us < case.time_us < 0.6 * 2 * (GIB / 8) / 50e3
    )  # The mesh alone needs two shares a link.
    verify_schedule(case.schedule, 400 * MIB)


def totals(schedule):
    """The bytes that a rank sends in a transfer, copies and adds locally."""

    def of(step):
        kind = 0 if isinstance(step, Exchange) else 1 + step.reduces
        return np.eye(3)[kind] * step.size_bytes

    return fold(schedule.tree, of, lambda parts: sum(parts, np.zeros(3)))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("topology", ["mesh", "switch"])
def test_it_moves_copies_and_adds_what_hccls_templates_do(op, topology):
    """With a stream for each level and a slow outer one, the choice is NHR, level by level."""
    device = {"base": "950", "streams": 4}
    section = cluster(level(8, topology, 400), level(8, "switch", 1), device=device)
    ours = built(section, "multipath", op, 64 * 64 * 2).schedule
    theirs = built(section, {"name": "sequence", "levels": "nhr"}, op, 64 * 64 * 2).schedule
    assert ours.choice["paths"] == "100.0% l0, l1"
    assert totals(ours) == pytest.approx(totals(theirs))


def test_a_mesh_that_does_not_add_in_the_link_pays_for_every_sum():
    schedule = built(cluster(level(8, "mesh", 20, 10), device="950"), "multipath", OPS[0], 64 * MIB).schedule
    assert totals(schedule)[2] == pytest.approx(7 / 8 * 64 * MIB, rel=1e-3)
    tasks = fold(schedule.tree, lambda step: step.tasks if isinstance(step, Local) and step.reduces else 0)
    assert tasks == 7 * schedule.choice["chunks"]


@pytest.mark.parametrize("limits", [{"streams": 4}, {"notifies": 40}, {"buffer": "1 MiB"}, {}])
def test_it_keeps_within_the_device(limits):
    section = cluster(level(8, "mesh", 56), level(16, "switch", 100), device={"base": "950", **limits})
    result = row(section, "multipath", "all_reduce", 4 * GIB)
    assert result.status == "ok"
    assert result.streams <= limits.get("streams", 1984) and result.notifies <= limits.get("notifies", 65535)
    assert limits or result.tasks <= 2049


def test_a_buffer_without_room_for_an_element_of_each_block_is_over_budget():
    section = cluster(level(8, "mesh"), level(16), device={"base": "950", "buffer": 16})
    assert row(section, "multipath", "all_reduce", MIB).status == "over_budget"


def test_shares_solve_the_linear_program():
    from scipy.optimize import linprog

    rng = np.random.default_rng(0)
    for _ in range(20):
        loads = rng.integers(1, 6, (rng.integers(1, 5), rng.integers(1, 12))).astype(float)
        ones = np.ones(loads.shape[1])
        most = -linprog(-ones, A_ub=loads, b_ub=np.ones(len(loads))).fun
        assert (loads @ balanced_shares(loads, ones)).max() == pytest.approx(1 / most)
