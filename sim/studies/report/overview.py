"""What was run: the cluster, the workload, the layout and the faults, with the ranges of the swept keys."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import numpy as np

from sim.base.errors import InputError
from sim.base.units import format_time
from sim.results.charts import Section
from sim.results.stored_scenario import upgraded
from sim.scenario.keys import assigned
from sim.studies.report.source import Key, Source
from sim.studies.report.words import algorithm_in_words, listed, setting_in_words, value_in_words, word

_MOST_COLUMNS = 3
_MOST_REMARKS = 3
_MOST_VALUES = 4
_MOST_NAMES = 10
_DIMENSIONS = ("tp", "cp", "ep", "pp", "dp")
_SHAPE_KEYS = ("cluster.nodes", "cluster.ranks_per_node")
_MACHINE_KEYS = ("cluster", "cluster.preset", "cluster.rank_table")


def overview_section(sources: Sequence[Source]) -> Section:
    """A column for each result. What they have in common is said once."""
    facts = [_facts(source) for source in sources]
    table: list[list[str]] = []
    for topic in dict.fromkeys(topic for each in facts for topic in each):
        texts = [each.get(topic, "") for each in facts]
        if not any(texts):
            continue
        if len(set(texts)) == 1:
            table.append([topic, texts[0]])
        elif len(sources) <= _MOST_COLUMNS:
            table.append([topic, *(text or "none" for text in texts)])
        else:
            table += [[f"{topic} of {s.label}", text] for s, text in zip(sources, texts, strict=True) if text]
    if 1 < len(sources) <= _MOST_COLUMNS:
        table.insert(0, ["", *(source.label for source in sources)])
    notes = list(dict.fromkeys(note for source in sources for note in source.roles.notes))
    return Section("What was run", notes, None, table)


def _facts(source: Source) -> dict[str, str]:
    scenario, kind = _scenario(source), source.metadata.get("workload", "")
    if "scenario" in source.metadata:
        workload = scenario.get(kind, {})
        describe = _WORKLOADS.get(kind) if isinstance(workload, Mapping | list) else None
        facts = {
            "Cluster": _cluster(source, scenario.get("cluster", {})),
            "Workload": describe(workload) if describe else f"{word(kind)}: {value_in_words(workload)}",
            "Layout": _layout(source, scenario),
            "Algorithm": _algorithm(source, scenario.get("algorithm")),
            "Faults": _faults(scenario.get("faults") or {}),
        }
        counts = source.figures("parameters")[source.ok]
        if (counts > 0).any() and not any(key.path.startswith("training.model") for key in source.keys):
            facts["Workload"] += f"\n{counts[0] / 1e9:,.2f} billion parameters"
    else:
        facts = {
            "Cluster": _ranks(source),
            "Workload": f"{word(kind)}. These rows lack their scenario, which the result file has.",
        }
    version = source.metadata.get("package_version")
    origin = source.path.name if source.path else "a DataFrame"
    return facts | {
        "Sweep": "\n".join(f"{key.name}: {_range(key)}" for key in source.keys if key.count > 1),
        "Result": _result(source),
        "Remarks": _remarks(source),
        "Source": origin + (f", by omnipipe {version}" if version else ""),
    }


def _scenario(source: Source) -> dict[str, Any]:
    """The stored point, with each swept key's range in place of the one value that it has there."""
    scenario = upgraded(source.metadata.get("scenario", {}))
    for key in sorted(source.keys, key=lambda key: -key.path.count(".")):
        path = key.path.split(".")
        if path[0] == "faults" and len(path) == 3 and not path[2].isdigit():
            path.insert(2, "0")  # One fault that was written without brackets is stored as a list.
        with suppress(InputError):  # The row `Sweep` still has the key.
            scenario = assigned(scenario, tuple(path), _range(key))
    return scenario


def _range(key: Key) -> str:
    if key.numbers is not None and key.count > _MOST_VALUES:
        return f"{key.format(0)} to {key.format(key.count - 1)} ({key.count:,} values)"
    texts = [key.format(code) for code in range(min(key.count, _MOST_NAMES))]
    if key.count > _MOST_NAMES:
        texts.append(f"{key.count - _MOST_NAMES:,} others")
    separator = "; " if any(", " in text for text in texts) else ", "
    return " or ".join(filter(None, [separator.join(texts[:-1]), texts[-1]]))


def _others(section: Mapping[str, Any], *told: str) -> list[str]:
    return [setting_in_words(name, value) for name, value in section.items() if name not in told]


