import json
import re
from pathlib import Path

import pytest

import sim
from sim.workloads.training.known_models import KNOWN_MODELS, known_config
from sim.workloads.training.model import Model, read_model

# The counts that the makers publish, in billions, where the name does not give it or rounds it far.
BILLIONS = {
    "gpt2": 0.124,
    "gpt-oss-120b": 117,
    "llama-3.2-1b": 1.23,
    "llama-3.2-3b": 3.21,
    "mixtral-8x7b": 46.7,
    "mixtral-8x22b": 141,
    "deepseek-v2": 236,
    "deepseek-v3": 671,
    "llama-2-7b": 6.74,
    "mistral-7b": 7.24,
    "qwen2.5-7b": 7.61,
    "qwen2.5-14b": 14.7,
    "qwen2.5-32b": 32.5,
    "qwen3-8b": 8.2,
    "qwen3-14b": 14.8,
    "qwen3-32b": 32.8,
    "qwen3-30b-a3b": 30.5,
    "gemma-2-9b": 9.24,
}
SCENARIO = {"cluster": {"preset": "dgx-h100", "nodes": 1}, "parallel": {"tp": 4}}


def training(model):
    return SCENARIO | {"training": {"model": model, "global_batch": 8, "seq_len": 1024}}


@pytest.mark.parametrize("name", KNOWN_MODELS)
def test_each_model_has_its_published_size(name):
    billions = BILLIONS.get(name) or int(re.search(r"-(\d+)b", name)[1])
    assert Model.parse(known_config(name)).parameters / 1e9 == pytest.approx(billions, rel=0.015)


def test_the_manual_lists_every_model_with_its_origin():
    page = (Path(__file__).parents[3] / "docs/models.md").read_text("utf-8")
    for name, model in KNOWN_MODELS.items():
        billions = Model.parse(model.config).parameters / 1e9
        assert f"| `{name}` | {billions:.4g} | {model.origin} |" in page


@pytest.mark.parametrize(
    "name", ["Llama3-70B", "llama_3_70b", "meta-llama/Meta-Llama-3-70B", "Meta-Llama-3-70B"]
)
def test_spellings(name, tmp_path):
    assert read_model(name, tmp_path) == KNOWN_MODELS["llama-3-70b"].config


def test_a_name_runs_as_its_config_does_and_can_be_swept():
    inline = {
        "model_type": "llama",
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "vocab_size": 128256,
    }
    rows = sim.run(training("gpt2") | {"sweep": {"training.model": ["llama-3-8b", "llama-2-7b"]}}, jobs=1)
    assert list(rows.parameters) == [8_030_261_248, 6_738_415_616]
    assert rows.time_us[0] == sim.run(training(inline)).time_us[0]


def test_a_folder_of_that_name_comes_first(tmp_path):
    (tmp_path / "gpt2").mkdir()
    (tmp_path / "gpt2/config.json").write_text(json.dumps({"model_type": "gpt2", "n_layer": 2}))
    assert read_model("gpt2", tmp_path)["n_layer"] == 2


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(sim.InputError, match=r"training.model: .*did you mean 'llama-3-70b'"):
        sim.run(training("llama-3-700b"))
