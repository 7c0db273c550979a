import json

import pytest

import sim
from sim.workloads.training.model import Model, read_model
from sim.workloads.training.model_types import MODEL_TYPES
from tests.reference import DATA

CASES = DATA / "training/models"
COUNTS = list(map(json.loads, (DATA / "training/parameter_counts.jsonl").read_text().splitlines()))


def case(name, **changes):
    return json.loads((CASES / f"model_{name}_a.json").read_text()) | changes


def run(folder, model, parallel=None, **keys):
    (folder / "config.json").write_text(json.dumps(model))
    training = {"model": "config.json", "global_batch": 8, "seq_len": 8192} | keys
    scenario = {"cluster": {"preset": "dgx-h100"}, "training": training, "parallel": parallel or {"dp": 8}}
    (folder / "s.yaml").write_text(json.dumps(scenario))
    return sim.run(folder / "s.yaml").iloc[0]


def test_parameters_equal_those_of_transformers():
    models = [Model.parse(row["config"]) for row in COUNTS]
    assert [row for row, m in zip(COUNTS, models, strict=True) if m.parameters != row["parameters"]] == []
    assert {model.model_type for model in models} == MODEL_TYPES.keys() - {"kimi_k2"}


def test_a_model_written_out_is_read_back_the_same():
    for config in [case("window", sliding_window=None), *(row["config"] for row in COUNTS)]:
        model = Model.parse(config)
        assert Model.parse(model.written()) == Model.parse(model.model_dump()) == model


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("window", 133_182_464),
        ("defaults", 136_328_192),
        ("bias", 133_237_760),
        ("mtp", 153_910_528),
        ("alias", 153_910_528),
        ("text_config", 133_183_232),
        ("moe_type", 172_604_416),
    ],
)
def test_the_result_has_the_parameters(name, parameters):
    assert sim.run(CASES / f"model_{name}_a.yaml").iloc[0]["parameters"] == parameters


@pytest.mark.parametrize("name", ["bailing_moe", "qwen3_next", "llama4"])
def test_an_unknown_type_is_blamed_with_no_guess(name):
    with pytest.raises(sim.InputError) as caught:
        Model.parse(case("blamed_key", model_type=name))
    assert caught.value.key == "model_type"
    assert "did you mean" not in str(caught.value)


@pytest.mark.parametrize("change", [{"moe_layer_freq": 2}, {"layer_types": ["full_attention"]}])
def test_a_key_that_cannot_be_modelled_is_refused(change):
    with pytest.raises(sim.InputError, match=next(iter(change))):
        Model.parse(case("mtp", **change))


def test_a_null_in_a_file_is_not_an_absent_key(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(case("defaults", sliding_window=None)))
    assert Model.parse(read_model(".", tmp_path)).window_tokens == 0
    assert Model.parse(case("defaults")).window_tokens == 4096


@pytest.mark.parametrize(
    ("keys", "windows"),
    [
        ({"model_type": "mistral"}, "111111"),
        ({"model_type": "llama"}, "000000"),
        ({"model_type": "gemma3_text"}, "111110"),
        ({"model_type": "gpt_oss"}, "101010"),
        ({"model_type": "qwen2", "max_window_layers": 4}, "000000"),
        ({"model_type": "qwen2", "max_window_layers": 4, "use_sliding_window": True}, "000011"),
        ({"layer_types": ["full_attention", "sliding_attention"] * 3}, "010101"),
    ],
)
def test_which_layers_have_the_window(keys, windows):
    model = Model.parse(case("window", **keys))
    assert "".join(str(int(model.has_window(layer))) for layer in range(6)) == windows


def test_a_window_saves_the_pairs_that_it_hides(tmp_path):
    configs = case("window", sliding_window=None), case("window")
    full, windowed = (Model.parse(config).forward_flops_per_token(8192, True) for config in configs)
    hidden = sum(max(query - 2048, 0) for query in range(8192)) / 8192
    assert full - windowed == pytest.approx(6 * 4 * 1024 * hidden, rel=1e-3)
    assert run(tmp_path, configs[1])["time_us"] < run(tmp_path, configs[0])["time_us"]
    assert len({run(tmp_path, config, seq_len=2048)["time_us"] for config in configs}) == 1


@pytest.mark.parametrize("parallel", [{"dp": 8}, {"tp": 2, "pp": 2, "dp": 2}])
def test_multi_token_prediction_adds_a_layer_a_projection_and_a_head(tmp_path, parallel):
    plain, longer = case("alias"), case("alias", num_hidden_layers=7)
    flops = [Model.parse(config).forward_flops_per_token(2048, True) for config in (case("mtp"), longer)]
    assert flops[0] - flops[1] == 2 * 1024 * (32000 + 2 * 1024)
    rows = [run(tmp_path, config, parallel) for config in (plain, longer, case("mtp"))]
    assert rows[0]["compute_us"] < rows[1]["compute_us"] < rows[2]["compute_us"]
    assert rows[0]["memory_bytes"] < rows[2]["memory_bytes"]


def test_gpt2_learns_as_many_positions_as_it_may_have():
    assert (
        Model.parse({"model_type": "gpt2", "max_position_embeddings": 2048}).parameters
        == 124_439_808 + 1024 * 768
    )
