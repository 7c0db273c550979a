import json
import sys

import pytest
import yaml

from sim.cli.main import main
from tests.reference import DATA

MEASURED = DATA / "measured/measured.csv"


@pytest.fixture
def omnipipe(tmp_path, monkeypatch, capsys):
    def invoke(*arguments, status=0):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["omnipipe", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert (ending.value.code or 0) == status, err
        return json.loads(out) if "--json" in arguments else out + err

    return invoke


def test_from_a_log_to_its_error_and_chart(omnipipe, tmp_path):
    log = DATA / "logs/hccl.log"
    printed = omnipipe("calibrate", log, "--out", "c.yaml", "--topology", "mesh")
    assert "left out a run of 2 rows: its result check failed" in printed
    written = yaml.safe_load((tmp_path / "c.yaml").read_text())
    assert written["levels"][0]["topology"] == "mesh"
    assert "levels.server.topology" not in written["calibration"]["assumed"]
    found = omnipipe("validate", log, "--cluster", "c.yaml", "--json", "--chart", "c.svg")
    assert found["all"]["rows"] == len(found["points"]) == 5
    assert found["all"]["median"] < 0.05
    assert "2 × 8" in (tmp_path / "c.svg").read_text()


def test_without_a_cluster_rows_are_held_out(omnipipe):
    found = omnipipe("validate", MEASURED, "--family", "mi355x_mesh", "--json")
    (by_size,), (by_scale,) = found["by_size"], found["by_scale"]
    assert (by_size["rows"], by_scale["rows"]) == (3 * 6, 10)  # Ten sizes on each of 2, 4 and 8 ranks.
    assert by_scale["median"] < 0.1 < 1 < by_scale["alpha_beta_median"]


def test_several_machines_are_not_fitted_as_one(omnipipe):
    assert "family: the rows are of several" in omnipipe("calibrate", MEASURED, "--out", "c.yaml", status=2)


def test_a_log_is_never_overwritten(omnipipe, tmp_path):
    (tmp_path / "a.log").write_text("precious")
    assert "one of the input files" in omnipipe("calibrate", "a.log", "--out", "./a.log", status=2)
    assert (tmp_path / "a.log").read_text() == "precious"
