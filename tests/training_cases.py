"""Models and scenarios that the training tests and benchmarks share."""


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
