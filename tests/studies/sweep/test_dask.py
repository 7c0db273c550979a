"""Against a real scheduler and worker processes, on loopback."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import sim
from sim.studies.sweep import dask as dask_workers
from tests.sweeps import fresh_folder, plugin, scenario, wait_until, with_plugin  # noqa: F401

distributed = pytest.importorskip("distributed")


@pytest.fixture
def dask(tmp_path):
    """The scheduler's address, two workers, and a way to start one more. They run in another folder."""
    folder, processes = tmp_path / "elsewhere", []
    folder.mkdir()

    def start(role, *options):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", "--host", "127.0.0.1", *options]
        command += [
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
            "--scheduler-file",
            "address.json",
        ]
        processes.append(subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL))

    def start_worker():
        start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", ".")

    try:
        start("scheduler", "--port", "0")
        file = folder / "address.json"
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        for _ in range(2):
            start_worker()
        yield json.loads(file.read_text())["address"], processes[1:], start_worker
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_same_rows_though_a_worker_is_killed_or_all_restart(dask, monkeypatch):
    address, workers, start_worker = dask
    sim.load_plugin(plugin())
    expected = sim.run(with_plugin(30), jobs=1)
    # Point 10 kills the Dask worker above it, once.
    once = (
        "os.path.exists('done') or (pathlib.Path('done').touch(), os.kill(os.getppid(), 9), time.sleep(60))"
    )
    sim.load_plugin(plugin(f"mib == 10 and ({once})"))
    Path("policy.py").unlink()
    assert_frame_equal(sim.run(with_plugin(30), scheduler=address), expected, check_exact=True)
    assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]

    # Point 10 hangs, once, until the cluster is restarted under it.
    mark = Path("hangs").resolve()
    sim.load_plugin(
        plugin(f"mib == 10 and (os.path.exists({str(mark)!r}) or (open({str(mark)!r}, 'w'), time.sleep(60)))")
    )
    with ThreadPoolExecutor(1) as threads, distributed.Client(address, set_as_default=False) as client:
        sweep = threads.submit(sim.run, with_plugin(30), scheduler=address)
        wait_until(mark.exists)
        client.restart(wait_for_workers=False)
        start_worker()
        assert_frame_equal(sweep.result(), expected, check_exact=True)

    monkeypatch.setattr(dask_workers, "package_build", lambda: "0.0.1")
    with pytest.raises(sim.InputError, match=r"a worker runs omnipipe .* this is 0\.0\.1"):
        sim.run(with_plugin(), scheduler=address)


def test_a_scheduler_that_does_not_answer_is_bad_input(monkeypatch):
    monkeypatch.setattr(dask_workers, "CONNECT_S", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(sim.InputError, match=f"no Dask scheduler answers at '{address}'"):
            sim.run(scenario(), scheduler=address, out="out.parquet")
    assert not list(Path().iterdir())
