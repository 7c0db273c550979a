import contextlib
import csv
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim import InputError
from sim.calibration.measurements.logs import parse_log, read_log
from sim.calibration.measurements.readings import read_files
from tests.reference import DATA, SHARED

HCCL, NCCL = DATA / "logs/hccl.log", DATA / "logs/nccl.log"
SAMPLES = SHARED / "samples/logs"
EXPECTED = (
    list(csv.DictReader((SAMPLES / "expected.csv").read_text().splitlines())) if SAMPLES.exists() else []
)
BARE_ROWS = "8192 | 150.10 | 0.05458 | success\n16384 | 151.00 | 0.10850 | NULL\n"


def facts(runs):
    return [(run.op, run.ranks, run.nodes, run.rows, bool(run.flaw)) for run in runs]


def test_hccl_test():
    first, second = read_log(HCCL)
    assert (first.op, first.ranks, first.nodes, first.flaw) == ("all_reduce", 16, 2, None)
    assert first.rows[::4] == [(8192, 150.1), (536870912, 12480)]
    assert (second.op, second.ranks, second.flaw) == (None, None, "its result check failed")


def test_iterations_are_not_taken_for_ranks():
    assert parse_log(f"mpirun -f hosts ./all_reduce_test -n 20 -p 8\n{BARE_ROWS}")[0].ranks is None


def test_nccl_tests():
    assert facts(read_log(NCCL)) == [
        ("all_gather", 4, 2, [(0, 0.1), (1024, 21.5), (1048576, 42), (1073741824, 20100)], False),
        ("gather", 2, 1, [(1048576, 12)], False),
        ("broadcast", 2, 1, [(1048576, 15)], True),
    ]


@pytest.mark.parametrize("row", EXPECTED, ids=lambda row: f"{row['file']}-{row['run']}")
def test_sample_logs(row):
    runs = read_log(SAMPLES / row["file"])
    run = runs[int(row["run"]) - 1]
    assert len(runs) == sum(other["file"] == row["file"] for other in EXPECTED)
    assert (run.tool, len(run.rows)) == (row["tool"], int(row["rows"]))
    assert run.op in (None, row["op"])
    assert run.ranks == (None if run.tool == "hccl_test" else int(row["ranks"]))
    assert run.rows[0] == (int(row["first_size"]), float(row["first_time_us"]))
    assert run.rows[-1] == (int(row["last_size"]), float(row["last_time_us"]))
    assert bool(run.flaw) == (row["op"] == "hypercube")


@pytest.mark.parametrize("path", [HCCL, NCCL])
@pytest.mark.parametrize(
    "prefix", ["[0] ", "12: ", "2026-03-01T10:20:30.123Z ", "[job-7@1,0]<stdout>: ", "\x1b[32m", "> ", "\t"]
)
def test_a_launchers_prefix_changes_nothing(path, prefix):
    text = "".join(prefix + line for line in path.read_text().splitlines(keepends=True))
    assert facts(parse_log(text)) == facts(read_log(path))


@pytest.mark.parametrize("path", [HCCL, NCCL])
@pytest.mark.parametrize(("old", "new"), [(" ", "\N{NO-BREAK SPACE}"), ("|", "\t"), (" float ", " bf16 ")])
def test_a_paste_reads_as_the_log(path, old, new):
    assert facts(parse_log(path.read_text().replace(old, new))) == facts(read_log(path))


def test_a_markdown_table_is_not_taken_for_hccl_test(tmp_path):
    lines = [
        "nodes | ranks_per_node | ranks | op | bytes | time_us",
        "--:|---|---|:--|---|---",
        "1|8|8|reduce|64|2.5",
    ]
    (path := tmp_path / "times.md").write_text("".join(f"| {line} |\n" for line in lines))
    assert read_files([path]).rows == [((1, 8, "reduce", 64), 2.5, "")]


def test_one_host_name_with_repeated_devices_does_not_give_the_nodes():
    ranks = "".join(f"#  Rank {rank} Pid 1 on pod device {rank % 2} [0x0{rank % 2}]\n" for rank in range(4))
    (run,) = parse_log(f"{ranks} 8 2 float sum 12.50 0.00 0.00")
    assert (run.ranks, run.nodes) == (4, None)


@given(st.sampled_from([HCCL, NCCL]), st.data())
def test_a_log_cut_anywhere_invents_no_row(path, data):
    text = path.read_text()
    whole = {row for run in read_log(path) for row in run.rows}
    runs = parse_log(text[: data.draw(st.integers(0, len(text)))])
    assert {row for run in runs for row in run.rows} <= whole


