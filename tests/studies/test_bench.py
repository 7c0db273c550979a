"""The bench is fair: a plug-in sees what the built-in policies see, and pays what they pay."""

import json
from statistics import geometric_mean

import pytest
from typer.testing import CliRunner

import sim
from sim.base import plugins
from sim.cli.main import app
from sim.cluster.device import DEVICES
from sim.slicing import nested
from sim.studies import bench
from tests.algorithm_cases import built, cluster, level, row

MIB = 2**20


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})
    monkeypatch.setattr(bench, "MACHINES", bench.MACHINES[2:4])


def omnipipe(slicing):
    return {"name": "omnipipe", "slicing": slicing}


@pytest.mark.parametrize(
    "section",
    [
        *(cluster(level(8, "mesh", 50), level(3), device=device) for device in DEVICES),
        cluster(level(4, "mesh", 50), level(3), level(2, shares_port=True), device="950"),
        {"preset": "atlas-a3", "nodes": 2},
        {"preset": "ubx", "nodes": 1},
    ],
)
def test_hccls_policy_takes_the_same_time_as_a_plug_in(section):
    sim.register_policy(lambda job: nested.hccl(job), "copy")
    for op in ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce", "scatter"):
        for size in (MIB, 1000 * MIB + 2):
            ours, theirs = (built(section, omnipipe(name), op, size).time_us for name in ("copy", "hccl"))
            assert ours == theirs


def test_a_policy_sees_the_device_the_ports_and_the_simulated_time():
    jobs = []
    sim.register_policy(lambda job: jobs.append(job) or job.in_turn(), "spy")
    section = cluster(level(4, "mesh"), level(2), level(2, shares_port=True), device="950")
    built(section, omnipipe("spy"), "all_gather", 16 * MIB)
    job = jobs[-1]
    assert (job.shares_port, job.adds_in_link) == ((False, False, True), (False, True, True))
    assert (job.device.task_us, job.device.buffer_bytes) == (2, 400 * MIB)
    # Steps of 1, 2 and 4 blocks, each block a task; the mesh starts and joins two further streams.
    assert job.time_us(job.in_turn()) == pytest.approx(20 + 3 * 3 + 7 * (2 + MIB / 10e3) + 4 * 0.03)


def test_a_plug_in_can_have_the_packed_buffer_that_tuned_falls_back_on():
    sim.register_policy(lambda job: job.in_turn(), "plain")
    section = cluster(level(8, "mesh"), level(32), device="950")
    ours, theirs = (row(section, omnipipe(name), "all_reduce", MIB) for name in ("plain", "tuned"))
    assert ours.algorithm_used == theirs.algorithm_used == "omnipipe (levels in turn)"
    assert ours.time_us == theirs.time_us


def test_the_ranking_is_of_geometric_means_and_a_wrong_policy_comes_last():
    sim.register_policy(lambda job: [], "lazy")
    table = sim.bench(sizes=["256 MiB"]).set_index("entrant")
    rows = [row(bench.cluster_of(one, "950"), "multipath", "all_reduce", 256 * MIB) for one in bench.MACHINES]
    assert table.index[0] == "algorithm: multipath" and table.index[-1] == "slicing: lazy"
    assert table.over_bound.iloc[0] == pytest.approx(geometric_mean(r.time_us / r.bound_us for r in rows))
    assert (
        table.speed_up_on_hccl_slicing["slicing: hccl"] == table.speed_up_on_library["algorithm: hccl"] == 1
    )
    assert table.missed["slicing: lazy"] == 2 and "wrong plan" in table.message["slicing: lazy"]


def test_the_command_loads_plug_ins(tmp_path):
    file = tmp_path / "plain.py"
    file.write_text("import sim\nsim.register_policy(lambda job: job.in_turn(), 'plain')\n")
    arguments = [
        "bench",
        "--plugin",
        str(file),
        "--size",
        "1MiB",
        "--device",
        "{base: a2, task: 4 us}",
        "--json",
    ]
    points = json.loads(CliRunner().invoke(app, arguments).stdout)["points"]
    assert [point["status"] for point in points if point["entrant"] == "slicing: plain"] == ["ok", "ok"]


@pytest.mark.parametrize("keys", [{"device": "95"}, {"op": "barrier"}, {"sizes": ["much"]}])
def test_bad_input_is_refused_and_not_ranked(keys):
    with pytest.raises(sim.InputError):
        sim.bench(**keys)
