import os
import re
import subprocess
from pathlib import Path

import pytest

import sim
from tests.algorithm_cases import cluster, level
from tests.sweeps import OMNIPIPE, fresh_folder, omnipipe, saved  # noqa: F401

MANUAL = (Path(__file__).parents[4] / "docs" / "own-algorithms.md").read_text(encoding="utf-8")
RINGS = re.search(r'title="rings.py"\n(.*?)```', MANUAL, re.S)[1]


def scenario(algorithm, sizes=(4,), op="all_reduce", device="ideal", **call):
    levels = [level(size, "mesh", 100 / (1 + at), 2) for at, size in enumerate(sizes)]
    call = {"op": op, "size": 24_000_000} | call
    return {"cluster": cluster(*levels) | {"device": device}, "algorithm": algorithm, "collective": call}


def row(*arguments, **keys):
    return sim.run(scenario(*arguments, **keys)).iloc[0]


def load_rings(source=RINGS):
    Path("rings.py").write_text(source)
    return sim.load_plugin("rings.py")


def direct(program):
    """Every operation in one step, each chunk straight to where it is wanted."""
    op, root, ranks = program.op, program.root, range(program.ranks)
    program.cut(2 * program.chunks)
    for source, target in ((s, t) for s in ranks for t in ranks if s != t):
        if op == "all_reduce" or (op == "reduce" and target == root):
            program.add(source, target, range(program.chunks))
        elif op == "reduce_scatter":
            program.add(source, target, program.block(target))
        elif op == "all_gather":
            program.copy(source, target, program.block(source))
        elif op == "all_to_all":
            program.copy(source, target, program.block(source * program.ranks + target))
        elif op in ("broadcast", "scatter") and source == root:
            program.copy(source, target, program.block(target) if op == "scatter" else range(program.chunks))


@pytest.mark.parametrize("device", ["ideal", "a2"])
@pytest.mark.parametrize("sizes", [(5,), (3, 4), (2, 3, 4)])
def test_the_manuals_example_pays_what_the_built_in_rings_pay(sizes, device):
    assert load_rings() == ["rings"]
    assert len(RINGS.splitlines()) <= 30
    built_in = row({"name": "hierarchical", "levels": "ring"}, sizes, device=device, size="960 MB")
    own = row("rings", sizes, device=device, size="960 MB")
    assert (own.algorithm_used, own.time_us) == ("rings", pytest.approx(built_in.time_us, rel=1e-4))
    sim.verify(scenario("rings", sizes))


@pytest.mark.parametrize(
    "op", ["all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "scatter"]
)
def test_every_operation_is_proved_and_timed(op):
    sim.register_algorithm(direct)
    sim.register_algorithm(lambda program: None, "idle")
    root = {"root": 2} if op in ("reduce", "broadcast", "scatter") else {}
    wire_us = 240 if op in ("all_reduce", "reduce", "broadcast") else 60
    assert row("direct", op=op, **root).time_us == pytest.approx(2 + wire_us, abs=0.01)
    assert re.search(r"chunk \d+ of rank \d.*never changed", row("idle", op=op, **root).message)


@pytest.mark.parametrize(
    ("op", "write", "words"),
    [
        (
            "all_reduce",
            lambda p: (p.add(0, 1, 0), p.step(), p.add(0, 1, 0)),
            "step 2: rank 1 adds the data of rank 0",
        ),
        (
            "all_reduce",
            lambda p: (p.add(0, 1, 0), p.copy(2, 1, 0)),
            "step 1: rank 1 has chunk 0 written by two",
        ),
        ("all_reduce", lambda p: (p.add(0, 1, 0, True), p.add(2, 1, 0, True)), "written by two"),
        (
            "all_gather",
            lambda p: (p.copy(0, 1, 0), p.copy(1, 2, 0)),
            "step 1: rank 1 sends chunk 0, which it does not",
        ),
        ("all_gather", lambda p: p.add(0, 1, 0), "all_gather has no sums"),
        ("all_gather", lambda p: p.cut(6), "multiple of 4"),
        ("all_gather", lambda p: p.copy(0, 4, 0), "sends to rank 4"),
        ("all_gather", lambda p: p.copy(0, 1, range(10**12)), "sends chunk 1, which"),
        ("all_gather", lambda p: p.copy(0, 1, 0.5), "TypeError"),
    ],
)
def test_a_wrong_program_is_never_timed(op, write, words):
    sim.register_algorithm(write, "wrong")
    found = row("wrong", op=op)
    assert found.status == "failed" and words in found.message and "test_plugin.py:" in found.message


def test_each_rank_count_is_proved_or_refused():
    load_rings(RINGS.replace("range(1, size)", "range(1, min(size, 4))"))
    rows = sim.run(scenario("rings") | {"sweep": {"cluster.levels.0.size": [4, 5, 1025]}}, jobs=1)
    assert rows.status.tolist() == ["ok", "failed", "invalid"]
    assert "wrong sum" in rows.message[1] and "limit of 1,024" in rows.message[2]


def test_names_and_declining():
    load_rings()
    with pytest.raises(sim.InputError, match="declines all_gather on 4 ranks: it is for all_reduce"):
        row("rings", op="all_gather")
    with pytest.raises(sim.InputError, match=r"did you mean 'rings'.*--plugin"):
        row("ringz")
    with pytest.raises(sim.InputError, match="built-in algorithm"):
        sim.register_algorithm(direct, "Flat")


def test_workers_get_algorithms_from_files_and_from_python():
    load_rings()
    sim.register_algorithm(lambda program: direct(program), "mine")
    sweep = scenario("rings") | {
        "sweep": {"algorithm": ["rings", "mine"], "collective.size": [4000, 24_000_000]}
    }
    rows = sim.run(sweep, jobs=2)
    assert rows.time_us.tolist() == pytest.approx([12.06, 372, 2.04, 242])


def test_an_entry_point_offers_an_algorithm(tmp_path):
    Path("theirs.py").write_text(RINGS.replace("@sim.register_algorithm\n", ""))
    Path("theirs-1.dist-info").mkdir()
    Path("theirs-1.dist-info/METADATA").write_text("Name: theirs\nVersion: 1\n")
    Path("theirs-1.dist-info/entry_points.txt").write_text(
        "[omnipipe.algorithms]\nour_rings = theirs:rings\n"
    )
    command = [*OMNIPIPE, "verify", saved(scenario("our_rings"))]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 0 and "our_rings" in done.stdout, done.stderr
