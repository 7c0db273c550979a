import json
import random
import shutil
import subprocess

import pandas as pd
import pytest

import sim
from sim.scenario.study import Study
from sim.studies.groups import groups_of_study
from sim.studies.point import row_of
from sim.studies.sweep.checkpoint import fingerprint_of
from sim.studies.tune.replay import tune_replay
from tests.sweeps import OMNIPIPE
from tests.trace_cases import (
    SAMPLES,
    SIZE_BYTES,
    ddp_events,
    node,
    ring_us,
    span,
    switch,
    write_ascend,
    write_chakra,
    write_ddp,
    write_kineto,
)

RING = {"name": "flat", "levels": "ring"}
needs_samples = pytest.mark.skipif(not SAMPLES.exists(), reason="the samples are not here")


def replay(trace, scale=1, **sections):
    return sim.run({"replay": {"trace": trace, "transfer_scale": scale}, **sections}, jobs=1).iloc[0]


def step_us(forward_us, transfer_us):
    """The step of `ddp_events`, on ranks that start together."""
    return forward_us + max(transfer_us, 300) + 250


def test_measured_times(tmp_path):
    row = replay(write_ddp(tmp_path, (1000, 1500)))
    assert (row.ranks, row.collectives, row.message) == (2, 1, "")
    assert row.measured_us == row.time_us == step_us(1500, 800)
    assert (row.compute_us, row.exposed_comm_us, row.unexplained_us) == (2000, 500, 0)


def test_scaling_moves_the_transfer_and_not_the_wait(tmp_path):
    draw = random.Random(2)
    for case in range(10):
        forward_us, scale = [draw.randrange(100, 2000) for _ in range(3)], draw.uniform(0.4, 3)
        row = replay(write_ddp(tmp_path / str(case), forward_us, style=draw.choice(["args", ""])), scale)
        assert row.time_us == pytest.approx(step_us(max(forward_us), 800 * scale))


def test_a_hidden_transfer_gains_no_more(tmp_path):
    assert replay(write_ddp(tmp_path), 0.1).time_us == step_us(1000, 0)


@pytest.mark.parametrize("ranks", [2, 5, 64])
def test_another_cluster_and_more_ranks(tmp_path, ranks):
    row = replay(write_ddp(tmp_path, (1000, 1500)), cluster=switch(ranks), algorithm=RING)
    assert row.time_us == pytest.approx(step_us(1500, ring_us(ranks)), rel=1e-6)
    assert row.measured_us == step_us(1500, 800)


def test_faults(tmp_path):
    trace = write_ddp(tmp_path)
    row = replay(trace, faults={"slow_ranks": {"ranks": [1], "factor": 0.5}})
    # The slow rank ends its first step 200 µs after the other, and it is the one that the step waits for.
    assert (row.time_us, row.compute_us) == (2000 + 800 + 400 + 50, 3000)
    assert replay(trace, faults={"late_ranks": {"ranks": 1, "delay": "1 ms"}}).time_us == step_us(1500, 800)
    copy = replay(
        trace, cluster=switch(8), algorithm=RING, faults={"slow_ranks": {"ranks": 6, "factor": 0.5}}
    )
    assert copy.time_us == pytest.approx(2000 + ring_us(8) + 450)
    links = {"slow_links": {"ranks": 0, "factor": 0.5}}
    slowed = replay(trace, cluster=switch(2), algorithm=RING, faults=links)
    assert slowed.time_us == pytest.approx(step_us(1000, ring_us(2, 5000)))


def test_joined_tasks_keep_their_own_launches(tmp_path):
    """Against a task-by-task model, on a stream that the host sometimes starves."""
    draw, events, launches_us, durations_us, end_us = random.Random(3), [], [], [], 0
    for index in range(200):
        launches_us.append(index * 20 + draw.randrange(15))
        durations_us.append(draw.randrange(1, 30))
        start_us = max(end_us, launches_us[-1])
        end_us = start_us + durations_us[-1]
        events.append(span("cuda_runtime", "cudaLaunchKernel", launches_us[-1], 1, correlation=index))
        events.append(span("kernel", "k", start_us, durations_us[-1], stream=7, correlation=index))
    trace = write_kineto(tmp_path / "t.json", events, world=1)
    for factor in (1, 0.9, 0.75, 0.3):
        end_us = 0
        for launch_us, duration_us in zip(launches_us, durations_us, strict=True):
            end_us = max(end_us, launch_us) + duration_us / factor
        row = replay(trace, faults={"slow_ranks": {"ranks": 0, "factor": factor}})
        assert row.time_us == pytest.approx(end_us - launches_us[0])


