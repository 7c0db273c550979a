# ruff: noqa: F811
"""Detail files."""

from hashlib import sha256
from pathlib import Path

import pandas as pd
import pytest

import sim
from sim.results.details_files import read_details, remove_stale_details, tables_beside
from sim.scenario.study import Study
from sim.studies.details import write as details
from sim.studies.details.write import check_details
from tests.detail_cases import add_details, two_levels
from tests.sweeps import fresh_folder, omnipipe, plugin, saved, with_plugin  # noqa: F401


def written(scenario, out):
    results = sim.run(scenario, out=out)
    paths = add_details(scenario, out)
    return results, {path.suffixes[-2][1:]: pd.read_parquet(path) for path in paths}


def test_a_sweep_has_rows_for_its_ok_points(tmp_path):
    sweep = {"collective.size": ["1 MiB", "8 MiB"], "collective.group": ["nobody", "world"]}
    results, tables = written(two_levels(sweep=sweep), tmp_path / "run.parquet")
    assert list(tables) == ["levels", "links", "steps", "operations", "ranks"]
    operations = tables["operations"]
    assert operations["point"].tolist() == results.index[results["status"] == "ok"].tolist() == [1, 3]
    assert operations["collective.size"].tolist() == [1 << 20, 8 << 20]
    assert operations["end_us"].tolist() == pytest.approx(results["time_us"].dropna().tolist())


def test_workers_write_the_tables_of_one_process(tmp_path, monkeypatch):
    scenario = {
        "cluster": two_levels()["cluster"],
        "gradients": {"profile": "resnet50"},
        "sweep": {"gradients.split": ["hccl", "ddp"], "gradients.group": ["nobody", "world"]},
    }
    _, serial = written(scenario, tmp_path / "run.parquet")
    monkeypatch.setattr(details, "_TASK_STEPS", 1)
    monkeypatch.setattr(details, "_STEP_S", 1)
    monkeypatch.setattr(details, "record_details", None)  # Only a worker can record now.
    paths = add_details(scenario, tmp_path / "run.parquet", jobs=2)
    assert "buckets" in serial
    for path, expected in zip(paths, serial.values(), strict=True):
        pd.testing.assert_frame_equal(pd.read_parquet(path), expected, check_exact=True)


def test_a_point_that_is_not_ok_is_not_run_again(omnipipe):
    # It may have killed its worker. This one fails only the first time that it is played.
    marker = "pathlib.Path('failed')"
    policy = plugin(f"if mib == 2 and {marker}.exists() is False: {marker}.touch(); raise RuntimeError")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(details, "check_details", lambda study: None)
        omnipipe(
            "run", saved(with_plugin(2)), "--plugin", policy, "--jobs", 1, "--out", "run.parquet", "--details"
        )
    assert pd.read_parquet("run.parquet")["status"].tolist() == ["ok", "failed"]
    assert set(pd.read_parquet("run.levels.parquet")["point"]) == {0}


def test_tables_are_stamped_with_the_result_that_their_own_run_wrote(omnipipe, monkeypatch):
    def another_run_comes_between(*arguments):
        sim.run(two_levels(gradients={"profile": "resnet50"}), out="run.parquet")
        return write(*arguments)

    write, out = details.write_details, Path("run.parquet")
    omnipipe("run", saved(two_levels()), "--out", "alone.parquet")
    monkeypatch.setattr(details, "write_details", another_run_comes_between)
    assert omnipipe("run", "study.yaml", "--out", out, "--details").status == 0
    assert set(tables_beside(out).values()) == {sha256(Path("alone.parquet").read_bytes()).hexdigest()}
    assert read_details(out, "levels", 0) is None


def test_gradients_add_their_buckets(tmp_path):
    sweep = {"gradients.op": ["all_reduce", "reduce_scatter"]}
    results, tables = written(
        two_levels(gradients={"profile": "resnet50"}, sweep=sweep), tmp_path / "a.parquet"
    )
    buckets = tables["buckets"].groupby("point")
    assert buckets.size().tolist() == results["buckets"].tolist()
    ends_us = buckets[["end_us", "gather_end_us"]].max().max(axis=1)
    assert ends_us.tolist() == pytest.approx(results["time_us"].tolist())


def test_an_earlier_runs_tables_never_pass_for_this_ones(tmp_path):
    out = tmp_path / "run[1].parquet"
    written(two_levels(gradients={"profile": "resnet50"}), out)
    assert read_details(out, "levels", 0).num_rows == 2
    sim.run(two_levels(), out=tmp_path / "other.parquet")
    (tmp_path / "other.parquet").replace(out)
    assert read_details(out, "levels", 0) is None
    sim.run(two_levels(), out=out)
    assert list(tmp_path.iterdir()) == [out]


def test_other_files_are_neither_removed_nor_replaced(tmp_path):
    out, other = tmp_path / "run.parquet", tmp_path / "run.steps.parquet"
    written(two_levels(), tmp_path / "run.v2.parquet")
    sim.run(two_levels(), out=other)
    sim.run(two_levels(), out=out)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    remove_stale_details(out)
    with pytest.raises(sim.InputError, match="not a detail table"):
        add_details(two_levels(), out)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


REPEATED = [{"op": "all_reduce", "size": "1 MiB", "repeat": 100_000}]


@pytest.mark.parametrize(
    ("scenario", "limit"),
    [
        (two_levels(ops=REPEATED * 3), "steps is past the limit of 2,000,000"),
        (two_levels(sweep={"collective.size": {"from": 1, "to": 200_000, "step": 1}}), "limit of 100,000"),
        (two_levels(ops=REPEATED, sweep={"ops.0.size": list(range(1, 41))}), "limit of 20,000,000"),
        (two_levels(256, 16, ops=REPEATED, faults={"bandwidth_jitter": 0.1}), "rank-steps"),
    ],
)
def test_past_a_limit_details_are_refused_before_any_step_is_played(scenario, limit):
    with pytest.raises(sim.InputError, match=limit):
        check_details(Study(scenario))