def _ranks(source: Source) -> str:
    if "ranks" not in source.frame or not len(ranks := source.frame["ranks"].dropna()):
        return ""
    return " to ".join(dict.fromkeys(f"{int(count):,}" for count in (ranks.min(), ranks.max()))) + " ranks"


def _cluster(source: Source, cluster: Any) -> str:
    swept = {key.path: _range(key) for key in source.keys}
    settings = source.metadata.get("settings", {})
    written = settings.get("cluster", source.metadata.get("written", {}).get("cluster"))
    if machine := next((swept[key] for key in _MACHINE_KEYS if key in swept), None):
        return f"{machine}; {_ranks(source)}"
    levels = cluster.get("levels", [])
    if written is None and isinstance(levels, list) and [each.get("name") for each in levels] == ["traced"]:
        return f"that of the profiled job, {_ranks(source)}"
    name = settings.get("cluster.preset", written.get("preset")) if isinstance(written, dict) else written
    shape = [setting_in_words(key.partition(".")[2], swept[key]) for key in _SHAPE_KEYS if key in swept]
    gpu = [setting_in_words("gpu", cluster["gpu"])] if "gpu" in cluster else []
    lines = [", ".join(filter(None, [str(name or ""), _ranks(source), *shape, *gpu]))]
    if not isinstance(levels, list) or not all(isinstance(level, Mapping) for level in levels):
        return f"{lines[0]}\nlevels: {value_in_words(levels)}"
    # The number of nodes changes the sizes of the outer levels only.
    known = len(levels) if not shape else int("cluster.ranks_per_node" not in swept and len(levels) > 1)
    for level, unit in zip(levels, ["device", *(level.get("name") for level in levels)], strict=False):
        lines.append(
            _level(level, "" if len(lines) > known else f"{value_in_words(level.get('size'))} × {unit} on ")
        )
    return "\n".join(lines).lstrip()


def _level(level: Mapping[str, Any], members: str) -> str:
    parts = [f"{members}a {level.get('topology')}"]
    if level.get("shares_port") is True:
        parts.append("through the ports of the level below")
    elif "bandwidth" in level:
        parts.append(str(level["bandwidth"]))
    named = ("latency", "nics", "oversubscription", "rails", "switch_reduce")
    given = [name for name in named if level.get(name)]
    parts += [word(name) if level[name] is True else setting_in_words(name, level[name]) for name in given]
    return f"{level.get('name')}: {', '.join(parts)}"


def _operation(operation: Any, *told: str) -> str:
    if not isinstance(operation, Mapping):
        return value_in_words(operation)
    head = str(operation.get("op", "")) + (
        f" of {value_in_words(operation['size'])}" if "size" in operation else ""
    )
    return ", ".join(filter(None, [head, *_others(operation, "op", "size", *told)]))


def _operations(operations: Sequence[Any]) -> str:
    lines = [
        (f"{each['name']}: " if isinstance(each, Mapping) and "name" in each else "")
        + _operation(each, "name")
        for each in operations[:6]
    ]
    return listed(lines, "\n", len(operations))


def _gradients(gradients: Mapping[str, Any]) -> str:
    profile = gradients.get("profile")
    what = f"{len(profile):,} tensors" if isinstance(profile, list) else value_in_words(profile)
    return ", ".join([f"the gradients of {what}", *_others(gradients, "profile")])


def _training(training: Mapping[str, Any]) -> str:
    model, gpu = training.get("model"), training.get("gpu")
    if isinstance(gpu, Mapping):  # Its other figures are efficiencies.
        training = {
            **training,
            "gpu": {name: gpu[name] for name in ("base", "tflops", "memory") if name in gpu},
        }
    if isinstance(model, Mapping):
        sizes = ("model_type", "num_hidden_layers", "hidden_size", "num_experts", "num_experts_per_tok")
        model = {name: value for name, value in model.items() if name in sizes}
    return f"one training iteration of {value_in_words(model)}\n" + ", ".join(
        _others(training, "model", "pipeline_schedule")
    )


def _replay(replay: Mapping[str, Any]) -> str:
    trace = replay.get("trace")
    names = trace.get("files", trace) if isinstance(trace, Mapping) else trace
    files = [PurePath(str(name)).name for name in ([names] if isinstance(names, str) else names or ())]
    return ", ".join([f"a replay of {listed(files)}", *_others(replay, "trace")])


_WORKLOADS: dict[str, Callable[[Any], str]] = {
    "collective": _operation,
    "ops": _operations,
    "gradients": _gradients,
    "training": _training,
    "replay": _replay,
}


