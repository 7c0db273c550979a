"""Scenarios, plug-ins and made-up results for the tests of sweeps, comparisons and the gate."""

import json
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from sim.base import plugins
from sim.base.outputs import guard
from sim.cli.main import main
from sim.results.store import RESULT, batch_of, schema_of, write_batches

MIB = 2**20
OMNIPIPE = [sys.executable, "-c", "from sim.cli.main import main; main()"]

# An all-gather that takes the levels in turn. `mib` is the size, given the 8 ranks of `scenario`.
_PLUGIN = """
import os, pathlib, signal, time
import sim

@sim.register_policy
def in_turn(job):
    mib = job.block_bytes * 8 // 2**20
    {action}
    return [
        [sim.Piece(level, differs, 0, job.block_bytes) for differs in range(1 << level, 2 << level)]
        for level in range(len(job.sizes))
    ]
"""


def scenario(points=6, **sections):
    """Point i gathers i + 1 MiB."""
    levels = [
        {"name": "server", "size": 4, "topology": "mesh", "bandwidth": "50 GB/s", "latency": "1 us"},
        {"name": "pod", "size": 2, "topology": "switch", "bandwidth": "25 GB/s", "latency": "5 us"},
    ]
    return {
        "name": "study",
        "cluster": {"levels": levels},
        "collective": {"op": "all_gather", "size": "1 MiB"},
        "sweep": {"collective.size": {"from": MIB, "to": points * MIB, "step": MIB}},
    } | sections


def with_plugin(points=6):
    return scenario(points, algorithm={"name": "omnipipe", "slicing": "in_turn"})


def plugin(action="pass", file="policy.py"):
    Path(file).write_text(_PLUGIN.format(action=action))
    return file


def saved(data, file="study.yaml"):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(json.dumps(data))
    return file


def made_up(file, rows, swept=None, **about):
    """A result file of these rows. `swept` gives the keys' types; a row is `ok` unless it says otherwise."""
    swept = swept or {}
    columns = swept | {"status": str, "message": str, "time_us": float, "streams": int}
    kinds = dict.fromkeys(swept, "other")
    schema = schema_of(columns, name="study", workload="collective", swept=kinds, **about)
    write_batches(
        guard(file, RESULT, force=True), schema, [batch_of([{"status": "ok"} | row for row in rows], schema)]
    )
    return file


def wait_until(condition, limit_s=120):
    deadline_s = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.02)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def fresh_folder(tmp_path, monkeypatch):
    """An empty working folder, and no plug-in of another test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_registered", {})
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", os.environ.get("OPENBLAS_NUM_THREADS", "1"))


@pytest.fixture
def omnipipe(monkeypatch, capsys):
    """The command, in this process."""

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["omnipipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    return invoke
