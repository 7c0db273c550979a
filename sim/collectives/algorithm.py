"""The `algorithm` section of a scenario."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from math import isfinite
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, PlainSerializer, PlainValidator, model_validator

from sim.base.documents import Document, as_text
from sim.base.errors import InputError, quoted, refuse_past_limit
from sim.base.operations import ROOTED_OPS, SHARDED_OPS
from sim.base.plugins import ALGORITHM, is_plugin, pick_name
from sim.base.spec import Count, Number, Size, Spec, one_of, pick
from sim.cluster.engines import ENGINES
from sim.collectives.hccl_algo import bare_setting, parse_hccl_algo
from sim.collectives.nccl_settings import checked
from sim.collectives.schedule_file import ScheduleFile, read_schedule_file
from sim.collectives.templates import TEMPLATES, LevelNames
from sim.collectives.templates.chunked import MAX_CHUNKS


class Kind(NamedTuple):
    """An algorithm's registration."""

    module: str
    """The module with `build`, and with `why_not` if it refuses further requests. It loads on first use."""
    keys: tuple[str, ...] = ()
    ops: tuple[str, ...] | None = None
    """The operations that it performs, if not all."""
    needs_grid: bool = False
    sees_rank_bytes: bool = False
    """Whether it is handed `all_gather_v` and `reduce_scatter_v`. If not, it builds for equal blocks."""


_HOME = "sim.collectives.algorithms"
_EXECUTOR_KEYS = ("levels", "engine", "symmetric_memory")
_SLICING_KEYS = ("slicing", "max_steps", "alignment", "planning_bandwidth", "outer_overlap")
_OMNIPIPE_OPS = (*SHARDED_OPS, "scatter", *ROOTED_OPS)

ALGORITHMS = {
    "hierarchical": Kind(f"{_HOME}.hierarchical", ("levels", "chunks", "merge", "fused")),
    "ahc": Kind(f"{_HOME}.ahc", ("levels", "merge", "fused"), SHARDED_OPS),
    "ahc_broke": Kind(f"{_HOME}.ahc", ("levels", "merge", "fused"), SHARDED_OPS),
    "omnipipe": Kind(
        f"{_HOME}.omnipipe", (*_EXECUTOR_KEYS, *_SLICING_KEYS, "batched"), _OMNIPIPE_OPS, needs_grid=True
    ),
    "pipeline": Kind(f"{_HOME}.pipeline", ops=(*SHARDED_OPS, "all_to_all"), needs_grid=True),
    "multipath": Kind(f"{_HOME}.multipath", ops=SHARDED_OPS, needs_grid=True),
    "flat": Kind(f"{_HOME}.executors", (*_EXECUTOR_KEYS, "chunks")),
    "sequence": Kind(f"{_HOME}.executors", _EXECUTOR_KEYS, needs_grid=True),
    "parallel": Kind(f"{_HOME}.executors", (*_EXECUTOR_KEYS, "split_ratio"), needs_grid=True),
    "concurrent": Kind(f"{_HOME}.executors", _EXECUTOR_KEYS, needs_grid=True),
    "hccl": Kind(f"{_HOME}.hccl", ("hccl_algo", "engine", "symmetric_memory"), sees_rank_bytes=True),
    "nccl": Kind(f"{_HOME}.nccl", ("nccl_algo", "nccl_proto")),
    "msccl": Kind(f"{_HOME}.programs.msccl", ("file",), sees_rank_bytes=True),
    "best": Kind(f"{_HOME}.best", sees_rank_bytes=True),
}

_ALIASES = {"sole": "flat"}
BUILT_IN_NAMES = (*ALGORITHMS, *_ALIASES)
_PLUGIN = Kind(f"{_HOME}.programs.plugin", sees_rank_bytes=True)

_NCCL_CHOICE = re.compile(r"nccl +(?:(\w+)/(\w+)|PXN|SendRecv)", re.I)
"""What `algorithm_used` says of NCCL. The last two have no alternative, so they pin nothing."""
_NEEDS_QUOTES = re.compile(r"[][{},#]|: ")

_TEMPLATE_ALIASES = {"H-D_R": "rhd", "halving_doubling": "rhd", "fullmesh": "mesh"}


def _pick_name(name: object) -> str:
    return _ALIASES.get(str(name).lower()) or pick_name(ALGORITHM, name, ALGORITHMS)


def _parse_levels(value: object) -> LevelNames:
    def template(name: object) -> str:
        return pick("level algorithm", name, TEMPLATES, _TEMPLATE_ALIASES)

    if isinstance(value, Mapping | list | tuple) and not value:
        raise InputError("expected at least one algorithm, such as [mesh, nhr]")
    if isinstance(value, Mapping):
        return tuple((str(level), template(name)) for level, name in value.items())
    if isinstance(value, list | tuple):
        return tuple(template(name) for name in value)
    return None if value is None else template(value)


def _format_levels(levels: Any) -> Any:
    if isinstance(levels, tuple):
        return list(levels) if isinstance(levels[0], str) else dict(levels)
    return levels


def _parse_planning_bandwidth(value: object) -> str | tuple[float, ...]:
    if isinstance(value, str):
        return value
    figures = value if isinstance(value, list | tuple) else ()
    if not figures or not all(
        isinstance(f, int | float) and not isinstance(f, bool) and isfinite(f) and f > 0 for f in figures
    ):
        raise InputError(
            f"expected `links`, a table's name, or a bare figure above 0 per level, got {quoted(value)}"
        )
    return tuple(float(figure) for figure in figures)


