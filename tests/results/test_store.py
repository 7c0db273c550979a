import json
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import sim
from sim.results.compare import json_lines
from sim.results.paths import file_stem, move_to_new_name
from sim.results.store import batch_of, read_results, schema_of
from tests.sweeps import fresh_folder, made_up, saved, scenario  # noqa: F401

FORMAT_1 = Path(__file__).parents[1] / "data" / "results" / "format-1.parquet"

ROWS = st.lists(
    st.fixed_dictionaries(
        {},
        optional={
            "i": st.integers(-(2**63), 2**63 - 1),
            "f": st.floats(allow_nan=False, allow_infinity=False),
            "b": st.booleans(),
            "s": st.text(),
        },
    ),
    max_size=10,
)


@given(ROWS)
def test_rows_survive_arrow_and_json(rows):
    batch = batch_of(rows, schema_of({"i": int, "f": float, "b": bool, "s": str}))
    batch.validate(full=True)
    expected = [{name: row.get(name) for name in "ifbs"} for row in rows]
    assert batch.to_pylist() == expected
    assert json.loads(f"[{''.join(json_lines(pa.Table.from_batches([batch])))}]") == expected


def test_the_committed_format_1_file_is_still_read():
    table, metadata = read_results(FORMAT_1)
    assert metadata["format_version"] == 1 and metadata["name"] == "format-1"
    assert metadata["swept"] == {"collective.size": "size", "algorithm": "other"}
    assert table["status"].to_pylist() == ["ok", "ok", "invalid"] * 2
    # Four ranks on a mesh gather S/4 from each peer at once: 1 us + S/4 / (50 GB/s).
    assert table["time_us"].to_pylist()[::3] == pytest.approx([1 + 5, 1 + 20])
    assert sim.compare(FORMAT_1, by="algorithm").sides[1].compared == 2
    assert sim.check(metadata["scenario"], FORMAT_1, tolerance=0)


def test_pandas_and_duckdb_see_proper_types():
    sweep = {
        "collective.size": ["1 MiB"],
        "cluster.levels.pod.bandwidth": ["200 Gb/s"],
        "cluster.levels.pod.latency": ["5 us"],
        "algorithm": ["omnipipe", "=1+1"],
    }
    frame = sim.run(scenario(sweep=sweep), out="out.parquet")
    assert_frame_equal(pd.read_parquet("out.parquet"), frame)
    relation = duckdb.sql("from 'out.parquet'")
    types = dict(zip(relation.columns, map(str, relation.types), strict=True))
    assert [types[name] for name in sweep] == ["BIGINT", "DOUBLE", "DOUBLE", "VARCHAR"]
    assert (types["time_us"], types["streams"]) == ("DOUBLE", "BIGINT")
    assert relation.fetchall()[1][:5] == (2**20, 25e9, 5e-6, "=1+1", "invalid")


def test_the_metadata_runs_again_without_the_files():
    file = saved(scenario(cluster=saved(scenario()["cluster"], "cluster.yaml")))
    frame = sim.run(file, out="out.parquet", settings={"collective.op": "all_reduce"})
    Path("cluster.yaml").unlink()
    metadata = read_results("out.parquet").metadata
    assert_frame_equal(sim.run(metadata["scenario"], settings=metadata["settings"]), frame)


def test_files_that_are_no_results_are_refused():
    whole = FORMAT_1.read_bytes()
    Path("cut").write_bytes(whole[:-20])
    Path("flipped").write_bytes(whole[:40] + bytes([whole[40] ^ 1]) + whole[41:])
    Path("text").write_text("a,b")
    pq.write_table(pa.table({"a": [1]}), "foreign")
    made_up("newer", [], format_version=2)
    causes = {
        "cut": "cut short",
        "flipped": "damaged",
        "text": "not a Parquet",
        "foreign": "lacks omnipipe's metadata",
        "newer": "format 2",
        "absent": "No such file",
        ".": "directory",
    }
    for file, cause in causes.items():
        with pytest.raises(sim.InputError, match=cause):
            read_results(file)


@given(st.text(), st.text())
def test_names_give_distinct_files_in_one_folder(first, second):
    stem = file_stem(first)
    assert Path(stem).name == stem and stem[0] != "." and len(stem.encode()) < 200
    assert (stem == file_stem(second)) == (first == second)


def test_a_new_name_overwrites_nothing(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda _: "now")
    for text in "ab":
        Path("draft").write_text(text)
        move_to_new_name(Path("draft"), "study")
    texts = {file.name: file.read_text() for file in Path().iterdir()}
    assert texts == {"study-now.parquet": "a", "study-now_2.parquet": "b"}
