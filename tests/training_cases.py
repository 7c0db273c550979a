"""Models and scenarios that the training tests and benchmarks share."""

from sim.engine.simulate import simulate
from sim.scenario.scenario import Scenario
from sim.studies.point import measure

FREE = "1000000 PB/s"


def gpt(layers, width, heads, vocab=51200, **more):
    sizes = {"n_layer": layers, "n_embd": width, "n_head": heads, "vocab_size": vocab}
    return {"model_type": "gpt2", **sizes, **more}


def llama(layers, width, heads, kv_heads, mlp, vocab=128256, **more):
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": mlp,
        "vocab_size": vocab,
        **more,
    }


GPT_175B = gpt(96, 12288, 96)
LLAMA_70B = llama(80, 8192, 64, 8, 28672)
LLAMA_405B = llama(126, 16384, 128, 8, 53248)
MIXTRAL = llama(
    32, 4096, 32, 8, 14336, 32000, model_type="mixtral", num_local_experts=8, num_experts_per_tok=2
)


def on_preset(preset, nodes, model, parallel, **training):
    return {
        "cluster": {"preset": preset, "nodes": nodes},
        "training": {"model": model, **training},
        "parallel": parallel,
    }


def on_switches(model, parallel, bandwidth="100 GB/s", **training):
    """An ideal cluster with as many ranks as `parallel` has, in servers of 4 where those divide them."""
    ranks = 1
    for axis in ("tp", "cp", "dp", "pp"):
        ranks *= parallel.get(axis, 1)
    server = 4 if ranks % 4 == 0 else ranks
    levels = [
        {"name": name, "size": size, "topology": "switch", "bandwidth": bandwidth}
        for name, size in (("server", server), ("network", ranks // server))
    ]
    levels[1]["shares_port"] = False
    return {"cluster": {"levels": levels}, "training": {"model": model, **training}, "parallel": parallel}


def tables_of(keys):
    scenario = Scenario.parse(keys)
    setting = scenario.setting()
    lowered = scenario.workload.lower(setting)
    return lowered.tables(simulate(lowered.operations, setting.network))


def row_of(keys):
    return measure(Scenario.parse(keys))
