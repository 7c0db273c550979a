import errno
import resource
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import sim
from sim.base.outputs import guard
from sim.results.store import RESULT
from sim.scenario.study import Study
from sim.studies.run import recorded
from sim.studies.sweep import checkpoint as checkpoints
from sim.studies.sweep import rows as sweep_rows
from sim.studies.sweep.checkpoint import Checkpoint, fingerprint_of
from sim.studies.sweep.execute import Execution, Watcher
from tests.sweeps import OMNIPIPE, fresh_folder, omnipipe, plugin, saved, scenario, with_plugin  # noqa: F401


def files():
    return sorted(str(file) for file in Path().rglob("*") if file.is_file())


def test_a_killed_command_carries_on_and_gives_the_same_rows():
    # Point 3 is slow, so its batch is saved; point 5 kills the run, once.
    action = "time.sleep(0.3 * (mib == 3)); mib == 5 and os.path.exists('kill') and os.kill(os.getpid(), 9)"
    command = [*OMNIPIPE, "run", saved(with_plugin()), "--plugin", plugin(action), "--jobs", "1"]
    Path("kill").touch()
    assert subprocess.run(command).returncode == -signal.SIGKILL
    assert [file.suffix for file in Path("results").iterdir()] == [".unfinished"]
    Path("kill").unlink()
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "took over 3 of 6 points" in resumed.stderr
    (result,) = Path("results").iterdir()
    sim.load_plugin(plugin())
    assert_frame_equal(pd.read_parquet(result), sim.run(with_plugin(), jobs=1), check_exact=True)


def test_ctrl_c_keeps_every_finished_point_and_the_old_result(omnipipe, monkeypatch):  # noqa: F811
    row_of, ran = sweep_rows.row_of, []

    def interrupted_once(study, point):
        ran.append(point)
        if len(ran) == 5:
            raise KeyboardInterrupt
        return row_of(study, point)

    sim.run(scenario(sweep=None), out="out.parquet")
    old = Path("out.parquet").read_bytes()
    monkeypatch.setattr(sweep_rows, "row_of", interrupted_once)
    command = ("run", saved(scenario()), "--out", "out.parquet", "--jobs", 1)
    stopped = omnipipe(*command)
    assert stopped.status == 130 and "4 of 6 points are kept" in stopped.err
    assert Path("out.parquet").read_bytes() == old
    assert "took over 4 of 6" in omnipipe(*command).err
    assert ran == [0, 1, 2, 3, 4, 4, 5]
    assert files() == ["out.parquet", "study.yaml"]


def test_a_checkpoint_that_cannot_grow_keeps_what_it_has(monkeypatch):
    monkeypatch.setattr(sweep_rows, "BATCH_S", 0)
    expected, limits = sim.run(scenario(20), jobs=1), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            sim.run(scenario(20), jobs=1, out="out.parquet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (checkpoint,) = files()
    assert Path(checkpoint).stat().st_size == 1000
    assert_frame_equal(sim.run(scenario(20), jobs=1, out="out.parquet"), expected, check_exact=True)
    assert files() == ["out.parquet"]


def test_a_disk_that_fills_during_the_last_write_loses_nothing(omnipipe, monkeypatch):  # noqa: F811
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(pq.ParquetWriter, "write", full)
        stopped = omnipipe("run", saved(scenario()))
    assert stopped.status == 1 and "No space left" in stopped.err
    assert [file.suffix for file in Path("results").iterdir()] == [".unfinished"]
    assert "took over 6 of 6" in omnipipe("run", "study.yaml").err


@pytest.mark.parametrize("out", [None, Path("out.parquet")])
def test_a_twin_that_starts_midway_disturbs_nothing(out, monkeypatch):
    monkeypatch.setattr(sweep_rows, "BATCH_S", 0)
    monkeypatch.setattr("time.strftime", lambda _: "now")
    written = []

    def run(watcher):
        with recorded(Study(scenario()), out and guard(out, RESULT), Execution(1, None, watcher)) as (
            (path, _),
            _,
        ):
            written.append(path)
            assert_frame_equal(pd.read_parquet(path), sim.run(scenario(), jobs=1), check_exact=True)

    class Twin(Watcher):
        def progress(self, done, points):
            if done == 3:
                run(Watcher())
                assert len(list(Path().rglob("*.unfinished"))) == 1

    run(Twin())
    assert len(written) == 2
    assert files() == (
        ["out.parquet"] if out else ["results/study-now.parquet", "results/study-now_2.parquet"]
    )


@settings(max_examples=40)
@given(st.permutations(range(5)), st.integers(0, 300), st.text(max_size=5))
def test_a_checkpoint_cut_anywhere_keeps_its_whole_batches(order, cut_bytes, text):
    rows = [[point, point / 7, text, None] for point in range(10)]
    with closing(Checkpoint(10, Path(), "study", "f")) as checkpoint:
        ends = []
        for batch in order:
            checkpoint.add(2 * batch, rows[2 * batch : 2 * batch + 2])
            ends.append(checkpoint.path.stat().st_size - 1)
    checkpoint.path.write_bytes(checkpoint.path.read_bytes()[:cut_bytes])
    with closing(Checkpoint(10, Path(), "study", "f")) as checkpoint:
        assert checkpoint.done == 2 * sum(end <= cut_bytes for end in ends)
        for points in checkpoint.missing():
            checkpoint.add(points.start, rows[points.start : points.stop])
    with closing(Checkpoint(10, Path(), "study", "f")) as checkpoint:
        checkpoint.discard()
        assert list(checkpoint.rows()) == rows


def test_the_fingerprint_follows_every_input(monkeypatch):
    cluster = scenario()["cluster"]
    saved(cluster, "cluster.yaml")
    saved(scenario(cluster="cluster.yaml"))
    seen = []

    def note(settings=None):
        seen.append(fingerprint_of(Study("study.yaml", settings)))
        assert len(set(seen)) == len(seen)

    note()
    used = Study(Path("study.yaml").resolve())
    used.scenario(3)
    assert fingerprint_of(used) == seen[0]
    note({"collective.dtype": "fp32"})
    saved(scenario(7, cluster="cluster.yaml"))
    note()
    saved(cluster | {"device": "a2"}, "cluster.yaml")
    note()
    sim.load_plugin(plugin())
    note()
    for factor in (1, 2):
        sim.register_policy(lambda job, factor=factor: [], "closure")
        note()
    monkeypatch.setattr(checkpoints, "package_build", lambda: "another")
    note()
