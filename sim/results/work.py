"""The work of a point: its workload, its sizes, its rank count and its groups.

Every key of a workload is work, except those that its class lists in `TESTED`. A result stores the sections
that give the work, and both sides are parsed by the same code. So spelling does not count, nor does a key
that a later version adds with a default.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from pydantic import TypeAdapter, ValidationError

from sim.base.documents import Document
from sim.base.errors import InputError
from sim.base.units import format_exact_rate, format_exact_time
from sim.cluster.cluster import Cluster
from sim.groups.directory import Directory
from sim.groups.parallel import Parallel
from sim.results.cells import format_point
from sim.results.differences import differences
from sim.results.join import ABSENT, Joined
from sim.results.store import Results
from sim.scenario.keys import assigned, found
from sim.scenario.references import READERS
from sim.scenario.scenario import WORKLOADS, Scenario
from sim.scenario.study import Study

MAX_DIFFERENCES = 10

# A result of 0.1.0 holds only these keys of a model, whatever else its config.json had.
_MODEL_KEYS_OF_0_1 = """model_type num_hidden_layers hidden_size num_attention_heads vocab_size
    intermediate_size num_key_value_heads head_dim tie_word_embeddings n_positions num_experts
    num_experts_per_tok moe_intermediate_size shared_expert_intermediate_size n_shared_experts
    mlp_only_layers decoder_sparse_step first_k_dense_replace q_lora_rank kv_lora_rank qk_nope_head_dim
    qk_rope_head_dim v_head_dim"""


class OtherWork(NamedTuple):
    points: Any
    """For each joined point, whether its work differs between the two sides."""
    differences: list[str]
    """The first few, such as `collective.size: 64 MiB -> 1 MiB`."""
    notes: list[str]
    """What the baseline does not tell."""


def work_record(study: Study) -> dict[str, Any]:
    """What a baseline stores under `work`: the first point's sections, and the files that the sweep names."""
    keys, first = _work_sections(study.workload_key), study.raw(0)
    record = {
        "sections": {key: first[key] for key in keys if key in first},
        "files": {name: files for name, files in study.swept_files().items() if _path(name)[0] in keys},
    }
    text = json.dumps(record, default=lambda each: each.written() if hasattr(each, "written") else str(each))
    return dict(json.loads(text))


def other_work(baseline: Results, current: Results, joined: Joined) -> OtherWork:
    """Compare the points that are valid on both sides. `current` must have a `work_record`."""
    differs = np.zeros(len(joined.rows), bool)
    points = np.flatnonzero((joined.rows != ABSENT).all(axis=1))
    was, now = baseline.metadata.get("workload"), current.metadata["workload"]
    if was != now:
        differs[points] = True
        return OtherWork(differs, [f"workload: {was} -> {now}"] if len(points) else [], [])
    new = _Side(current)
    old = _Side(baseline, new)
    same_sections = (old.sections, old.files, old.changes) == (new.sections, new.files, new.changes)
    known: dict[tuple[Any, ...], list[str]] = {}
    first_points: dict[str, int] = {}
    for point, (old_row, new_row) in zip(points.tolist(), joined.rows[points].tolist(), strict=True):
        before, after = old.rows[old_row], new.rows[new_row]
        if before is None or after is None or (same_sections and before == after):
            continue
        if (before, after) not in known:
            known[before, after] = _compared(old, before, new, after)
        for text in known[before, after]:
            differs[point] = True
            first_points.setdefault(text, point)
    texts = [
        f"{text} (first at {format_point(joined.kinds, joined.cells(point))})" if joined.kinds else text
        for text, point in islice(first_points.items(), MAX_DIFFERENCES)
    ]
    remedy = "so a change in it goes unseen until the next --update"
    return OtherWork(differs, texts, [f"the baseline holds no copy of {f}, {remedy}" for f in old.lacks])


