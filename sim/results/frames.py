"""Results as DataFrames. A frame carries its scenario in `attrs`, which filtering and sorting keep."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sim.base.errors import InputError, quoted
from sim.base.version import __version__
from sim.results.store import Results, about
from sim.scenario.keys import parse_key
from sim.scenario.scenario import WORKLOADS
from sim.scenario.study import Study

if TYPE_CHECKING:
    import pandas as pd

_ATTRIBUTE = "omnipipe"
_COMMON_TEXTS = ("status", "message", "algorithm_used")


def frame_of(table: Any, study: Study) -> "pd.DataFrame":
    """The study's Arrow table as a DataFrame.

    The scenario is kept as JSON, since pandas copies `attrs` at each operation and saves them with the frame.
    Resolving it would slow a small run, so that is done now only if it names files, which may change.
    """
    frame: pd.DataFrame = table.to_pandas(use_threads=False)
    kept = about(study) if study.files else {"given": [{"name": study.name} | study.written, study.settings]}
    with suppress(TypeError):  # A mapping whose keys JSON cannot hold.
        frame.attrs[_ATTRIBUTE] = json.dumps(
            {"package_version": __version__, "name": study.name} | kept, default=_plain
        )
    return frame


def _plain(value: object) -> object:
    return list(value) if isinstance(value, range) else str(value)


def name_of(frame: "pd.DataFrame") -> str | None:
    """The name of the frame's scenario, if it has one."""
    name = json.loads(frame.attrs.get(_ATTRIBUTE, "{}")).get("name")
    return None if name == "scenario" else name


def results_of(frame: "pd.DataFrame") -> Results:
    """A frame's rows, with its metadata. If it has lost its scenario, the columns tell what they can."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    frame = frame.loc[:, ~frame.columns.duplicated()].rename(columns=str)
    if "time_us" not in frame or frame["time_us"].dtype.kind not in "fiu":
        raise InputError(f"expected the numbers `time_us` of sim.run among the columns {quoted([*frame])}")
    if frame.empty:
        raise InputError("the DataFrame has no rows")
    metadata = json.loads(frame.attrs.get(_ATTRIBUTE, "{}"))
    if given := metadata.pop("given", None):
        with suppress(InputError):  # A plug-in may be missing here.
            metadata |= json.loads(json.dumps(about(Study(*given)), default=_plain))
    workload = metadata.get("workload") or _workload_of(frame)
    swept = _swept(frame, metadata.get("swept", {}), workload)
    if "status" not in frame:
        frame = frame.assign(status=frame["time_us"].notna().map({True: "ok", False: "failed"}))
    texts = {
        str(name): frame[name].astype("string") for name in frame if frame[name].dtype.kind not in "biuf"
    }
    frame = frame.assign(**texts)
    frame.attrs = {}
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    plain = [pa.field(f.name, pa.string()) if f.name in texts else f for f in table.schema]
    return Results(table.cast(pa.schema(plain)), metadata | {"workload": workload, "swept": swept})


def _workload_of(frame: "pd.DataFrame") -> str:
    """The workload with the most of its own columns here; of equals, the one that lacks the fewest."""
    own = {key: set(workload.COLUMNS) for key, workload in WORKLOADS.items()}
    return max(own, key=lambda key: (len(own[key] & set(frame)), -len(own[key])))


def _swept(frame: "pd.DataFrame", known: dict[str, str], workload: str) -> dict[str, str]:
    """The kinds of the columns that tell rows apart: scenario keys, and labels that the user has added."""
    kinds = {}
    for name in map(str, frame.columns):
        is_text = frame[name].dtype.kind not in "biuf" and frame[name].notna().any()
        if name in known:
            kinds[name] = known[name]
        elif name not in (*_COMMON_TEXTS, *WORKLOADS[workload].COLUMNS):
            try:
                kinds[name] = parse_key(name).kind
            except InputError:
                kinds |= {name: "text"} if is_text else {}
    return kinds
