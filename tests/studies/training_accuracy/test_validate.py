"""On the published runs with short pipelines. tests/benchmarks/test_training.py has them all."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from sim.studies.training_accuracy import validate as accuracy
from sim.studies.training_accuracy.validate import read_runs
from tests.reference import vectors
from tests.training_cases import llama, on_preset, row_of

ROWS = list({row["id"]: row for row in vectors("training/published.jsonl")}.values())
MORE = list({row["id"]: row for row in vectors("training-more/more.jsonl")}.values())
QUICK = [row for row in ROWS if row["pp"] ** 2 * row["global_batch"] // row["dp"] <= 4096]
FEW = [row for row in QUICK if row["pp"] == 1][::9]


def written(tmp_path, rows):
    (path := tmp_path / "runs.jsonl").write_text("\r\n\r\n".join(map(json.dumps, rows)), "utf-8-sig")
    return path


def test_the_built_in_numbers_meet_the_targets():
    errors = accuracy.errors_by_dataset(sim.validate_iterations(pd.DataFrame(QUICK)))
    means = {row["dataset"]: row["mean"] for row in errors}
    assert means["korthikanti2022"] < 0.05 and means["vtrain"] < 0.10 and means["simumax"] < 0.08


def test_only_the_configuration_is_read(tmp_path):
    expected = sim.validate_iterations(written(tmp_path, FEW))["predicted_s"].tolist()
    frame = pd.DataFrame(FEW, index=["same"] * len(FEW))
    kept = frame.loc[:, "model":"overlap"]
    changed = frame.assign(id="x", dataset="y", iteration_time_s=1.0, peer=None, tflops_per_gpu=1, source="z")
    for table in (kept, changed, pd.json_normalize(FEW), pd.DataFrame(FEW).convert_dtypes()):
        result = sim.validate_iterations(table)
        assert result["predicted_s"].tolist() == expected
        assert result.drop(columns=list(accuracy.Prediction._fields)).equals(table)


def predicted_s(row, **change):
    return sim.validate_iterations(pd.DataFrame([row | change]))["predicted_s"].item()


def test_rows_that_a_scenario_would_refuse_are_timed():
    row = ROWS[0]
    time_s = predicted_s(row)
    assert predicted_s(row, gpu={"base": "A100", "memory": "8 GiB"}) == time_s
    assert predicted_s(row, global_batch=3) == time_s
    assert predicted_s(row, gpu="V100") > 1.5 * time_s > 1.5 * predicted_s(row, gpu="H200")
    assert predicted_s(row, gpus_per_node=3, node_network_gbps=100) > time_s


def test_what_is_unsaid_is_chosen_well():
    row = ROWS[0] | {"global_batch": 8, "sequence_parallel": True}
    chosen_s = predicted_s(row, micro_batch=np.nan, recompute=None)
    assert chosen_s < min(predicted_s(row, micro_batch=size) for size in (1, 8))


def test_early_gpt_runs_recompute_unless_they_say_otherwise():
    row = next(row for row in QUICK if row["dataset"] == "vtrain" and row["micro_batch"] == 2)
    unsaid = dict.fromkeys(["recompute", "sequence_parallel", "dp_mode", "overlap"])
    assert predicted_s(row, **unsaid) == predicted_s(row) > predicted_s(row, recompute="none")


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: "\n".join(json.dumps(row, indent=2) for row in rows),
        lambda rows: "\n".join(json.dumps({key.upper(): cell for key, cell in row.items()}) for row in rows),
    ],
)
def test_a_table_as_saved_gives_the_clean_result(tmp_path, spell):
    (path := tmp_path / "saved.json").write_text(spell(ROWS[:2]))
    assert sim.validate_iterations(path)["predicted_s"].tolist() == [predicted_s(row) for row in ROWS[:2]]


@pytest.mark.parametrize("stray", ["My runs", '{"gpu": "A100",', "7"])
def test_what_is_no_run_is_named_by_its_line(tmp_path, stray):
    (path := tmp_path / "runs.jsonl").write_text(f"{json.dumps(ROWS[0])}\n\n{stray}\n{json.dumps(ROWS[1])}")
    with pytest.raises(sim.InputError, match=r"runs\.jsonl:3: expected one whole JSON object"):
        sim.validate_iterations(path)


def test_a_misspelt_setting_is_not_taken_as_unsaid():
    row = {key.replace("micro_batch", "micro_bacth"): cell for key, cell in ROWS[0].items()}
    with pytest.raises(sim.InputError, match="did you mean 'micro_batch'"):
        predicted_s(row)


def test_a_bad_row_costs_no_other(tmp_path):
    faults = [
        ({"gpu": "TPU"}, "gpu: unknown gpu"),
        ({"gpu": None}, "gpu: this key"),
        ({"gpus": 9}, "has 9"),
        ({"model": "absent.json"}, "absent.json"),
        ({"micro_batch": None, "micro_bacth": 4}, "did you mean 'micro_batch'"),
        ({"options": ["fast"]}, "options: expected flags"),
        ({"algorithms": {"tp": {"name": "flat", "levels": "in_switch"}}}, "in_switch"),
    ]
    table = written(tmp_path, [*(ROWS[0] | change for change, _ in faults), ROWS[0]])
    *bad, good = sim.validate_iterations(table).to_dict("records")
    assert (good["predicted_s"], good["message"]) == (predicted_s(ROWS[0]), "")
    for row, (_, message) in zip(bad, faults, strict=True):
        assert np.isnan(row["predicted_s"]) and message in row["message"]
    result = CliRunner().invoke(app, ["validate", str(table)])
    assert result.exit_code == 0 and result.stderr.count("has no time") == len(faults)
    result = CliRunner().invoke(app, ["validate", str(written(tmp_path, [ROWS[0] | {"gpu": "TPU"}]))])
    assert isinstance(result.exception, sim.InputError) and "unknown gpu" in str(result.exception)


def test_a_row_that_is_too_big_keeps_its_time():
    rows = [ROWS[0] | {"gpu": {"base": "A100", "memory": memory}} for memory in ("8 GiB", "800 GiB")]
    small, large = sim.validate_iterations(pd.DataFrame(rows)).to_dict("records")
    assert (small["predicted_fit"], large["predicted_fit"]) == ("too_big", "fits")
    assert small["predicted_s"] == large["predicted_s"] and "needs at least" in small["message"]
    assert small["predicted_memory_gib"] == large["predicted_memory_gib"] > 8


def test_no_outcome_is_read():
    rows = list({row["dataset"]: row for row in MORE if row.get("pp", 1) == 1 and row["gpus"] <= 8}.values())
    outcome = {
        "id": "x",
        "dataset": "y",
        "grid": "z",
        "iteration_time_s": 1,
        "peak_memory_gib": 1,
        "oom": True,
    }
    outcome |= {
        "tokens_per_s_per_gpu": 1,
        "source": "",
        "doubt": "yes",
        "series": "s",
        "memory_basis": "reserved",
    }
    tables = (
        rows,
        [row | outcome for row in rows],
        [{k: row[k] for k in row if k not in outcome} for row in rows],
    )
    first, *others = (sim.validate_iterations(pd.DataFrame(table)).iloc[:, -4:] for table in tables)
    assert first["predicted_s"].notna().all() and all(first.equals(other) for other in others)


def test_a_row_gives_what_its_scenario_gives(tmp_path):
    keys = {"global_batch": 16, "seq_len": 1024, "micro_batch": 2, "virtual_stages": 1, "overlap": ["dp"]}
    keys |= {"framework": "nanotron", "recompute": ["mlp"], "gradient_dtype": "bf16", "bucket_size": "4 MiB"}
    keys |= {"first_stage_layers": 1, "fused_norm": False, "gpu": "H200", "sequence_parallel": False}
    model, sizes = llama(4, 1024, 16, 8, 4096, 8192), {"tp": 2, "pp": 2}
    expected = row_of(on_preset("dgx-h200", 1, model, sizes, **keys))
    (tmp_path / "config.json").write_text(json.dumps(model))
    table = written(tmp_path, [keys | sizes | {"gpus": 8, "model": "config.json"}])
    (row,) = sim.validate_iterations(table).to_dict("records")
    assert row["predicted_s"] == pytest.approx(expected["time_us"] / 1e6)
    assert row["predicted_memory_gib"] == expected["memory_bytes"] / 2**30


def test_any_mapping_may_be_spread_over_columns():
    row = ROWS[0] | {"gpu": {"base": "A100", "tflops": 100}, "algorithms": {"tp": {"name": "flat"}}}
    spread = sim.validate_iterations(pd.json_normalize([row, ROWS[0]]))["predicted_s"].tolist()
    assert spread == [predicted_s(row), predicted_s(ROWS[0])] and spread[0] > spread[1]


def test_an_unknown_framework_is_named_and_timed():
    (row,) = sim.validate_iterations(pd.DataFrame([ROWS[0] | {"framework": "ours"}])).to_dict("records")
    assert row["predicted_s"] == predicted_s(ROWS[0]) and "'ours' is not known" in row["message"]


def test_launch_flags_give_the_keys_that_a_row_leaves_out():
    row = {
        "model": llama(4, 1024, 16, 8, 4096, 8192),
        "gpu": "a2",
        "pp": 2,
        "global_batch": 4,
        "seq_len": 512,
    }
    row |= {"micro_batch": 1, "recompute": "none", "moment_dtype": "fp32"}
    flags = {"--num-layer-list": "1,3", "recompute_norm": True, "o2-optimizer": True, "swap-attention": False}
    (run,) = read_runs(pd.DataFrame([row | {"options": flags}]))[1]
    recipe = run.job.recipe
    assert (recipe.pipeline_layout, recipe.recompute) == ((1, 3), ("layernorm",))
    assert (recipe.moment_dtype, recipe.offload) == ("fp32", ())


def test_the_command_lists_runs_and_data_sets(tmp_path):
    untimed = ROWS[0] | {"id": "untimed", "dataset": "other", "iteration_time_s": None}
    result = CliRunner().invoke(app, ["validate", str(written(tmp_path, [ROWS[0], untimed]))])
    assert result.exit_code == 0
    lines = [line.split() for line in result.stdout.splitlines()]
    assert lines[2][:2] == ["korthikanti2022/22b-full", "1.42"] and lines[3][:2] == ["untimed", "-"]
    assert lines[-1] == ["other", "0", "-", "-", "-", "-"]


def test_the_measured_time_may_be_in_another_unit():
    assert list(accuracy.measured_s(pd.DataFrame({"iteration_time_ms": [1500]}))) == [1.5]
    with pytest.raises(sim.InputError, match="did you mean 'iteration_time_s'"):
        accuracy.measured_s(pd.DataFrame({"iteration_time": [1500]}))


def test_empty_layers_are_left_out_and_unsuitable_flags_are_named():
    row = {
        "model": llama(8, 1024, 16, 8, 4096, 8192),
        "gpu": "a2",
        "pp": 2,
        "global_batch": 4,
        "seq_len": 512,
    }
    options = [{"noop-layers": "0,6,7"}, {"moe-token-dispatcher-type": "allgather"}]
    padded, unsuitable = read_runs(pd.DataFrame([row | {"options": flags} for flags in options]))[1]
    assert [chunk.count("dense") for chunk in padded.job.chunks] == [3, 2]
    assert "`options` is left out" in unsuitable.notes[0] and "dispatcher" in unsuitable.notes[0]
