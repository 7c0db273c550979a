import contextlib
import gzip
import json
import random
from collections import Counter
from pathlib import Path

import pytest

from sim import InputError
from sim.traces import files
from sim.traces.ascend.communication import group_id
from sim.traces.read import read_trace
from sim.traces.trace import COMMUNICATION, COMPUTE, HOST
from sim.workloads.replay.figures import covered_us, measured_step_us
from tests.trace_cases import (
    SAMPLES,
    SIZE_BYTES,
    ddp_events,
    node,
    write_ascend,
    write_chakra,
    write_ddp,
    write_kineto,
)

LINES = (SAMPLES / "expected.jsonl").read_text().splitlines() if SAMPLES.exists() else []
EXPECTED = [row for row in map(json.loads, LINES) if "ranks" in row and row["format"] != "msccl"]
LEVELS = ["trace_view.json", "kernel_details.csv", "step_trace_time.csv"]


def read(*paths):
    return read_trace([Path(path) for path in paths])


def figures(trace):
    return [(each.call.op, each.call.size_bytes, round(each.transfer_us, 3)) for each in trace.collectives]


def union_us(tasks, *kinds):
    chosen = sum(tasks.kinds == kind for kind in kinds) > 0
    return covered_us(tasks.starts_us[chosen], tasks.ends_us[chosen])


@pytest.mark.parametrize("row", [r for r in EXPECTED if "cpu-only" not in r["path"]], ids=lambda r: r["path"])
def test_samples(row):
    trace = read(SAMPLES / row["path"])
    assert list(trace.ranks) == row["ranks"]
    if "matched" in row:
        assert [each.transfer_us for each in trace.collectives] == [
            each["least_us"] for each in row["matched"]
        ]
    for own, expected in zip(trace.ranks.values(), row.get("per_rank", ()), strict=False):
        tasks, counts, sizes = own.tasks, Counter(), Counter()
        for call in tasks.calls.values():
            counts[call.op] += 1
            sizes[call.op] += call.size_bytes or 0
        assert list(own.step_numbers) == row["steps"]
        steps_us = [step["step_us"] for step in expected.get("steps", [expected])]
        if steps_us:
            assert measured_step_us(own) == pytest.approx(sum(steps_us) / len(steps_us), abs=0.5)
        whole = expected.get("whole_trace") or expected.get("trace_view") or expected
        compute_us = whole.get("compute_us", expected.get("profiler_compute_us"))
        assert union_us(tasks, COMPUTE) == pytest.approx(compute_us, abs=0.5)
        exposed_us = whole.get("exposed_comm_us", expected.get("profiler_exposed_comm_us"))
        assert union_us(tasks, COMPUTE, COMMUNICATION) - compute_us == pytest.approx(exposed_us, abs=1)
        assert len(tasks) == expected.get("device_tasks", len(tasks))
        assert counts == {op: each["count"] for op, each in whole["collectives"].items()}
        assert all(sizes[op] == each.get("bytes", sizes[op]) for op, each in whole["collectives"].items())
    for own in trace.ranks.values() if "every_rank" in row else ():
        expected, tasks = row["every_rank"], own.tasks
        assert (len(tasks), sum(map(len, own.after))) == (
            sum(expected["nodes"].values()),
            expected["data_deps"],
        )
        assert tasks.durations_us[tasks.kinds == COMPUTE].sum() == expected["compute_sum_us"].get("device", 0)
        assert (tasks.kinds == HOST).any() == ("cpu" in expected["compute_sum_us"])
        assert sum(c.size_bytes for c in tasks.calls.values()) == sum(
            c["comm_size"] for c in expected["comm"].values()
        )


@pytest.mark.parametrize(("style", "size_bytes"), [("args", SIZE_BYTES), ("shapes", SIZE_BYTES), ("", None)])
def test_pytorch_gives_the_least_duration_and_guesses_no_size(tmp_path, style, size_bytes):
    trace = read(write_ddp(tmp_path, (1000, 1500), style=style))
    assert figures(trace) == [("all_reduce", size_bytes, 800)] * 2
    assert trace.ranks[0].file.endswith("worker2.json")


