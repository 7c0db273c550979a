import json

import pandas as pd
import pytest
from typer.testing import CliRunner

from sim.cli.main import app
from sim.studies.training_accuracy.fit import Fitter, constant_mfu_s, measured_runs, model_of
from tests.reference import vectors

B200 = list({row["id"]: row for row in vectors("training/published.jsonl") if row["gpu"] == "B200"}.values())
SHORT = [row for row in B200 if row["id"].endswith("mbc4")]


def test_the_fit_finds_the_numbers_that_made_the_times():
    _, rows, _ = measured_runs(pd.DataFrame(SHORT))
    gpu = rows[0].run.gpu.model_copy(update={"matmul_efficiency": 0.6})
    rows = [row._replace(time_s=row.run.time_s(gpu)) for row in rows]
    fitter = Fitter(rows)
    assert fitter.numbers()["B200"]["matmul_efficiency"] == pytest.approx(0.6, rel=0.04)
    # A row that is left out has no say in its own prediction.
    spoilt, folds = [rows[0]._replace(time_s=100.0), *rows[1:]], [0] + [1] * len(rows[1:])
    assert Fitter(spoilt).left_out_s(folds)[0] == pytest.approx(fitter.left_out_s(folds)[0])


def test_the_baseline_takes_the_mfu_of_the_other_folds():
    _, (row,), _ = measured_runs(pd.DataFrame(SHORT[:1]))
    rows = [row._replace(time_s=time_s) for time_s in (1, 2, 7, 50)]
    assert constant_mfu_s(rows, "aaab") == pytest.approx([50, 50, 50, 2])


def test_a_model_with_fewer_layers_is_the_same_model():
    cut = SHORT[0] | {"model": SHORT[0]["model"] | {"num_hidden_layers": 4}}
    whole, short, other = measured_runs(pd.DataFrame([SHORT[0], cut, SHORT[-1]]))[1]
    assert model_of(whole.run) == model_of(short.run) != model_of(other.run)


def test_the_command_cross_validates_beside_the_baseline(tmp_path):
    (table := tmp_path / "runs.json").write_text(json.dumps(SHORT))
    (row,) = json.loads(CliRunner().invoke(app, ["validate", str(table), "--refit", "--json"]).stdout)[
        "model_left_out"
    ]
    assert row["mean"] < 0.08 < row["constant_mfu"]
    table.write_text(json.dumps(SHORT[:2]))
    printed = CliRunner().invoke(app, ["validate", str(table), "--refit"]).stdout
    assert "constant MFU" in printed and "matmul_efficiency" in printed
