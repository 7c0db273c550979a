"""The launch flags of Megatron-LM and MindSpeed that a run lists under `options`, as our own keys."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sim.base.errors import InputError, quoted
from sim.workloads.training.orders import ORDERS
from sim.workloads.training.recipe import Recipe

_SAME_VALUE = {
    "num-layer-list": "pipeline_layout",
    "pipeline-model-parallel-layout": "pipeline_layout",
    "decoder-first-pipeline-num-layers": "first_stage_layers",
    "decoder-last-pipeline-num-layers": "last_stage_layers",
    "moe-token-dispatcher-type": "dispatcher",
    "schedules-method": "pipeline_schedule",
}
_SWITCHES = {
    "no-gradient-accumulation-fusion": ("fused_accumulation", False),
    "no-rope-fusion": ("fused_rope", False),
    "no-bias-swiglu-fusion": ("fused_activation", False),
    "o2-gradient": ("gradient_dtype", "bf16"),
    "o2-optimizer": ("moment_dtype", "bf16"),
    "moe-hierarchical-alltoallv": ("dispatcher", "hierarchical"),
}
_ASKED_FUSIONS = {"use-fused-swiglu": "fused_activation", "use-fused-rotary-pos-emb": "fused_rope"}
"""MindSpeed fuses these only if asked."""
_MODULES = {"recompute-norm": ("layernorm",), "recompute-activation-function": ("mlp_act", "moe_act")}
_OFFLOADS = {"swap-attention": "attention", "swap-optimizer": "optimizer"}
_PARALLEL = {"ulysses-degree-in-cp": "ulysses_degree", "cp-window-size": "window_size"}


class LaunchFlags(NamedTuple):
    """Flags by their names without the leading hyphens. Those that are not known have no effect."""

    values: dict[str, Any]

    @classmethod
    def parse(cls, options: object) -> "LaunchFlags":
        if not isinstance(options, Mapping):
            message = (
                f'expected flags and their values, such as {{"swap-optimizer": true}}, got {quoted(options)}'
            )
            raise InputError(message, key="options")
        named = {str(flag).lower().replace("_", "-").lstrip("-"): value for flag, value in options.items()}
        return cls({flag: value for flag, value in named.items() if value is not False})

    def completed(self, keys: Mapping[str, Any], ep: int) -> dict[str, Any]:
        """A row's keys of `training`, plus those that only its flags give."""
        flags = self.values
        found = {key: flags[flag] for flag, key in _SAME_VALUE.items() if flag in flags}
        if any(flag.startswith("use-fused-") for flag in flags):  # So the row lists the fusions that it has.
            found |= {key: flag in flags for flag, key in _ASKED_FUSIONS.items()} | {
                "fused_accumulation": True
            }
        found |= dict(setting for flag, setting in _SWITCHES.items() if flag in flags)
        if offloads := [part for flag, part in _OFFLOADS.items() if flag in flags]:
            found["offload"] = offloads
        if "expert-tensor-parallel-size" in flags and ep > 1:
            found["expert_grid"] = {"tp": flags["expert-tensor-parallel-size"], "ep": ep}
        found |= keys
        # A flag that holds for only some of the layers is left out.
        whole = [flag for flag in _MODULES if flag in flags and f"{flag}-num-layers" not in flags]
        if whole and found.get("recompute", "none") == "none":
            found["recompute"] = [module for flag in whole for module in _MODULES[flag]]
        if isinstance(model := found.get("model"), Mapping):
            if "mtp-num-layers" in flags:
                found["model"] = model = {"num_nextn_predict_layers": flags["mtp-num-layers"], **model}
            if "sliding-window" in flags:  # Mistral is Llama with a window.
                kind = {"model_type": "mistral"} if model.get("model_type") == "llama" else {}
                found["model"] = {"sliding_window": flags["sliding-window"], **model, **kind}
        return found

    def without_empty_layers(self, recipe: Recipe, pp: int) -> dict[str, Any]:
        """The keys for MindSpeed's `noop-layers`, which pad the model so that equal chunks divide it."""
        if "noop-layers" not in self.values:
            return {}
        empty = {int(index) for index in re.findall(r"\d{1,9}", str(self.values["noop-layers"]))}
        chunks = pp * (2 if ORDERS[recipe.pipeline_schedule].route == "v" else recipe.virtual_stages)
        layers = recipe.model.num_hidden_layers
        if layers % chunks or max(empty, default=0) >= layers:
            message = (
                f"noop-layers must be among the model's {layers} layers, which {chunks} chunks must divide"
            )
            raise InputError(message, key="options")
        each = layers // chunks
        counts = [len({*range(start, start + each)} - empty) for start in range(0, layers, each)]
        return {
            "model": recipe.model.model_copy(update={"num_hidden_layers": sum(counts)}).written(),
            "pipeline_layout": counts,
            "virtual_stages": recipe.virtual_stages,
        }

    def parallel_keys(self) -> dict[str, Any]:
        """The keys of `parallel` that the flags give. They all belong to MindSpeed's layout."""
        flags = self.values
        found = {key: flags[flag] for flag, key in _PARALLEL.items() if flag in flags}
        if {"tp-2d", "tp-x"} <= flags.keys():
            found |= {"tp_2d": True, "nd1_dim1": flags["tp-x"]}
        return found
