import json

import pandas as pd
import pytest

import sim
from sim.calibration.measurements.readings import measurements_in
from tests.reference import DATA

FOLDER = DATA / "logs/cases"
CASES = [json.loads(line) for line in (FOLDER / "expected.jsonl").read_text().splitlines()]
FORMS = {
    "plain": str,
    "upper": str.upper,
    "lower": str.lower,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "title": lambda text: f"Results of 3 May\n\n{text}",
    "separator": lambda text: text if "{" in text else text.replace(", ", ";").replace("   ", "\t"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_each_format_gives_its_rows(tmp_path, case, form):
    (path := tmp_path / "log").write_text(FORMS[form]((FOLDER / case["file"]).read_text()))
    table = sim.read_measurements(path, **case["options"])
    assert len(table) == sum(run["rows"] for run in case["runs"])
    for run in case["runs"]:
        last = table[table.op == run["op"]].iloc[-1]
        assert (last.nodes, last.nodes * last.ranks_per_node) == (run["nodes"], run["ranks"])
        assert (last.bytes, last.time_us) == (run["bytes"], pytest.approx(run["time_us"], rel=1e-4))


def test_a_cut_device_list_does_not_give_the_ranks(tmp_path):
    (path := tmp_path / "log").write_text((FOLDER / "log_cut_devices_a.log").read_text().replace("...\n", ""))
    with pytest.raises(sim.InputError, match="number of ranks"):
        sim.read_measurements(path)


@pytest.mark.parametrize(("old", "new", "rows"), [("915.12", "515.12", 6), ("(us)", "(ms)", 0)])
def test_rows_that_contradict_their_bandwidth_are_noted(tmp_path, old, new, rows):
    (path := tmp_path / "log").write_text((FOLDER / "log_wide_algbw_a.log").read_text().replace(old, new))
    with pytest.warns(UserWarning, match="disagrees with the bandwidth"):
        assert len(sim.read_measurements(path)) == rows


@pytest.mark.parametrize("title", ["Allgather", "All-to-All Personalized Exchange"])
def test_osu_prints_one_share(tmp_path, title):
    (path := tmp_path / "log").write_text((FOLDER / "log_osu_a.txt").read_text().replace("Allreduce", title))
    assert sim.read_measurements(path, ranks=4, nodes=1).bytes[0] == 4 * 65536


def test_a_dataframes_columns_are_matched():
    table = pd.DataFrame({"Nodes": [1], "ranks_per_node": 2, "op": "reduce", "bytes": 8, "time_ms": 2})
    assert measurements_in(table)[0].time_us == 2000
    with pytest.raises(sim.InputError, match="did you mean 'family'"):
        measurements_in(table.assign(famly="a"))


def test_an_empty_cell_shifts_no_column_of_a_report(tmp_path):
    clean = FOLDER / "log_rccl_report_a.csv"
    (path := tmp_path / "log").write_text(clean.read_text().replace('"sum"', ""))
    assert sim.read_measurements(path).equals(sim.read_measurements(clean))
