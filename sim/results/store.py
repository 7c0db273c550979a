"""Result files: Parquet, with the format version, the package version and the scenario in the metadata."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sim.base.files import replacing
from sim.base.version import __version__

FORMAT_VERSION = 1
METADATA_KEY = b"omnipipe"

_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: pa.string()}


def schema_of(columns: Mapping[str, type], **about: Any) -> Any:
    """`about` joins the versions in the file's metadata, as JSON."""
    metadata = {"format_version": FORMAT_VERSION, "package_version": __version__, **about}
    fields = [(name, _TYPES[kind]) for name, kind in columns.items()]
    return pa.schema(fields, {METADATA_KEY: json.dumps(metadata, default=str)})


def batch_of(rows: Sequence[Mapping[str, Any]], schema: Any) -> Any:
    """The rows as an Arrow batch. A cell that a row lacks is null."""
    arrays = [_array([row.get(field.name) for row in rows], field.type) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def write_batches(path: Path, schema: Any, batches: Iterable[Any]) -> None:
    """Replace the file, atomically."""
    with replacing(path) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write(batch)


def _array(cells: list[Any], kind: Any) -> Any:
    # From buffers, because `pa.array` imports pandas, which takes longer than a whole small run.
    present = np.packbits(np.array([cell is not None for cell in cells], dtype=bool), bitorder="little")
    if kind == pa.string():
        texts = [(cell or "").encode(errors="replace") for cell in cells]
        buffers = [np.cumsum([0, *map(len, texts)], dtype=np.int32), b"".join(texts)]
    elif kind == pa.bool_():
        buffers = [np.packbits(np.array(cells, dtype=bool), bitorder="little")]
    else:
        buffers = [np.array([cell or 0 for cell in cells], np.int64 if kind == pa.int64() else np.float64)]
    return pa.Array.from_buffers(kind, len(cells), [pa.py_buffer(part) for part in (present, *buffers)])
