import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path
from threading import Lock
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import sim
from sim.scenario.study import Study
from sim.studies.sweep import execute
from sim.studies.sweep import rows as sweep_rows
from sim.studies.sweep.process import WorkerDiedError
from sim.studies.sweep.rows import RowStore
from sim.studies.sweep.workers import dispatch
from tests.sweeps import fresh_folder, plugin, scenario, wait_until, with_plugin  # noqa: F401


def test_workers_give_the_bits_of_one_process():
    study = scenario(faults={"bandwidth_jitter": 0.1})
    study["sweep"] |= {"faults.seed": [1, 2], "algorithm": ["hierarchical", "omnipipe", "no_such"]}
    serial = sim.run(study, jobs=1)
    assert set(serial.status) == {"ok", "invalid"}
    assert_frame_equal(sim.run(study, jobs=2), serial, check_exact=True)
    assert not list(Path().iterdir())


def test_a_point_that_kills_its_worker_costs_only_itself():
    sim.load_plugin(plugin())
    expected = sim.run(with_plugin(), jobs=1)
    # The first point, which is also tried before the sweep starts; and printing must not disturb a worker.
    sim.load_plugin(plugin("print('noise'); mib == 1 and os.kill(os.getpid(), signal.SIGKILL)"))
    rows = sim.run(with_plugin(), jobs=2)
    assert list(rows.status) == ["failed"] + ["ok"] * 5
    assert rows["collective.size"][0] == 2**20 and "died" in rows.message[0]
    assert list(rows.time_us[1:]) == list(expected.time_us[1:])


class Scripted:
    """Workers that stop early and die as told. A row is its point's number."""

    def __init__(self, fatal, accidents, rows_per_batch):
        self.fatal, self.accidents, self.rows_per_batch = fatal, set(accidents), rows_per_batch

    def count(self):
        return 2

    def submit(self, points):
        future = Future()
        future.set_result(points[: self.rows_per_batch])
        return future

    def batch(self, future):
        points = set(future.result())
        if points & (self.fatal | self.accidents):
            self.accidents -= points
            raise WorkerDiedError
        return [[point] for point in future.result()], []


@settings(max_examples=40)
@given(st.sets(st.integers(0, 99), max_size=4), st.sets(st.integers(0, 99)), st.integers(1, 20))
def test_every_point_gets_one_row_and_only_the_fatal_ones_fail(fatal, accidents, rows_per_batch):
    store = RowStore(100)
    dispatch(Study(scenario(100)), Scripted(fatal, accidents, rows_per_batch), store, lambda: None)
    rows = [row if len(row) == 1 else row[1] for row in store.rows()]
    assert rows == ["failed" if point in fatal else [point] for point in range(100)]


def is_alive(pid):
    listing = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return listing.stdout.strip()[:1] not in ("", "Z")


def test_a_script_needs_no_guard_and_its_workers_die_with_it():
    # The policy is the script's own, and is in the middle of a long point when the script is killed.
    script = Path(plugin("pathlib.Path(f'{os.getpid()}.pid').touch(); time.sleep(600)", "script.py"))
    script.write_text(f"{script.read_text()}\nprint('once', flush=True)\nsim.run({with_plugin()}, jobs=2)")
    with subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as parent:
        try:
            wait_until(lambda: list(Path().glob("*.pid")) or parent.poll() is not None)
        finally:
            parent.send_signal(signal.SIGKILL)
        (worker,) = (file.stem for file in Path().glob("*.pid"))
        assert worker != str(parent.pid)
        wait_until(lambda: not is_alive(worker))
        assert parent.stdout.read() == b"once\n"


@pytest.fixture
def workers_pay(monkeypatch):
    monkeypatch.setattr(sweep_rows, "BATCH_S", 0)
    monkeypatch.setattr(execute, "_WORKER_START_S", 1e-9)
    monkeypatch.setattr(execute, "usable_cores", lambda: 2)


def processes_that_ran():
    sim.load_plugin(plugin("pathlib.Path(f'{os.getpid()}.pid').touch()"))
    assert set(sim.run(with_plugin(3)).status) == {"ok"}
    return {int(file.stem) for file in Path().glob("*.pid")}


def test_by_default_a_small_sweep_stays_in_this_process():
    assert processes_that_ran() == {os.getpid()}


def test_loading_a_library_is_not_taken_for_the_cost_of_a_point(monkeypatch):
    now_s, modules = [0.0], {}

    def each_row(study, points):
        now_s[0] += 0.01 if modules else 0.9
        modules.update(dict.fromkeys(range(300)))
        return [[points.start]]

    monkeypatch.setattr(execute, "monotonic", lambda: now_s[0])
    monkeypatch.setattr(execute, "sys", SimpleNamespace(modules=modules))
    monkeypatch.setattr(execute, "each_row", each_row)
    monkeypatch.setattr(execute, "usable_cores", lambda: 2)
    store = RowStore(48)
    execute.Execution().fill(Study(scenario(48)), store)
    assert list(store.rows()) == [[point] for point in range(48)]


def test_by_default_workers_take_over_once_they_pay(workers_pay):
    assert processes_that_ran() > {os.getpid()}


def test_a_policy_that_cannot_be_sent_is_refused_only_if_workers_were_asked_for(workers_pay):
    sim.register_policy(lambda job, lock=Lock(): [], "locked")  # noqa: B008
    assert set(sim.run(scenario()).status) == {"ok"}
    with pytest.raises(sim.InputError, match="'locked' cannot be sent"):
        sim.run(scenario(), jobs=2)


@pytest.mark.parametrize(
    "options", [{"jobs": 0}, {"jobs": 1.5}, {"jobs": True}, {"scheduler": ""}, {"jobs": 2, "scheduler": "x"}]
)
def test_bad_ways_to_run_are_refused(options):
    with pytest.raises(sim.InputError, match=next(iter(options))):
        sim.run(scenario(), **options)
