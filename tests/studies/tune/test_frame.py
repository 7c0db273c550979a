import pytest

import sim
from tests.studies.tune.test_training import scenario as training
from tests.trace_cases import switch, write_ddp

A2 = {"cluster": {"preset": "atlas-a2", "nodes": 2}}


def test_each_size_has_a_winner_that_runs_again():
    keys = A2 | {"collective": {"op": "all_gather", "size": 1}}
    sweep = {"cluster.nodes": [2, 3], "collective.size": ["1 GiB", "64 KiB"]}
    rows = sim.tune(keys | {"sweep": sweep}, jobs=1)
    assert list(rows["cluster.nodes"]) == [2, 2, 3, 3]
    assert list(rows.size_bytes) == [2**16, 2**30] * 2
    assert list(rows.crossover_bytes.between(2**16, 2**30).fillna(False)) == [False, True] * 2
    for row in rows.to_dict("records"):
        point = {"cluster.nodes": row["cluster.nodes"], "collective.size": row["size_bytes"]}
        assert sim.run(keys, settings=point | {"algorithm": row["algorithm"]}).time_us[0] == row["time_us"]
        assert sim.run(keys, settings=point).time_us[0] == pytest.approx(row["time_us"] * row["speedup"])


def test_splits_come_fastest_first():
    keys = A2 | {"gradients": {"profile": "resnet50"}}
    rows = sim.tune(keys | {"sweep": {"bandwidth": ["0.02x", "1x"]}}, jobs=1)
    for factor, ranking in rows.groupby("bandwidth"):
        assert list(ranking.place) == [1, 2, 3]
        assert ranking.time_us.is_monotonic_increasing
        ddp_us = sim.run(keys, settings={"bandwidth": factor, "gradients.split": "ddp"}).time_us[0]
        assert ranking.set_index("split").time_us["ddp"] == pytest.approx(ddp_us)


def test_layouts_run_again_and_a_point_without_one_keeps_a_row():
    held = {"parallel.cp": 1, "parallel.pp": 1, "training.micro_batch": 1}
    rows = sim.tune(training(sweep={"training.gpu.memory": ["1 GiB", "32 GiB"]}), settings=held, jobs=1)
    assert (rows.status[0], rows.place.isna()[0]) == ("over_budget", True)
    assert list(rows.place[1:]) == [1, 2, 3, 4]
    assert rows.time_us[1:].is_monotonic_increasing
    assert sim.run(training("32 GiB"), settings=rows.settings[2]).time_us[0] == rows.time_us[2]


def test_a_replay_lists_its_collectives(tmp_path):
    keys = {"cluster": switch(8), "replay": {"trace": write_ddp(tmp_path)}}
    (row,) = sim.tune(keys | {"algorithm": {"name": "flat", "levels": "tree"}}).to_dict("records")
    assert row["step_us"] < row["own_step_us"]
    assert sim.run(keys | {"algorithm": row["algorithm"]}).time_us[0] == pytest.approx(row["step_us"])


def test_a_list_of_operations_is_refused():
    with pytest.raises(sim.InputError, match="ops: only collective"):
        sim.tune(A2 | {"ops": [{"op": "all_reduce", "size": 8}]})
