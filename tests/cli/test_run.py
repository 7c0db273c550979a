# ruff: noqa: F811
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sim
from sim.cli import progress
from sim.studies.sweep import process as worker_process
from sim.studies.sweep import rows as sweep_rows
from tests.sweeps import fresh_folder, omnipipe, plugin, saved, scenario, with_plugin  # noqa: F401


def test_one_point_loads_no_heavy_library():
    heavy = "{'pandas', 'scipy', 'multiprocessing', 'dask', 'distributed', 'vl_convert'}"
    code = (
        f"import sys, atexit, sim.cli.main as m; atexit.register(lambda: print({heavy} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", f"{code}; m.main()", "run", saved(scenario(sweep=None))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("set()\n")


def test_json_is_the_rows_even_if_a_plug_in_prints(omnipipe):
    ran = omnipipe("run", saved(with_plugin()), "--plugin", plugin("print('noise')"), "--jobs", 1, "--json")
    (file,) = Path("results").iterdir()
    assert json.loads(ran.out) == pd.read_parquet(file).to_dict("records")


def test_what_a_solver_prints_stays_out_of_the_results(capfd):
    with progress.prints_aside():
        os.write(1, b"noise")
    os.write(1, b"rows")
    assert capfd.readouterr() == ("rows", "noise")


def test_a_swept_algorithm_is_told_from_the_one_used(omnipipe):
    header = omnipipe("run", saved(scenario(sweep={"algorithm": ["best", "flat"]}))).out.splitlines()[0]
    assert header.split()[:4] == ["algorithm", "ranks", "algorithm", "used"]


def test_a_training_table_is_narrow_and_its_parts_make_the_whole(omnipipe):
    study = Path(__file__).parents[2] / "scenarios" / "training-slow-link.yaml"
    _, header, _, row = omnipipe("run", study, "--set", "sweep=null").out.splitlines()
    assert len(header) <= 100 and header.split()[-3:] == ["compute", "tp", "dp"]
    assert sum(float(cell.rstrip("%")) for cell in row.split()[-3:]) == pytest.approx(100, abs=0.2)


def test_workers_that_start_early_are_the_ones_used_and_none_is_left(omnipipe, monkeypatch):
    launched, launch = [], worker_process._launch
    monkeypatch.setattr(worker_process, "_launch", lambda: launched.append(launch()) or launched[-1])
    assert omnipipe("run", saved(scenario()), "--jobs", 2).status == 0
    assert len(launched) == 2
    assert omnipipe("run", "missing.yaml", "--jobs", 2).status == 2
    assert all(process.poll() is not None for process in launched)


def test_without_file_locks_a_sweep_still_runs(omnipipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    monkeypatch.setitem(sys.modules, "sim.studies.sweep.checkpoint", None)
    ran = omnipipe("run", saved(scenario()), "--out", "a.parquet")
    assert "starts again" in ran.err and len(pd.read_parquet("a.parquet")) == 6


def test_a_long_sweep_is_summed_up(omnipipe):
    study = scenario(60)
    study["sweep"]["algorithm"] = ["hierarchical", "no_such"]
    ran = omnipipe("run", saved(study), "--jobs", 1)
    times_us = sim.run(study, jobs=1).time_us.dropna()
    mean_us = times_us.prod() ** (1 / 60)
    assert ran.status == 0 and len(ran.out.splitlines()) < 25
    assert "120 points: 60 ok, 60 invalid" in ran.out and "no_such" in ran.out
    expected = f"algorithm hierarchical 60 {times_us.min():.2f} {mean_us:.2f} {times_us.max():.2f}"
    assert expected in " ".join(ran.out.split())


def test_no_ok_point_or_a_failed_one_exits_1(omnipipe):
    assert omnipipe("run", saved(scenario(sweep={"algorithm": ["nope", "nor_this"]}))).status == 1
    failing = plugin("1 / (mib - 2)")
    assert omnipipe("run", saved(with_plugin()), "--plugin", failing, "--jobs", 1).status == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--out", "."], "folder"),
        (["--out", "new/"], "folder"),
        (["--out", "rows.csv"], "Parquet"),
        (["--out", "study.yaml"], "input"),
        (["--out", "cluster.yaml"], "input"),
        (["--out", "study.yaml/out.parquet"], "not a folder"),
        (["--out", "x" * 250], "too long"),
        (["--trace", "study.yaml"], "input"),
        (["--trace", "a", "--out", "a"], "same file"),
        (["--trace-ranks", "0"], "--trace-ranks: there is no trace"),
        (["--trace", "a", "--trace-ranks", "3-1"], "expected ranks"),
        (["--trace", "a", "--trace-ranks", "8"], "8"),
        (["--set", "sweep.collective.sise=[1]"], "did you mean 'size'"),
    ],
)
def test_what_cannot_be_written_is_refused_before_any_point(omnipipe, monkeypatch, options, cause):
    monkeypatch.setattr(sweep_rows, "row_of", None)
    ran = omnipipe("run", saved(scenario(cluster=saved(scenario()["cluster"], "cluster.yaml"))), *options)
    assert ran.status == 2 and cause in ran.err
    assert sorted(os.listdir()) == ["cluster.yaml", "study.yaml"]  # noqa: PTH208


def test_details_and_a_trace_are_written_beside_the_result(omnipipe):
    options = ("--out", "out.parquet", "--details", "--trace", "trace.json", "--trace-ranks", "0, 2-3")
    assert omnipipe("run", saved(scenario(sweep=None)), *options).status == 0
    assert len({event["pid"] for event in json.loads(Path("trace.json").read_text())["traceEvents"]}) == 3
    assert list(Path().glob("out.*.parquet"))


@pytest.mark.parametrize("name", ["../../up", "<script>", "=1+1", "*", "", "é" * 300])
def test_any_name_stays_in_the_results_folder(omnipipe, name):
    assert omnipipe("run", saved(scenario(2, name=name))).status == 0
    (file,) = Path("results").iterdir()
    assert file.suffix == ".parquet" and not file.name.startswith(".")


def test_progress_tells_the_time_left_of_the_points_run_this_time(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", iter([0, 0, 20]).__next__)
    watcher = progress.Progress()
    for done in (500, 600, 1000):
        watcher.progress(done, 1000)
    assert "600 of 1,000 points, 0:01:20 left" in capsys.readouterr().err
