# ruff: noqa: F811
"""The Python calls give what the commands print."""

import json
from pathlib import Path

import pandas as pd
import pytest

import sim
from tests.sweeps import fresh_folder, omnipipe, saved  # noqa: F401

KEYS = {
    "cluster": {"preset": "atlas-a2", "nodes": 2},
    "parallel": {"tp": 4},
    "collective": {"op": "all_gather", "size": "8 MiB"},
    "sweep": {"algorithm": ["omnipipe", "hierarchical"]},
}


@pytest.mark.parametrize(
    ("call", "parameters", "command"),
    [
        ("plan", {}, "plan"),
        ("budget", {}, "budget"),
        ("budget", {"rank": 9, "deterministic": "strict"}, "budget --rank 9 --deterministic strict"),
        ("describe_groups", {"rank": 5, "kind": "dp"}, "groups --rank 5 --kind dp"),
    ],
)
def test_the_same_data_as_the_command(omnipipe, call, parameters, command):
    printed = omnipipe(*command.split(), saved(KEYS), "--json", "--set", "cluster.nodes=3")[1]
    assert getattr(sim, call)(KEYS, settings={"cluster.nodes": 3}, **parameters) == json.loads(printed)


def test_groups_need_no_workload():
    (answer,) = sim.describe_groups({"cluster": KEYS["cluster"], "parallel": {"tp": 8}}, kind="tp")
    assert answer["kinds"][0]["groups"] == [list(range(8)), list(range(8, 16))]


@pytest.mark.parametrize(
    ("call", "parameters", "place"),
    [
        ("budget", {"rank": 16}, "rank"),
        ("budget", {"rank": "0"}, "rank"),
        ("budget", {"aiv": "some"}, "aiv"),
        ("describe_groups", {"kind": "xp"}, "kind"),
        ("plan", {"settings": {"collective.size": "big"}}, "settings: collective.size"),
        ("plan", {"settings": ["collective.size=1"]}, "settings"),
        ("tune", {"jobs": 0}, "jobs"),
        ("run", {"trace_ranks": [0]}, "trace_ranks"),
        ("run", {"trace": "t.json", "trace_ranks": [-1]}, "trace_ranks"),
        ("run", {"trace": True}, "trace"),
        ("run", {"details": "folder"}, "details"),
    ],
)
def test_an_error_names_the_parameter(call, parameters, place):
    with pytest.raises(sim.InputError, match=f"^{place}: ") as caught:
        getattr(sim, call)(saved(KEYS), **parameters)
    assert "--" not in str(caught.value)
    assert [path.name for path in Path().iterdir()] == ["study.yaml"]


def test_details_and_a_trace_are_those_of_the_command(omnipipe):
    omnipipe(
        "run", saved(KEYS), "--out", "a.parquet", "--details", "--trace", "a.json", "--trace-ranks", "0,9"
    )
    files = sim.run("study.yaml", out="b.parquet", details=True, trace="b.json", trace_ranks=[0, 9]).attrs[
        "files"
    ]
    assert sorted(files) == sorted(f"b{path.name[1:]}" for path in Path().glob("a.*"))
    assert Path("a.json").read_text() == Path("b.json").read_text()
    assert pd.read_parquet("a.steps.parquet").equals(pd.read_parquet("b.steps.parquet"))


def test_only_details_need_a_result_file():
    sim.run(KEYS, trace="t.json", jobs=1)
    assert [path.name for path in Path().iterdir()] == ["t.json"]
    result, *tables = sim.run(KEYS, details=True, jobs=1).attrs["files"]
    assert Path(result).parent == Path("results")
    assert tables and all(table.startswith(result.removesuffix("parquet")) for table in tables)
