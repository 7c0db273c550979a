from dataclasses import replace
from random import Random

import pytest

import sim
from sim.cluster.engines import ENGINES
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import why_not
from sim.collectives.schedule import Exchange, fold, map_exchanges
from sim.collectives.templates.ascend950 import ASCEND_950
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import built, cluster, flat, level
from tests.reference import vectors

MIB = 2**20
BUFFER_BYTES = 400 * MIB
MESH_UTILISATION = {16: 0.84, 32: 0.8449, 64: 0.8475, 128: 0.8487, 256: 0.8494}  # By MiB, as HCCL plans.
OPS = ("all_gather", "reduce_scatter", "all_reduce", "broadcast", "reduce", "scatter", "all_to_all")


def meshes(n0, n1, device="950", mesh_gb_per_s=50, switch_gb_per_s=400):
    return cluster(
        level(n0, "mesh", mesh_gb_per_s, 0), level(n1, "switch", switch_gb_per_s, 0), device=device
    )


def bare_950(**figures):
    free = {"launch": 0, "task": 0, "piece": 0, "notify": 0, "copy_bandwidth": None, "reduce_bandwidth": None}
    return {"base": "950", **free, **figures}


def test_flat_on_one_mesh_is_near_the_cost_model_of_hccl():
    rows = [
        row
        for row in vectors("hccl-950/cost.jsonl")
        if row["sizes"][1] == 1 and row["bytes"] >= 16 * MIB and not row["at_floor"]
    ]
    assert rows
    for row in (row for row in rows if row["templates"][0] not in ("mesh_detour", "nhr")):
        n, size_bytes = row["sizes"][0], row["bytes"]
        share = next((share for mib, share in MESH_UTILISATION.items() if size_bytes <= mib * MIB), 0.8494)
        mesh = cluster(level(n, "mesh", 56 * share, 4), device="950")
        algorithm = flat(row["templates"][0]) | {"engine": row["engine"]}
        time_us = built(
            mesh, algorithm, row["op"], size_bytes * (1 if row["op"] == "all_reduce" else n)
        ).time_us
        assert time_us == pytest.approx(row["cost_us"], rel=0.15), row


def test_every_schedule_verifies_and_respects_the_bound():
    random, templates, count = Random(950), ["mesh", "nhr", *(kind.name for kind in ASCEND_950)], 0
    while count < 250:
        preset = random.choice(["atlas-950", "ubx", "pcie-16"])
        section = {"preset": preset, "nodes": random.choice([1, 1, 2, 3])}
        section["ranks_per_node"] = random.choice([2, 3, 4, 7, 8] if preset == "atlas-950" else [2, 4, 8, 16])
        name = random.choice(["hccl", "hccl", "flat", "sequence", "parallel", "concurrent", "omnipipe"])
        op = random.choice(OPS)
        algorithm = {
            "name": name,
            "engine": random.choice([*ENGINES]),
            "symmetric_memory": random.random() < 0.3,
        }
        if name != "hccl" and op != "all_to_all":
            algorithm["levels"] = random.choice(templates)
        probe = built(section, "flat", op, MIB).schedule
        fails_in_hccl = name == "hccl" and preset == "ubx" and op in ("broadcast", "reduce")
        if why_not(Algorithm.parse(algorithm), probe.request, probe.shape) or (
            fails_in_hccl and section["nodes"] > 1
        ):
            continue
        root = random.randrange(probe.shape.ranks) if op in ("broadcast", "reduce", "scatter") else 0
        result = built(section, algorithm, op, int(2 ** random.uniform(0, 33)), root=root)
        verify_schedule(result.schedule, BUFFER_BYTES)
        assert result.time_us >= result.bound_us * (1 - 1e-9), (section, algorithm, op)
        count += 1


