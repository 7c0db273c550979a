"""Result files: Parquet, with the format version, the package version and the scenario in the metadata."""

import hashlib
import json
from array import array
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sim.base.errors import InputError, quoted
from sim.base.outputs import Kind, Output
from sim.base.units import MIB
from sim.base.version import __version__

if TYPE_CHECKING:
    from sim.scenario.study import Study

FORMAT_VERSION = 1
METADATA_KEY = b"omnipipe"
MAX_SECTION_BYTES = MIB

_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}


class Results(NamedTuple):
    table: Any
    """An Arrow table, with a row per point in sweep order."""
    metadata: dict[str, Any]
    """`format_version`, `package_version`, `name`, `workload`, `swept`, `axes`, `scenario` and `settings`.

    `swept` gives each swept key's kind, in column order: `size` (bytes), `rate` (bytes per second),
    `time` (seconds), `float`, `text` or `other`.
    """


def mark_of(path: Path) -> dict[str, Any]:
    """Our metadata in a Parquet file. It is empty for any other file."""
    try:
        with pa.OSFile(str(path)) as source:
            return dict(json.loads(pq.read_schema(source).metadata[METADATA_KEY]))
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
        return {}


def _is_result(path: Path) -> bool:
    return "swept" in mark_of(path)


def _as_baseline(path: Path) -> str | None:
    return (
        "this file is a baseline, which `omnipipe check --update` renews"
        if "source" in mark_of(path)
        else None
    )


RESULT = Kind(
    "a result that omnipipe wrote", lambda path: _is_result(path) and not _as_baseline(path), _as_baseline
)
BASELINE = Kind("a baseline that omnipipe wrote", _is_result)  # Any result can serve as a baseline.


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_results(path: str | PathLike[str]) -> Results:
    """A result file of this format or an earlier one. Anything else is an `InputError`."""
    file = str(path)
    try:
        with Path(path).open("rb") as stream:
            is_parquet = stream.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=file) from None
    if not is_parquet:
        raise InputError("this is not a Parquet file; give one that `omnipipe run` wrote", file=file)
    try:
        with pa.OSFile(file) as source:
            parquet = pq.ParquetFile(source, page_checksum_verification=True)
            metadata = _metadata_of(parquet.schema_arrow, file)
            return Results(parquet.read(), metadata)
    except (pa.ArrowException, OSError, UnicodeError):
        raise InputError("the file is cut short or damaged; run its scenario again", file=file) from None


def _metadata_of(schema: Any, file: str) -> dict[str, Any]:
    try:
        metadata: dict[str, Any] = json.loads((schema.metadata or {})[METADATA_KEY])
        if metadata["format_version"] > FORMAT_VERSION:
            version = f"format {metadata['format_version']}, from omnipipe {metadata.get('package_version')}"
            message = f"the file has {version}, and this version reads up to {FORMAT_VERSION}; upgrade"
            raise InputError(message, file=file)
        missing = [name for name in (*metadata["swept"], "status", "time_us") if name not in schema.names]
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        message = "this Parquet file lacks omnipipe's metadata; give one as `omnipipe run` wrote it"
        raise InputError(message, file=file) from None
    if missing:
        raise InputError(f"the column {quoted(missing[0])} is missing; run the scenario again", file=file)
    return metadata


def schema_of(columns: Mapping[str, type], **about: Any) -> Any:
    """The Arrow schema of a result. Its metadata holds the versions and `about`, as JSON."""
    metadata = {"format_version": FORMAT_VERSION, "package_version": __version__, **about}
    fields = [(name, _TYPES[kind]) for name, kind in columns.items()]
    return pa.schema(fields, {METADATA_KEY: json.dumps(metadata, default=str)})


def batch_of(rows: Sequence[Mapping[str, Any]], schema: Any) -> Any:
    """The rows as an Arrow batch. A cell that a row lacks is null."""
    names = schema.names
    return batch_of_cells([list(map(row.get, names)) for row in rows], schema)


def batch_of_cells(rows: Sequence[Sequence[Any]], schema: Any) -> Any:
    """As `batch_of`, for rows that list their cells in the schema's order."""
    arrays = [_array([row[at] for row in rows], kind) for at, kind in enumerate(schema.types)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def write_batches(output: Output, schema: Any, batches: Iterable[Any]) -> str:
    """Replace the file, atomically. Returns the SHA-256 of what was written, whatever is there by now."""
    with output.replacing() as draft:
        with pq.ParquetWriter(draft, schema, compression="zstd", write_page_checksum=True) as writer:
            for batch in batches:
                writer.write(batch)
        return digest_of(draft)


def _array(cells: list[Any], kind: Any) -> Any:
    # From buffers, because `pa.array` imports pandas, which takes longer than a whole small run.
    present = _bits([cell is not None for cell in cells]) if None in cells else None
    if kind == _TYPES[str]:
        texts = [(cell or "").encode(errors="replace") for cell in cells]
        buffers: list[Any] = [array("i", accumulate(map(len, texts), initial=0)), b"".join(texts)]
    elif kind == _TYPES[bool]:
        buffers = [_bits(cells)]
    elif kind == _TYPES[int]:
        buffers = [array("q", [int(cell or 0) for cell in cells])]
    else:
        buffers = [array("d", [cell or 0 for cell in cells])]
    return pa.Array.from_buffers(kind, len(cells), [present, *map(pa.py_buffer, buffers)])


def _bits(flags: list[Any]) -> Any:
    return pa.py_buffer(np.packbits(np.array(flags, dtype=bool), bitorder="little"))


def about(study: "Study") -> dict[str, Any]:
    """The name, the workload, each swept key's kind and axis, the scenario and the settings."""
    return {
        "name": study.name,
        "workload": study.workload_key,
        "swept": {name: swept.key.kind for name, swept in study.sweep.keys.items()},
        "axes": [
            [name for name, swept in study.sweep.keys.items() if swept.axis == axis]
            for axis in range(len(study.sweep.lengths))
        ],
        "scenario": _resolved(study),
        "written": {key: study.written[key] for key in ("cluster", "parallel") if key in study.written},
        "settings": study.settings,
        **({"before_factors": _before_factors(study)} if study.multiplied_sections else {}),
    }


def _before_factors(study: "Study") -> dict[str, Any]:
    """The sections that factors such as 2x apply to. In `scenario` they are already multiplied."""
    texts = {
        key: json.dumps(study.data.get(key), default=lambda each: getattr(each, "written", each.__str__)())
        for key in study.multiplied_sections
    }
    return {key: json.loads(text) for key, text in texts.items() if len(text) <= MAX_SECTION_BYTES}


def _resolved(study: "Study") -> dict[str, Any]:
    """The first valid point, with the contents of the files that it names, and the sweep as written."""
    for point in study.sweep.samples():
        try:
            sections = study.scenario(point).written()
        except InputError:
            continue
        small = {
            key: study.written.get(key) if len(json.dumps(section)) > MAX_SECTION_BYTES else section
            for key, section in sections.items()
        }
        return small | {key: value for key, value in study.written.items() if key == "sweep"}
    return dict(study.written)