def _layout(source: Source, scenario: Mapping[str, Any]) -> str:
    parallel, groups, lines = scenario.get("parallel"), scenario.get("groups"), []
    if isinstance(parallel, Mapping):
        given = {*(source.metadata.get("written", {}).get("parallel") or ())}
        given |= {
            key.removeprefix("parallel.")
            for key in (*source.metadata.get("settings", ()), *source.metadata["swept"])
        }
        moves = any(key.path.startswith("parallel.") or key.path in _SHAPE_KEYS for key in source.keys)
        if "dp" not in given and (moves or " to " in _ranks(source)):
            parallel = {**parallel, "dp": "over the remaining ranks"}
        sizes = [setting_in_words(name, parallel[name]) for name in _DIMENSIONS if parallel.get(name, 1) != 1]
        lines.append(", ".join(sizes + _others(parallel, *_DIMENSIONS)))
    elif parallel:
        lines.append(value_in_words(parallel))
    elif source.metadata["workload"] == "training":
        lines.append("chosen by omnipipe, as the remarks say")
    training = scenario.get("training")
    if isinstance(training, Mapping) and ("pipeline_schedule" in training or word("pp") in lines[0]):
        lines.append(setting_in_words("pipeline_schedule", training.get("pipeline_schedule", "1f1b")))
    if groups:
        lines.append(f"groups: {listed([*groups]) if isinstance(groups, Mapping) else groups}")
    is_replay = source.metadata["workload"] == "replay"
    return "\n".join(filter(None, lines)) or (
        "the groups of the profiled job" if is_replay else "one group of all ranks"
    )


def _algorithm(source: Source, algorithm: Any) -> str:
    asked = value_in_words(algorithm) if algorithm else "the cluster's default"
    used = (
        source.frame["algorithm_used"][source.ok].dropna().unique()
        if "algorithm_used" in source.frame
        else []
    )
    if not (used := [name for name in used if name]) or all(name in asked for name in used):
        return asked if algorithm or source.metadata["workload"] != "replay" else ""
    return f"{asked}\nwhat ran: {listed(list(dict.fromkeys(map(algorithm_in_words, used))), '; ')}"


def _faults(faults: Any) -> str:
    if not isinstance(faults, Mapping):
        return value_in_words(faults)
    lines = []
    for kind, entries in faults.items():
        if isinstance(entries, list) and all(isinstance(each, Mapping) for each in entries):
            lines.append(listed([_fault(kind, each) for each in entries[:6]], "\n", len(entries)))
        else:
            lines.append(f"{word(kind)}: {value_in_words(entries)}")
    return "\n".join(filter(None, lines)) or "none"


def _fault(kind: str, fault: Mapping[str, Any]) -> str:
    ranks, factor = fault.get("ranks"), value_in_words(fault.get("factor"))
    whose = f"rank{'s' * (not isinstance(ranks, list) or len(ranks) > 1)} {value_in_words(ranks)}"
    if kind == "late_ranks":
        return f"{whose}: a start that is late by {value_in_words(fault.get('delay'))}"
    what = "compute" if kind == "slow_ranks" else f"{fault.get('level') or 'all'} links"
    return f"{whose}: {what} at {factor} times the normal speed"


def _result(source: Source) -> str:
    if not source.ok.any():
        return "no point is ok"
    fastest, slowest = int(np.nanargmin(source.times_us)), int(np.nanargmax(source.times_us))
    if len(source) == 1:
        return _figures(source, 0)
    ends = {"fastest": fastest, "slowest": slowest} if fastest != slowest else {"time": fastest}
    lines = [f"{end}: {_figures(source, row)}, at {source.name_of(row)}" for end, row in ends.items()]
    return "\n".join([f"{len(source):,} points, {source.ok.sum():,} ok", *lines])


def _figures(source: Source, row: int) -> str:
    formats: dict[str, Callable[[float], str]] = {
        "time_us": format_time,
        "busbw_gb_per_s": "bus bandwidth {:.4g} GB/s".format,
        "tokens_per_s": "{:,.0f} tokens/s".format,
        "mfu": "MFU {:.1%}".format,
        "measured_us": lambda time_us: f"measured {format_time(time_us)}",
    }
    figures = {column: source.figures(column)[row] for column in formats}
    return ", ".join(formats[column](figure) for column, figure in figures.items() if np.isfinite(figure))


def _remarks(source: Source) -> str:
    if "message" not in source.frame:
        return ""
    remarks = [text for text in source.frame["message"][source.ok].dropna().unique() if text]
    more = len(remarks) - _MOST_REMARKS
    return "\n".join([*remarks[:_MOST_REMARKS], *([f"and {more:,} more"] if more > 0 else [])])