@pytest.mark.parametrize(
    ("algorithm", "op", "size_mib", "loops"),
    [
        (flat("nhr"), "all_reduce", 800, 2),
        (flat("mesh_two_shot"), "all_reduce", 800, 4),
        (flat("mesh_one_shot"), "all_reduce", 800, 16),
        (flat("mesh"), "reduce_scatter", 8 * 400, 8),
        (flat("mesh_chunk"), "reduce_scatter", 8 * 399, 7),
        (flat("mesh") | {"symmetric_memory": True}, "all_gather", 8 * 800, 1),
        ("sequence", "all_gather", 8 * 800, 4),
        ("parallel", "all_reduce", 800, 4),
    ],
)
def test_the_loops_follow_from_what_a_template_stages(algorithm, op, size_mib, loops):
    schedule = built(meshes(4, 2), algorithm, op, size_mib * MIB).schedule
    assert sum(loop.count for loop in schedule.loops) == loops


def test_parallel_joins_after_each_stage():
    """Half of a block crosses a mesh link and then, four-fold, a port. The other half does the opposite."""
    algorithm = {"name": "parallel", "split_ratio": 0.5}
    time_us = built(meshes(4, 2, "ideal", 50, 100), algorithm, "all_gather", 8 * MIB).time_us
    assert time_us == pytest.approx(MIB / 2 * (max(1 / 50e3, 1 / 100e3) + max(2 / 50e3, 4 / 100e3)))


def test_a_detour_and_concurrent_use_the_switch_above_the_mesh():
    one_mesh = meshes(4, 1, bare_950(), 50, 100)
    assert built(one_mesh, flat("mesh_detour"), "all_gather", 4 * MIB).time_us == pytest.approx(
        1.5 * MIB / 100e3
    )
    concurrent = built(one_mesh, "concurrent", "all_gather", 4 * MIB)
    assert concurrent.time_us == pytest.approx(3 * 25 / 62 * MIB / 100e3, rel=1e-3)
    assert concurrent.bound_us == pytest.approx(3 * MIB / (3 * 50e3 + 100e3))


def test_a_piece_of_a_batch_costs_less_than_a_task():
    """NHR on 8 ranks sends 1, 2 and 4 blocks, so 4 pieces follow a first one."""
    times_us = [
        built(meshes(1, 8, bare_950(piece=piece)), flat("nhr"), "all_gather", MIB).time_us
        for piece in (0, "1 us")
    ]
    assert times_us[1] - times_us[0] == pytest.approx(4)


@pytest.mark.parametrize("key", ["batched", "symmetric_memory"])
@pytest.mark.parametrize("op", OPS[:3])
def test_the_options_of_omnipipe_save_time(key, op):
    plain, changed = (
        built({"preset": "ubx"}, {"name": "omnipipe", key: on}, op, 64 * MIB) for on in (False, True)
    )
    verify_schedule(changed.schedule, BUFFER_BYTES)
    assert changed.bound_us <= changed.time_us < plain.time_us


def test_omnipipe_on_ubx_copies_out_while_it_gathers():
    ubx, other = ({"preset": "ubx", "machine": machine} for machine in ("ubx", "three_level"))
    assert (
        built(ubx, "omnipipe", "all_gather", 256 * MIB).time_us
        < built(other, "omnipipe", "all_gather", 256 * MIB).time_us
    )


def test_the_verifier_refuses_a_detour_that_the_machine_lacks():
    schedule = built(meshes(4, 1, "ideal"), flat("mesh"), "all_gather", MIB).schedule
    schedule.loops[0].body = map_exchanges(schedule.loops[0].body, lambda step: replace(step, via=1))
    with pytest.raises(sim.VerificationError, match="no detour"):
        verify_schedule(schedule, None)


def test_the_verifier_refuses_kept_terms_that_leave_a_sum_unfinished():
    schedule = built(meshes(4, 2, "ideal"), "hierarchical", "all_reduce", MIB).schedule
    steps = fold(schedule.tree, lambda step: [step], lambda parts: [one for part in parts for one in part])
    next(step for step in steps if isinstance(step, Exchange)).keeps = True
    with pytest.raises(sim.VerificationError, match="do not finish"):
        verify_schedule(schedule, None)


def test_one_nhr_over_several_meshes_takes_their_switch():
    time_us = built(meshes(4, 2, bare_950()), flat("nhr"), "all_gather", 8 * MIB).time_us
    assert time_us == pytest.approx(7 * MIB / 400e3)
