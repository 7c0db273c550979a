"""A scenario's keys and values, in the words that a report uses."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from sim.scenario.keys import path_by_name

_WORDS = {
    "op": "operation",
    "dtype": "data type",
    "gpu": "accelerator",
    "nics": "network cards",
    "tp": "tensor parallel",
    "pp": "pipeline parallel",
    "dp": "data parallel",
    "cp": "context parallel",
    "ep": "expert parallel",
    "moe_tp": "expert tensor parallel",
    "cp_algo": "context parallel method",
    "dp_mode": "data parallel mode",
    "seq_len": "sequence length",
    "micro_batch": "micro-batch",
    "gradient_dtype": "gradient data type",
    "moment_dtype": "moment data type",
    "dispatch_dtype": "dispatch data type",
    "power_limit_w": "power limit (W)",
    "num_hidden_layers": "layers",
    "num_attention_heads": "attention heads",
    "num_key_value_heads": "key-value heads",
    "num_experts": "experts",
    "num_experts_per_tok": "experts for each token",
    "vocab_size": "vocabulary size",
    "nccl_algo": "NCCL algorithm",
    "nccl_proto": "NCCL protocol",
    "slow_links": "slow link",
    "slow_ranks": "slow rank",
    "late_ranks": "late rank",
    "factor": "speed factor",
    "seed": "random seed",
    "split": "bucket split",
    "repeat": "repeats",
}
_SECTIONS = ("cluster", "collective", "faults", "gradients", "parallel", "replay", "training")
_MOST_ENTRIES = 6


def word(name: str) -> str:
    return _WORDS.get(name) or name.replace("_", " ")


def key_in_words(key: str, scenario: Mapping[str, Any]) -> str:
    """`cluster.levels.1.bandwidth` is `pod bandwidth`, if that level is named `pod`."""
    match path_by_name(scenario, tuple(key.split("."))):
        case ("cluster", "levels", level, *rest):
            parts = [f"level {level}" if level.isdecimal() else level, *map(word, rest or ["level"])]
        case ("ops", name, *rest):
            parts = [*map(word, rest), "of" * bool(rest), f"operation {name}"]
        case ("faults", kind, index, *rest):
            parts = [
                word(kind),
                index * (len(scenario.get("faults", {}).get(kind, ())) > 1),
                *map(word, rest),
            ]
        case ("algorithm", "name"):
            parts = ["algorithm"]
        case ("algorithm", "levels"):
            parts = ["algorithm of each level"]
        case ("parallel", ("tp" | "pp" | "dp" | "cp" | "ep" | "moe_tp") as dimension):
            parts = [word(dimension), "size"]
        case ("parallel",):
            parts = ["layout"]
        case (section, *rest) if rest and section in (*_SECTIONS, "algorithm"):
            parts = [*map(word, rest)]
        case path:
            parts = [*map(word, path)]
    return " ".join(filter(None, parts))


def value_in_words(value: Any) -> str:
    """`{name: omnipipe, slicing: tuned}` is `omnipipe (slicing tuned)`. Long lists are cut short."""
    if isinstance(value, Mapping):
        head = next((key for key in ("name", "preset", "base", "model_type") if key in value), None)
        rest = listed([setting_in_words(key, inner) for key, inner in value.items() if key != head])
        return f"{value[head]}{rest and f' ({rest})'}" if head else rest or "none"
    if isinstance(value, list | tuple):
        separator = "; " if any(isinstance(inner, Mapping | list) for inner in value) else ", "
        shown = [value_in_words(inner) for inner in value[:_MOST_ENTRIES]]
        return listed(shown, separator, len(value)) or "none"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:g}"
    return "none" if value is None else str(value)


def setting_in_words(name: object, value: Any) -> str:
    text = value_in_words(value)
    return f"{word(str(name))} {f'({text})' if isinstance(value, Mapping | list) and ',' in text else text}"


def cell_in_words(text: str) -> str:
    """A result's cell. One that holds a section or a list, as a line of YAML, is put into words."""
    if re.fullmatch(r"\{.*\}|\[.*\]", text):
        try:
            return value_in_words(yaml.safe_load(text))
        except yaml.YAMLError:
            pass
    return {"true": "on", "false": "off"}.get(text, text)


def listed(texts: Sequence[str], separator: str = ", ", count: int | None = None) -> str:
    """The first few texts, and how many more there are of the `count`."""
    more = (count or len(texts)) - _MOST_ENTRIES
    return separator.join(texts[:_MOST_ENTRIES]) + (f" and {more:,} more" if more > 0 else "")


def position_in_words(position: str, levels: Sequence[str]) -> str:
    """`server 1, network 2` of the detail tables is `device 1 of server 2`.

    A rank's coordinate on a level says which unit of the level below holds it.
    """
    found = re.fullmatch(", ".join(rf"{re.escape(level)} (\d+)" for level in levels), position)
    if not found:
        return position
    return " of ".join(f"{unit} {at}" for unit, at in zip(["device", *levels], found.groups(), strict=False))