def _check_hccl_algo(text: str) -> str:
    parse_hccl_algo(text)
    return bare_setting(text)


class Algorithm(Spec):
    """An algorithm and its settings. A bare name, or an HCCL_ALGO string, will do for the whole section."""

    name: Annotated[
        str,
        PlainValidator(_pick_name, json_schema_input_type=Annotated[str, Field(examples=list(ALGORITHMS))]),
    ]
    levels: Annotated[
        LevelNames,
        PlainValidator(_parse_levels, json_schema_input_type=str | list[str] | dict[str, str] | None),
        PlainSerializer(_format_levels),
    ] = None
    chunks: Count | None = None
    merge: Count = 1
    """How many of the innermost levels form one line. It runs the template of the outermost of them."""
    fused: bool = False
    """Whether writes add as they land and reach the user's memory, so that nothing is copied in or out."""
    slicing: str = "hccl"
    max_steps: Count | None = None
    alignment_bytes: Size = Field(512, alias="alignment")
    planning_bandwidth: Annotated[
        str | tuple[float, ...],
        PlainValidator(_parse_planning_bandwidth, json_schema_input_type=str | list[float]),
        PlainSerializer(lambda value: value if isinstance(value, str) else list(value)),
    ] = "links"
    outer_overlap: bool = True
    batched: bool = False
    engine: Annotated[str, one_of("engine", ENGINES)] = "aicpu"
    symmetric_memory: bool = False
    split_ratio: Number | None = Field(None, ge=0, le=1)
    hccl_algo: Annotated[str, AfterValidator(_check_hccl_algo)] | None = None
    nccl_algo: Annotated[str, AfterValidator(lambda text: checked("nccl_algo", text))] | None = None
    nccl_proto: Annotated[str, AfterValidator(lambda text: checked("nccl_proto", text))] | None = None
    file: (
        Annotated[
            ScheduleFile,
            PlainValidator(lambda name: read_schedule_file(name), json_schema_input_type=str),
            PlainSerializer(ScheduleFile.written),
        ]
        | None
    ) = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        if data.lstrip().startswith("{") or " #" in data:  # A cell of `algorithm_used`, given from Python.
            try:
                data = Document(data, "algorithm").data
            except InputError as error:
                raise InputError(error.message) from None
            if not isinstance(data, str):
                return data
        if pinned := _NCCL_CHOICE.fullmatch(data):
            return {"name": "nccl", "nccl_algo": pinned[1], "nccl_proto": pinned[2]}
        if ":" in data or "=" in data or "{" in data:
            return {"name": "hccl", "hccl_algo": _check_hccl_algo(data)}
        if data.lower() in TEMPLATES and not is_plugin(ALGORITHM, data):
            raise InputError(
                f"{data} is an algorithm for one level; write {{name: flat, levels: {data}}} "
                f"or {{name: hierarchical, levels: {data}}}"
            )
        return {"name": _pick_name(data)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        own_keys = self.kind.keys
        for field, info in type(self).model_fields.items():
            key = info.alias or field
            is_default = getattr(self, field) == info.default or (key == "chunks" and self.chunks == 1)
            if key != "name" and key not in own_keys and not is_default:
                users = " or ".join(name for name, kind in ALGORITHMS.items() if key in kind.keys)
                raise InputError(f"{self.name} has no use for this key; remove it, or use {users}", key=key)
        if self.name == "msccl" and self.file is None:
            raise InputError("msccl needs a schedule; write {name: msccl, file: ring.xml}", key="file")
        refuse_past_limit(self.chunks or 1, MAX_CHUNKS, "chunks", key="chunks")
        if self.alignment_bytes < 1:
            raise InputError("an alignment is at least 1 B, got 0", key="alignment")
        levels = self.levels
        if self.name == "flat" and isinstance(levels, tuple) and (levels[1:] or levels[0] not in TEMPLATES):
            raise InputError("flat runs one algorithm over the whole group; give one name", key="levels")
        chunked = [name for name, template in TEMPLATES.items() if template.chunked_ops]
        if self.name == "flat" and (self.chunks or 1) > 1 and not set(self.templates) & set(chunked):
            message = f"flat has no use for this key, unless `levels` is one of {', '.join(chunked)}"
            raise InputError(f"{message}; remove it, or use hierarchical", key="chunks")
        return self

    @property
    def kind(self) -> Kind:
        return ALGORITHMS.get(self.name, _PLUGIN)

    @property
    def templates(self) -> list[str]:
        """The names of the templates in `levels`, in whichever form it is written."""
        entries = [self.levels] if isinstance(self.levels, str) else self.levels or ()
        return [entry if isinstance(entry, str) else entry[1] for entry in entries]

    def __str__(self) -> str:
        """The algorithm as one line of a scenario."""
        return _line_of(self)


@lru_cache(maxsize=4096)
def _line_of(algorithm: Algorithm) -> str:
    keys = {
        key: json.dumps(value) if isinstance(value, str) and _NEEDS_QUOTES.search(value) else value
        for key, value in algorithm.written().items()
    }
    return algorithm.name if len(keys) == 1 else as_text(keys)