def test_an_exact_wait_holds_only_its_own_stream(tmp_path):
    events = ddp_events(0, steps=1)
    wait = next(e for e in events if e["name"] == "cudaStreamWaitEvent")
    events.append(span("cuda_runtime", "cudaEventRecord", wait["ts"] - 15, 1, correlation=900))
    exact = {"stream": 9, "wait_on_stream": 20, "wait_on_cuda_event_record_corr_id": 900}
    events.append(span("cuda_sync", "Stream Wait Event", wait["ts"], 1, **exact, **wait["args"]))
    assert replay(write_kineto(tmp_path / "a.json", events), 0.5).time_us == step_us(1000, 800)
    events[-1]["args"]["stream"] = 7
    assert replay(write_kineto(tmp_path / "b.json", events), 0.5).time_us == step_us(1000, 400)


def test_what_the_trace_cannot_tell(tmp_path):
    row = replay(write_ddp(tmp_path / "a", ranks=[1], hole_us=5000), 0.5)
    assert (row.time_us, row.unexplained_us) == (step_us(1000, 400) + 5000, 5000)
    assert "waiting and transfer cannot be separated" in row.message
    with pytest.raises(sim.InputError, match="no collective of the trace has a size"):
        replay(write_ddp(tmp_path / "b", style=""), cluster=switch(2))


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"cluster": switch(2)}, "4 ranks and the cluster only 2"),
        ({"cluster": switch(8)}, "holds only some of the ranks"),
        ({"cluster": switch(4), "scale": 2}, "scales measured times"),
        ({"faults": {"bandwidth_jitter": 0.1}}, "measured times use no link"),
        ({"faults": {"slow_ranks": {"ranks": 3, "factor": 0.5}}}, "only a traced rank"),
    ],
)
def test_what_is_not_well_defined(tmp_path, sections, cause):
    with pytest.raises(sim.InputError, match=cause):
        replay(write_kineto(tmp_path / "t.json", ddp_events(0), world=4), **sections)


@pytest.mark.parametrize("level", ["trace_view.json", "kernel_details.csv", "step_trace_time.csv"])
def test_ascend(tmp_path, level):
    trace = write_ascend(tmp_path, level)
    assert replay(trace, 0.5).time_us == pytest.approx(1400 + 400 + 200)
    assert replay(trace, cluster=switch(4), algorithm=RING).time_us == pytest.approx(1600 + ring_us(4))


@pytest.mark.parametrize(("bandwidth", "bytes_per_us"), [("10 GB/s", 1e4), ("100 GB/s", 1e5)])
def test_a_chakra_graph_with_overlap(tmp_path, bandwidth, bytes_per_us):
    """Node 2 needs the collective and node 3 does not, so node 3 runs beside it if it is ready first."""
    reduce = node(1, 7, [0], comm_type=0, comm_size=SIZE_BYTES)
    graph = [node(0, 4, [], 100), reduce, node(2, 4, [1], 50), node(3, 4, [0], 300)]
    row = replay(write_chakra(tmp_path, [graph] * 4), cluster=switch(4, bandwidth), algorithm=RING)
    assert row.time_us == pytest.approx(100 + max(ring_us(4, bytes_per_us), 300) + 50)
    assert row.exposed_comm_us == pytest.approx(max(ring_us(4, bytes_per_us) - 300, 0), abs=1e-9)
    assert pd.isna(row.measured_us)


def test_chakra_sends_do_not_wait_for_their_receives(tmp_path):
    graphs = [
        [
            node(0, 5, comm_dst=(rank + 1) % 3, comm_size=10**6),
            node(1, 6, [0], comm_src=(rank - 1) % 3, comm_size=10**6),
        ]
        for rank in range(3)
    ]
    assert replay(write_chakra(tmp_path / "a", graphs), cluster=switch(3)).time_us == pytest.approx(102)
    with pytest.raises(sim.InputError, match="deadlock"):
        replay(write_chakra(tmp_path / "b", [[node(1, 4, [2], 1), node(2, 4, [1], 1)]]))