@given(st.lists(st.sampled_from((HCCL.read_text() + NCCL.read_text()).splitlines()) | st.text(max_size=30)))
def test_any_mix_of_lines_is_read_or_refused(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "mixed.log"
    path.write_text("\n".join(lines), errors="replace")
    with contextlib.suppress(InputError):
        assert all(row.time_us > 0 for row in read_files([path], ["all_reduce"], [4], [2]).rows)


@pytest.mark.parametrize(
    ("old", "new", "flaw"),
    [
        ("0 OK", "4 FAILED", "ended in a failure"),
        ("0: # Out of", "alpha: Test NCCL failure common.cu:1\n#", "ended in a failure"),
        ("Rank  3 Group  0", "Rank  3 Group  1", "several groups"),
        ("202 on       beta", "202 on gamma", "different numbers of ranks"),
    ],
)
def test_flawed_runs(old, new, flaw):
    assert flaw in parse_log(NCCL.read_text().replace(old, new))[0].flaw


def test_the_virtual_machines_constant_is_no_measurement():
    assert "virtual machine" in parse_log("8192 | 1000.00 | 0.00819 | success")[0].flaw


def test_runs_that_cannot_be_used_are_left_out_with_a_note():
    readings = read_files([NCCL])
    assert {row.point[:3] for row in readings.rows} == {(2, 2, "all_gather")}
    assert [note.split(": ")[-1] for note in readings.notes] == [
        "the size or the time is 0",
        "gather is not simulated",
        "its result check failed",
    ]


def test_options_fill_in_each_file(tmp_path):
    (path := tmp_path / "all_reduce_8p.log").write_text(BARE_ROWS)
    rows = read_files([path, path], ["AllGather", "alltoall"], [16], [2, 4]).rows
    assert [row.point[:3] for row in rows[::2]] == [(2, 8, "all_gather"), (4, 4, "all_to_all")]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            BARE_ROWS,
            {},
            ":1: the log does not give the operation or .*; give op, ranks, nodes .--op, --ranks",
        ),
        (BARE_ROWS, {"ops": ["reduce"], "ranks": [8]}, "the number of nodes; give nodes"),
        (BARE_ROWS, {"ops": ["reduce"], "ranks": [16], "nodes": [3]}, "spread evenly"),
        (BARE_ROWS, {"ranks": [2, 4]}, "ranks: give it once"),
        (NCCL.read_text(), {"ranks": [8]}, "the log says 4, not 8"),
        ("hello\n", {}, "found neither"),
        (
            "nodes,ranks_per_node,op,bytes,time_us\n1,2,reduce,8,-1\n",
            {},
            ":2: time_us: expected a time above",
        ),
        ("nodes,ranks_per_node,ranks,op,bytes,time_us\n2,2,2,reduce,8,1\n", {}, ":2: ranks: expected nodes"),
    ],
)
def test_nothing_is_guessed(tmp_path, text, options, message):
    (path := tmp_path / "all_reduce_8p.log").write_text(text)
    with pytest.raises(InputError, match=message):
        read_files([path], **options)


@pytest.mark.parametrize("cut", ["32768", "32768 |", "32768 | 15", "32768 | 152.", "32768 | 152.0"])
def test_an_hccl_row_that_is_cut_off_is_noted(cut):
    (run,) = parse_log(
        f"data_size(Bytes): | avg_time(us): | alg_bandwidth(GB/s): | check_result:\n{BARE_ROWS}{cut}"
    )
    assert (len(run.rows), [line for line, _ in run.skipped]) == (2, [4])


@pytest.mark.parametrize(
    "damaged",
    ["", "garbage", '0, "AllRe', '0, "AllReduce", 2, 16, 8, 1, 1048576, "float", "sum", ?, 1, 1, 1, "0"'],
)
def test_an_in_place_row_never_stands_in_for_an_unreadable_one(damaged):
    header, _, *rest = (DATA / "logs/cases/log_rccl_report_a.csv").read_text().splitlines()
    with contextlib.suppress(InputError):
        run = parse_log("\n".join([header, damaged, *rest]))[0]
        assert 1048576 not in dict(run.rows)
        assert "out-of-place" in run.skipped[0][1]


def test_nccl_json_with_numbers_as_text():
    text = (DATA / "logs/cases/log_nccl_json_a.json").read_text()
    report = json.loads(text, parse_int=str, parse_float=str)
    assert facts(parse_log(json.dumps(report))) == facts(parse_log(text))
    report["results"][0]["out_of_place"]["nwrong"] = "3"
    assert parse_log(json.dumps(report))[0].flaw