class _Side:
    """The work of a result's points. A file that the result holds no copy of is taken from `other`."""

    def __init__(self, results: Results, other: "_Side | None" = None) -> None:
        metadata, table = results.metadata, results.table
        self.workload: str = metadata["workload"]
        keys = _work_sections(self.workload)
        self._kinds = {name: kind for name, kind in metadata["swept"].items() if _path(name)[0] in keys}
        statuses, *columns = (table[name].to_pylist() for name in ("status", "ranks", *self._kinds))
        self.rows = [
            row if status in ("ok", "over_budget") and row[0] else None
            for status, row in zip(statuses, zip(*columns, strict=True), strict=True)
        ]
        """For each valid point, its rank count and the cells of the swept keys that bear on its work."""
        self.lacks: list[str] = []
        self.has_record = "work" in metadata
        if self.has_record or not other:
            self.sections, self.files = metadata["work"]["sections"], metadata["work"]["files"]
        else:
            self._from_scenario(results, other)
        # The sections have the settings in them, but a swept key replaces those that lie inside it.
        self._settings = {
            name: found(self.sections, _path(name)) or value
            for name, value in metadata.get("settings", {}).items()
            if any(name.startswith(f"{swept}.") for swept in self._kinds)
        }
        self.changes = (list(self._kinds), self._settings)

    def _from_scenario(self, results: Results, other: "_Side") -> None:
        """A result without a record has one valid point written out."""
        sections = results.metadata.get("scenario", {})
        if sections.get("parallel"):  # At each point, dp is what fills the cluster.
            sections = assigned(sections, ("parallel", "dp"), None)
        model = found(sections, ("training", "model"))
        if isinstance(model, dict) and str(model.get("model_type")).lower().startswith("deepseek"):
            # 0.1.0 stored no nulls, and took these keys as 0 where they were absent.
            zeros = dict.fromkeys(("q_lora_rank", "n_shared_experts", "first_k_dense_replace"), 0)
            sections = assigned(sections, ("training", "model"), zeros | model)
        for path in READERS:
            if path[0] == self.workload and isinstance(name := found(sections, path), str):
                self.lacks.append(name)
                sections = assigned(sections, path, found(other.sections, path))
        self.sections = {key: sections[key] for key in _work_sections(self.workload) if key in sections}
        self.files = {}
        for key, files in other.files.items():
            if key in self._kinds:
                cells = results.table[key].to_pylist()
                stored = {cells[0]: found(sections, _path(key))} if self.rows[0] else {}
                self.files[key] = files | stored
                self.lacks += sorted(files.keys() & set(cells) - stored.keys())

    def work(self, row: Sequence[Any], swept: bool = True) -> dict[str, Any]:
        ranks, *cells = row
        sections = self.sections
        if swept:
            values = {name: self._value(name, cell) for name, cell in zip(self._kinds, cells, strict=True)}
            for name, value in sorted((self._settings | values).items(), key=lambda pair: pair[0].count(".")):
                sections = assigned(sections, _path(name), value)
        return _work(self.workload, sections, ranks)

    def _value(self, name: str, cell: Any) -> Any:
        """A swept key's cell, as a scenario would give it."""
        kind = self._kinds[name]
        if cell in self.files.get(name, ()):
            return self.files[name][cell]
        if cell is not None and kind in ("time", "rate"):
            return format_exact_time(round(cell * 1e6, 9)) if kind == "time" else format_exact_rate(cell)
        return Document(cell, name).data if kind == "other" and isinstance(cell, str) else cell


def _compared(old: _Side, before: Sequence[Any], new: _Side, after: Sequence[Any]) -> list[str]:
    # Where a sweep cannot be applied to a section that is written out, the stored points stand for all.
    for swept in (True, False):
        with suppress(InputError, ValidationError):
            was, now = old.work(before, swept), new.work(after, swept)
            if not old.has_record and (model := found(was, ("training", "model"))):
                keys = _MODEL_KEYS_OF_0_1.split()
                was["training"]["model"] = now["training"]["model"] | {key: model.get(key) for key in keys}
                now["training"]["model"] = dict.fromkeys(keys) | now["training"]["model"]
            return [each.text() for each in islice(differences(was, now), MAX_DIFFERENCES)]
    return [f"{old.workload}: this version cannot read the section that the baseline holds"]


def _work(workload: str, sections: Mapping[str, Any], ranks: int) -> dict[str, Any]:
    """A workload uses the groups that its `group` keys name. One without such keys uses all of `parallel`."""
    tested, parser = list(map(_path, WORKLOADS[workload].TESTED)), _parser(workload)
    parsed = parser.validate_python(_without(sections.get(workload), tested))
    section = _without(parser.dump_python(parsed, mode="json", by_alias=True), tested)
    parallel = None if sections.get("parallel") is None else Parallel.filling(sections["parallel"], ranks)
    work = {"ranks": ranks, workload: section}
    entries = [entry for entry in (section if isinstance(section, list) else [section]) if "group" in entry]
    named = json.dumps(sections.get("groups") or {}) if entries else ""
    for entry in entries:
        entry["group"] = _members(entry["group"], ranks, parallel, named)
    if not entries:
        work["parallel"] = parallel and parallel.model_dump(exclude=set(Parallel.TESTED))
    return work


@lru_cache(maxsize=256)
def _members(group: str, ranks: int, parallel: Parallel | None, named: str) -> str:
    """The ranks that a group's name stands for. How the cluster joins them is not work."""
    level = {"name": "world", "size": ranks, "topology": "switch", "bandwidth": "1 GB/s"}
    groups = _parser("groups").validate_python(json.loads(named))
    members = Directory(Cluster.parse({"levels": [level]}), parallel, groups).ranks(group)
    count, size = members.shape
    if size == ranks:
        return "world"
    first = ", ".join(map(str, members[0, :8])) + ", ..." * (size > 8)
    digest = f" ({crc32(members.astype(np.int64).tobytes()):08x})" if count > 1 or size > 8 else ""
    return f"{count:,} of {size:,} ranks, [{first}]{digest}" if digest else f"ranks [{first}]"


def _without(data: Any, paths: Sequence[tuple[str, ...]]) -> Any:
    """A copy without these keys. A path applies to each entry of a list."""
    if paths and isinstance(data, list):
        return [_without(entry, paths) for entry in data]
    if not paths or not isinstance(data, dict):
        return data
    return {
        key: _without(value, [path[1:] for path in paths if path[0] == key])
        for key, value in data.items()
        if (key,) not in paths
    }


@cache
def _parser(section: str) -> TypeAdapter[Any]:
    return TypeAdapter(Scenario.keys_by_name()[section])


def _work_sections(workload: str) -> tuple[str, ...]:
    return workload, "parallel", "groups"


def _path(name: str) -> tuple[str, ...]:
    return tuple(name.split("."))
