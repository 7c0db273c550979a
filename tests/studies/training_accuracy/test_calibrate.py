import json

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from tests.reference import vectors
from tests.training_cases import llama, on_preset

MODEL = llama(4, 4096, 32, 8, 14336, 32000)
KEYS = {"global_batch": 16, "virtual_stages": 1, "recompute": "none", "overlap": [], "gpu": "H100"}
RUNS = [
    KEYS | {"model": MODEL, "gpus": 8, "tp": tp, "micro_batch": batch, "seq_len": seq_len}
    for tp in (1, 2, 8)
    for batch, seq_len in ((1, 1024), (2, 4096), (1, 16384), (1, 65536))
]


def times_s(rows, calibration=None):
    return sim.validate_iterations(pd.DataFrame(rows), calibration)["predicted_s"].to_numpy()


def timed(rows, measured_s):
    return pd.DataFrame(rows).assign(iteration_time_s=measured_s)


@pytest.fixture
def table(tmp_path):
    timed(RUNS[1:3], 1.3 * times_s(RUNS[1:3])).to_json(tmp_path / "runs.jsonl", orient="records", lines=True)
    return tmp_path / "runs.jsonl"


@pytest.mark.parametrize("stack", [{"attention": 2, "products": 1.2}, {"messages": 2.5}, {"products": 0.8}])
def test_eight_runs_tell_a_stack_that_differs_in_one_kind_of_work(stack):
    measured_s, seen = times_s(RUNS, {"format": 1, **stack}), np.arange(len(RUNS)) % 3 > 0
    found = sim.calibrate_iterations(timed(RUNS, measured_s)[seen])
    before, after = (np.abs(times_s(RUNS, one) / measured_s - 1)[~seen].mean() for one in (None, found))
    assert after < min(0.06, before / 2)


def test_one_disturbed_run_does_not_spoil_the_others():
    rows = RUNS[4:]
    usual_s = 1.2 * times_s(rows)
    found = sim.calibrate_iterations(timed(rows, usual_s * [1, 4, 1, 1, 1, 1, 1, 1]))
    assert np.abs(times_s(rows, found) / usual_s - 1).mean() < 0.04


def test_eight_published_runs_of_a_stack_predict_its_others():
    rows = {row["id"]: row for row in vectors("training-more/more.jsonl") if row["dataset"] == "llm_foundry"}
    frame = pd.DataFrame([row for row in rows.values() if row["gpus"] == 8 and row["gpu"] == "H100"])
    seen = frame.sample(8, random_state=0)
    others = sim.validate_iterations(frame.drop(seen.index), sim.calibrate_iterations(seen))
    assert (others["predicted_s"] / others["iteration_time_s"] - 1).abs().mean() < 0.1


def test_the_file_serves_scenarios_tables_and_rows_alike(table):
    stack = table.with_name("stack.yaml")
    result = CliRunner().invoke(app, ["calibrate", str(table), "--out", str(stack)])
    assert result.exit_code == 0 and "Mean error on 2 runs" in result.stdout
    found = sim.calibrate_iterations(table)
    assert yaml.safe_load(stack.read_text()) == found and found["format"] == 1
    (expected_s,) = times_s(RUNS[1:2], found)
    assert expected_s == pytest.approx(1.3 * times_s(RUNS[1:2])[0], rel=0.02)
    assert times_s(RUNS[1:2], stack) == times_s([RUNS[1] | {"calibration": str(stack)}]) == expected_s
    keys = on_preset("dgx-h100", 1, MODEL, {"tp": 1}, **KEYS, micro_batch=2, seq_len=4096)
    keys["training"] |= {"calibration": "stack.yaml"}
    (scenario := table.with_name("job.yaml")).write_text(
        json.dumps(keys | {"sweep": {"training.gpu": ["H100", "H200"]}})
    )
    own, other = sim.run(scenario).to_dict("records")
    assert own["time_us"] == pytest.approx(expected_s * 1e6) and not own["message"]
    assert "not to megatron on H200" in other["message"]
    result = CliRunner().invoke(app, ["validate", str(table), "--calibration", str(stack), "--json"])
    assert json.loads(result.stdout)["rows"][0]["predicted_s"] == expected_s


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format: 2\nnew_key: 1", "reads format 1, got 2"),
        ("products: 1.2", "add `format: 1`"),
        ("format: 1\nprodcuts: 1.2", "did you mean 'products'"),
        ("format: 1\nmessages: 0.5", "messages"),
        ("format: 2\nlevels: []", "describes a cluster"),
        ("", "expected keys"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, text, cause):
    (stack := tmp_path / "stack.yaml").write_text(text)
    with pytest.raises(sim.InputError, match=rf"stack\.yaml.*{cause}"):
        times_s(RUNS[:1], stack)


@pytest.mark.parametrize(("factor", "cause"), [(1000, "no stack explains"), (0.1, "faster than the peak")])
def test_times_in_another_unit_are_refused(factor, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.calibrate_iterations(timed(RUNS[1:2], factor * times_s(RUNS[1:2])))


def test_runs_without_a_time_or_a_job_are_left_out():
    rows = [RUNS[1], RUNS[2], RUNS[1] | {"tp": 3}, RUNS[1] | {"gpu": "a2", "power_limit_w": 300}]
    record = sim.calibrate_iterations(timed(rows, [times_s(RUNS[1:2])[0], None, 1, 1]))["fitted_to"]
    assert record["runs"] == 1 and "run 3 cannot be built" in record["notes"][0]
    assert "power_limit_w" in record["notes"][1]
    with pytest.raises(sim.InputError, match="no row has a time"):
        sim.calibrate_iterations(pd.DataFrame(rows))