def test_chakra_groups(tmp_path):
    graphs = [[node(1, 7, comm_type=2, comm_size=10**6, pg_name=str(1 + rank // 2))] for rank in range(4)]
    trace = write_chakra(tmp_path, graphs)
    with pytest.raises(sim.InputError, match="ranks of the group '1' are not given"):
        replay(trace, cluster=switch(4))
    (tmp_path / "groups.json").write_text('{"1": [0, 1], "2": [2, 3]}')
    assert replay(trace, cluster=switch(4), algorithm=RING).time_us == pytest.approx(102)


def test_a_sweep_reads_once_and_may_leave_the_cluster_out(tmp_path):
    trace = write_ddp(tmp_path / "p")
    study = Study(
        {"replay": {"trace": trace}, "algorithm": RING, "sweep": {"cluster": [None, switch(4), None]}}
    )
    shutil.rmtree(trace)

    times_us = [row_of(study, point)["time_us"] for point in range(3)]
    assert times_us == pytest.approx([step_us(1000, each) for each in (800, ring_us(4), 800)])


def test_the_gate_and_the_checkpoint_follow_the_content(tmp_path):
    scenario, baseline = {"replay": {"trace": write_ddp(tmp_path / "a")}}, tmp_path / "baseline.parquet"
    before = fingerprint_of(Study(scenario))
    sim.run(scenario, out=baseline)
    assert fingerprint_of(Study(scenario)) == before
    assert sim.check({"replay": {"trace": write_ddp(tmp_path / "moved")}}, baseline).passed
    assert not sim.check({"replay": scenario["replay"] | {"transfer_scale": 2}}, baseline).passed
    write_ddp(tmp_path / "a", transfer_us=801)
    assert fingerprint_of(Study(scenario)) != before
    with pytest.raises(sim.InputError, match=r"replay\.trace\.digest"):
        sim.check(scenario, baseline)


def test_tune_groups_and_measurements(tmp_path):
    trace = write_ddp(tmp_path)
    study = Study({"replay": {"trace": trace}, "cluster": switch(64), "algorithm": RING})
    (answer,) = tune_replay(study, 1)
    (row,) = answer["collectives"]
    assert row["time_us"] < row["own_time_us"] == pytest.approx(ring_us(64))
    assert answer["gain"] == pytest.approx(1 - step_us(1000, row["time_us"]) / step_us(1000, ring_us(64)))
    assert [(kind["kind"], kind["size"]) for kind in groups_of_study(study)[0]["kinds"]] == [
        ("world", 64),
        ("0", 64),
    ]
    table = sim.read_measurements(sorted(tmp_path.iterdir()), nodes=2)
    assert table.to_numpy().tolist() == [[2, 1, "all_reduce", SIZE_BYTES, 800]]


def test_the_command_takes_a_folder_and_keeps_names_as_text(tmp_path):

    name = "</script><b>[/red]"
    write_ddp(tmp_path / "profile", (1000, 1500), group=name)
    command = [*OMNIPIPE, "run", "profile/", "--out", "r.parquet", "--details", "--trace", "profile/t.json"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    (group,) = pd.read_parquet(tmp_path / "r.groups.parquet").itertuples()
    assert (group.group, group.last_rank, group.wait_us, group.exposed_us) == (name, 1, 500, 500)
    assert len(pd.read_parquet(tmp_path / "r.collectives.parquet")) == 2
    assert json.loads((tmp_path / "profile/t.json").read_text())["traceEvents"]
    assert sim.run(tmp_path / "profile").time_us[0] == step_us(1500, 800)
    sim.report(tmp_path / "r.parquet", tmp_path / "r.html")
    assert name not in (tmp_path / "r.html").read_text()


@needs_samples
@pytest.mark.parametrize(
    ("path", "of_us", "halved", "doubled"),
    [
        ("ascend/ddp-8-level1", 155_986, -0.32, 0.65),  # The reference's shares are of the host's step.
        ("ascend/pp2-dp2", 810_150, -0.063, 0.126),
        ("kineto/dlrm-8xv100", 18_711, 0, 0),
    ],
)
def test_responses_of_the_samples(path, of_us, halved, doubled):
    table = sim.run(
        {"replay": {"trace": SAMPLES / path}, "sweep": {"replay.transfer_scale": [1, 0.5, 2]}}, jobs=1
    )
    assert ((table.time_us - table.measured_us) / of_us).tolist() == pytest.approx(
        [0, halved, doubled], abs=0.01
    )


@needs_samples
def test_a_late_rank_and_the_ring_of_the_samples():
    late = replay(SAMPLES / "kineto/dlrm-8xv100", faults={"late_ranks": {"ranks": 3, "delay": "10 ms"}})
    assert 18_711 < late.time_us < 18_711 + 4200
    ring = replay(SAMPLES / "chakra/ring-sendrecv-8", cluster=switch(8))
    assert ring.time_us == pytest.approx(14 * (2 + 131_072 / 1e4) + 7 * 7)


def pipeline_stage(rank, receive_us):
    """Rank 0 computes for 1,000 µs and sends for 400. Rank 1 asks for the data, and computes for 500."""
    name = "recv" if rank else "send"
    args = {"Collective name": name, "In msg nelems": 10**6, "dtype": "Byte", "Group size": 2}
    arrived_us = max(receive_us, 1000) + 400
    tasks = [("k", 0, 1000, {}), ("ncclDevKernel_SendRecv", 1000, 400, args)]
    if rank:
        tasks = [
            ("k", 0, receive_us, {}),
            ("ncclDevKernel_SendRecv", receive_us, arrived_us - receive_us, args),
        ]
        tasks.append(("k", arrived_us, 500, {}))
    events = []
    for at, (kernel, start_us, duration_us, own) in enumerate(tasks):
        events.append(span("cuda_runtime", "cudaLaunchKernel", at, 1, correlation=at))
        events.append(span("kernel", kernel, start_us, duration_us, stream=7, correlation=at, **own))
    return events


@pytest.mark.parametrize("receive_us", [100, 3000])
def test_sends_and_receives_of_pytorch(tmp_path, receive_us):
    files = [
        write_kineto(tmp_path / f"{rank}.json", pipeline_stage(rank, receive_us), rank) for rank in (0, 1)
    ]
    assert replay(files, 0.5).time_us == max(receive_us, 1000) + 200 + 500
    assert replay(files, cluster=switch(2)).time_us == pytest.approx(max(receive_us, 1000) + 102 + 500)


def test_an_algorithm_runs_the_collectives_that_it_can(tmp_path):
    reduce, exchange = (node(1 + at, 7, comm_type=kind, comm_size=4096) for at, kind in enumerate((0, 6)))
    row = replay(
        write_chakra(tmp_path / "a", [[reduce, exchange]] * 2), cluster=switch(2), algorithm="omnipipe"
    )
    assert row.algorithm_used.startswith("omnipipe, ")
    assert "all_to_all, the default is used" in row.message
    with pytest.raises(sim.InputError, match="can run no collective"):
        replay(write_chakra(tmp_path / "b", [[exchange]] * 2), cluster=switch(2), algorithm="omnipipe")


def test_an_all_to_all_keeps_its_size(tmp_path):
    trace = write_chakra(tmp_path, [[node(1, 7, comm_type=6, comm_size=4000)]] * 4)
    row = replay(trace, cluster=switch(4), algorithm={"name": "flat", "levels": "pairwise"})
    assert row.time_us == pytest.approx(3 * (2 + 1000 / 1e4))


@pytest.mark.parametrize(
    ("comm_type", "op", "size", "expected_us"),
    [(4, "scatter", {"size": SIZE_BYTES}, 2 + 3 * SIZE_BYTES / 4 / 10_000), (9, "barrier", {}, 2)],
)
def test_scatter_and_barrier_are_simulated(tmp_path, comm_type, op, size, expected_us):
    trace = write_chakra(tmp_path, [[node(1, 7, comm_type=comm_type, comm_size=SIZE_BYTES)]] * 4)
    keys = {"cluster": switch(4), "algorithm": {"name": "flat", "levels": "mesh"}}
    row = replay(trace, **keys)
    assert (row.collectives, row.message) == (1, "")
    assert row.time_us == pytest.approx(expected_us, rel=1e-3)
    assert row.time_us == sim.run(keys | {"collective": {"op": op, **size}}).time_us[0]
