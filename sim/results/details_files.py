"""Detail tables on disk: `NAME.TABLE.parquet` beside `NAME.parquet`, stamped with that file's digest."""

import glob
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sim.base.outputs import Kind, guard
from sim.base.types import Row
from sim.results.store import batch_of, digest_of, mark_of, schema_of

_BATCH_ROWS = 16_384


class ResultFile(NamedTuple):
    """A result as one run wrote it. Another run may have replaced the file since."""

    path: Path
    sha256: str


def path_of(out: Path, table: str) -> Path:
    return out.with_name(f"{_stem(out)}.{table}.parquet")


def _stem(out: Path) -> str:
    return out.name.removesuffix(".parquet")


def stamp_of(path: Path) -> dict[str, Any] | None:
    """The metadata of a detail table; None for any other file."""
    metadata = mark_of(path)
    return metadata if {"table", "result_sha256"} <= metadata.keys() else None


DETAIL_TABLE = Kind("a detail table that omnipipe wrote", lambda path: bool(stamp_of(path)))


def tables_beside(out: Path) -> dict[Path, str]:
    """The detail tables under the name of a result file, each with the digest that it is stamped with."""
    return {
        path: stamp["result_sha256"]
        for path in out.parent.glob(f"{glob.escape(_stem(out))}.*.parquet")
        if (stamp := stamp_of(path)) and path == path_of(out, stamp["table"])
    }


def remove_stale_details(out: Path, keep: Collection[Path] = ()) -> None:
    """Delete the detail tables of an earlier result at `out`, and no other file."""
    for path, sha256 in tables_beside(out).items():
        if path not in keep and sha256 != digest_of(out):
            path.unlink(missing_ok=True)


def read_details(out: Path, table: str, point: int, columns: list[str] | None = None) -> Any:
    """A point's rows as an Arrow table; None unless the table was written for this very result file."""
    path = path_of(out, table)
    if (stamp := stamp_of(path)) is None or stamp["result_sha256"] != digest_of(out):
        return None
    try:
        with pa.OSFile(str(path)) as source:
            return pq.read_table(source, columns=columns, filters=[("point", "=", point)])
    except (pa.ArrowException, OSError):
        return None


def columns_of(swept: Mapping[str, type], own: Mapping[str, type]) -> dict[str, type]:
    """The point and the swept keys, then a table's own columns."""
    leading = {"point": int, **swept}
    return {**leading, **own, **leading}


class DetailWriter(ExitStack):
    """Writes rows as they come. No table appears under its name until the context is left without error."""

    def __init__(
        self,
        result: ResultFile,
        swept: Mapping[str, type],
        tables: Mapping[str, Mapping[str, type]],
        force: bool,
    ) -> None:
        super().__init__()
        self._out, self._swept, self._declared, self._force = result.path, swept, tables, force
        self._stamp = {"result_file": result.path.name, "result_sha256": result.sha256}
        self._waiting: dict[str, list[Row]] = {table: [] for table in tables}
        self._writers: dict[str, Any] = {}

    def add(self, table: str, row: Row) -> None:
        """A table that was not declared takes its columns from its first rows."""
        rows = self._waiting.setdefault(table, [])
        rows.append(row)
        if len(rows) == _BATCH_ROWS:
            self._flush(table)

    def add_batch(self, table: str, batch: Any) -> None:
        """Rows of a declared table that are in Arrow form already, in the order of `columns_of`."""
        self._writer(table).write(batch)

    def finish(self) -> list[Path]:
        for table in self._waiting:
            self._flush(table)
        return [path_of(self._out, table) for table in self._waiting]

    def _flush(self, table: str) -> None:
        rows, writer = self._waiting[table], self._writer(table)
        if rows:
            writer.write(batch_of(rows, writer.schema))
            rows.clear()

    def _writer(self, table: str) -> Any:
        if table not in self._writers:
            self._writers[table] = self._open(table, self._waiting[table])
        return self._writers[table]

    def _open(self, table: str, rows: list[Row]) -> Any:
        output = guard(path_of(self._out, table), DETAIL_TABLE, force=self._force)
        own = self._declared.get(table) or {name: _type_of(name, rows) for name in rows[0]}
        schema = schema_of(columns_of(self._swept, own), table=table, **self._stamp)
        draft = self.enter_context(output.replacing(like=self._out))
        return self.enter_context(pq.ParquetWriter(draft, schema, compression="zstd"))


def _type_of(name: str, rows: list[Row]) -> type:
    """A time is a float even where its first cells are whole or missing."""
    types = {type(row.get(name)) for row in rows} & {bool, int, float, str}
    return types.pop() if len(types) == 1 and not name.endswith("_us") else float
