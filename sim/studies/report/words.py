"""A scenario's keys and values, in the words that a report uses."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import yaml

from sim.base.units import format_size, format_time, parse_size_bytes
from sim.scenario.keys import path_by_name

_WORDS = {
    "op": "operation",
    "ops": "operations",
    "switch_reduce": "reduction in the switch",
    "dtype": "data type",
    "gpu": "accelerator",
    "tflops": "TFLOP/s",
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
CHOOSERS = ("nccl", "hccl", "best")
_RULE = re.compile(r"\b\w+ on \w+: ")
_HEADS = ("name", "preset", "base", "model_type")
_MOST_ENTRIES = 6
_LONG_CELL = 70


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
        head = next((key for key in _HEADS if key in value), None)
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
    return "none" if value is None else _in_a_fitting_unit(str(value))


def _in_a_fitting_unit(text: str) -> str:
    """A stored scenario has exact quantities, such as `2500 us` and `1000000 B`."""
    if re.fullmatch(r"\d+(\.\d+)? us", text):
        return format_time(float(text.removesuffix(" us")))
    if not re.fullmatch(r"\d{1,18} B", text):
        return text
    size_bytes = parse_size_bytes(text)
    units = (("GB", 10**9), ("MB", 10**6))
    exact = [f"{size_bytes / unit:g} {name}" for name, unit in units if size_bytes >= unit]
    return next(
        (x for x in (*exact, format_size(size_bytes)) if parse_size_bytes(x) == size_bytes),
        f"{size_bytes:,} B",
    )


def setting_in_words(name: object, value: Any) -> str:
    text = value_in_words(value)
    is_named = isinstance(value, Mapping) and any(key in value for key in _HEADS)
    is_many = isinstance(value, Mapping | list) and "," in text and not is_named
    return f"{word(str(name))} {f'({text})' if is_many else text}"


def cell_in_words(text: str, neighbours: Sequence[str] = ()) -> str:
    """A result's cell. One that holds a section or a list, as a line of YAML, is put into words.

    If that is long, what it shares with all its `neighbours` is left out, so that a label shows what differs.
    """
    value = _parsed(text)
    if isinstance(value, str):
        return {"true": "on", "false": "off"}.get(text, text)
    others = [_parsed(other) for other in neighbours if other != text] if len(text) > _LONG_CELL else []
    return value_in_words(_difference(value, others) if others else value)


def algorithm_in_words(used: str) -> str:
    """A cell of `algorithm_used`, without the rules that led to its choices."""
    choices = "; ".join(map(_without_rule, used.split("; ")))
    return re.sub(r"\{(?:[^{}]|\{[^{}]*\})*\}", lambda found: cell_in_words(found[0]), choices)


def _without_rule(used: str) -> str:
    """The choice alone. A comment holds the rule that led to it, or the choice if a library is named."""
    line, _, comment = used.partition(" # ")
    is_library = line.removeprefix("{name: ").startswith(CHOOSERS)
    if is_library and comment and not _RULE.match(comment):
        return _RULE.split(comment)[0].removesuffix(" [").removesuffix(" # ")
    return line


@lru_cache(256)
def _parsed(text: str) -> Any:
    with suppress(yaml.YAMLError):
        if re.fullmatch(r"\{.*\}|\[.*\]", text):
            return yaml.safe_load(text)
    return text


def _difference(value: Any, others: Sequence[Any]) -> Any:
    """The value without the entries that all the others have too. Sections keep their names."""
    if not all(type(other) is type(value) for other in others):
        return value
    if isinstance(value, dict):
        return {
            key: _difference(inner, [other.get(key) for other in others])
            for key, inner in value.items()
            if key in _HEADS or any(other.get(key) != inner for other in others)
        }
    if isinstance(value, list) and all(isinstance(inner, dict) for inner in value):
        return [
            _difference(inner, [other[at] if at < len(other) else None for other in others])
            for at, inner in enumerate(value)
        ]
    return value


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