@pytest.mark.parametrize("level", LEVELS)
def test_ascend(tmp_path, level):
    trace = read(write_ascend(tmp_path, level))
    assert figures(trace) == [("all_reduce", SIZE_BYTES, 800)]
    assert (trace.world_size, trace.collectives[0].call.group) == (2, "default_group")
    assert [measured_step_us(own) for own in trace.ranks.values()] == pytest.approx([2400, 2400])


def test_group_id():
    assert group_id("group_name_0") == "5862276093215481612"


def test_the_digest_follows_the_content_and_not_names_or_packing(tmp_path):
    events = ddp_events(0)
    plain, packed = write_kineto(tmp_path / "a.txt", events), write_kineto(tmp_path / "b.gz", events)
    other = write_kineto(tmp_path / "c.json", ddp_events(0, transfer_us=801))
    assert read(plain).digest == read(packed).digest != read(other).digest


def test_other_files_in_the_folder_are_passed_over(tmp_path):
    digest = read(write_ddp(tmp_path)).digest
    (tmp_path / "README").write_text("# A profile\n")
    (tmp_path / "config.json").write_text('{"layers": 2}')
    assert read(tmp_path).digest == digest


def test_clocks_of_two_hosts_are_aligned(tmp_path):
    write_kineto(tmp_path / "0.json", ddp_events(0))
    write_kineto(tmp_path / "1.json", ddp_events(1), 1, baseTimeNanoseconds=7_000_000)
    trace = read(tmp_path)
    assert trace.ranks[0].origin_us == trace.ranks[1].origin_us
    assert "7000 us" in trace.notes[0]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (
            '"allreduce"',
            '"broadcast"',
            "rank 0 and rank 1 disagree on collective 1 .* all_reduce and broadcast",
        ),
        ('"Float"', '"Half"', "rank 0 and rank 1 disagree on the size"),
        ("ncclKernel", "kernel", "rank 0 and rank 1 disagree .* 2 and 0 collectives"),
        ("Step#3", "Step#2", "disagree on the steps"),
        ('"rank": 1', '"rank": 0', "rank 0 is also in"),
        ('"world_size": 2', '"world_size": 4', "disagree on the world size"),
        ('"kernel"', '"python_function"', "no device task"),
        ('"dur": 300', '"dur": -300', "impossible"),
    ],
)
def test_refusals_name_the_file(tmp_path, old, new, cause):
    write_ddp(tmp_path)
    (path := tmp_path / "worker1.json").write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=cause) as error:
        read(tmp_path)
    assert "worker" in error.value.file


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (gzip.compress(b""), "empty"),
        (b"size,time\n1,2\n", "not a trace"),
        (b"\x89PNG\r\n\x1a\n" + bytes(300), "not a trace"),
        (b'{"layers": 2}', "no traceEvents"),
        (b'{"traceEvents": [{"ph": "X"', "cut off"),
        (b'{"traceEvents": 3}', "not as the profiler writes"),
        (gzip.compress(b'{"traceEvents": []}' + bytes(range(256)))[:-30], "cut off"),
    ],
    ids=range(8),
)
def test_bad_files(tmp_path, content, cause):
    (tmp_path / "trace.json").write_bytes(content)
    with pytest.raises(InputError, match=f"trace.json: .*{cause}"):
        read(tmp_path / "trace.json")


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "_SMALL_BYTES"])
def test_limits_hold_after_unpacking(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(files, limit, 100_000)
    (tmp_path / "t.gz").write_bytes(gzip.compress(b'{"traceEvents": [' + b" " * 3_000_000))
    with pytest.raises(InputError, match="past the limit"):
        read(tmp_path / "t.gz")


def test_any_damage_gives_a_trace_or_an_input_error(tmp_path):
    draw = random.Random(1)
    graph = [node(0, 4, duration_us=5), node(1, 7, [0], comm_type=0, comm_size=300)]
    folders = [write_ddp(tmp_path / "p"), write_chakra(tmp_path / "c", [graph] * 2)]
    folders += [write_ascend(tmp_path / level.partition(".")[0], level) for level in LEVELS]
    for folder in folders:
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        for _ in range(40):
            whole = (path := draw.choice(paths)).read_bytes()
            at = draw.randrange(len(whole))
            path.write_bytes(whole[:at] + draw.choice([b"", b"9" + whole[at + 1 :], b"x" + whole[at + 1 :]]))
            with contextlib.suppress(InputError):
                assert read(folder).ranks
            path.write_bytes(whole)
