"""The readers here follow the plug-ins' rules, and share nothing with the writers."""

import json
from pathlib import Path

import pytest

import sim
from tests.sweeps import fresh_folder, omnipipe, saved  # noqa: F401

# ruff: noqa: F811

SIZES = [1024, 48 << 10, 3 << 20, 100 << 20, 6 << 30]
UNSWEPT = [512, 1 << 17, 1 << 24, 1 << 34]

NCCL_ALGORITHMS = {
    "ring": "Ring",
    "tree": "Tree",
    "nvls": "NVLS",
    "nvls_tree": "NVLSTree",
    "pat": "PAT",
    "collnet_direct": "CollNetDirect",
    "collnet_chain": "CollNetChain",
}
NCCL_OPS = ("allreduce", "allgather", "reducescatter", "broadcast", "reduce")
HCCL_OPS = {"all_reduce": "allreduce", "all_gather": "allgather", "reduce_scatter": "reduce_scatter"}
HCCL_TEMPLATES = {
    "all_reduce": ["meshoneshot", "meshtwoshot", "meshchunktwoshot", "meshconcur", "nhr"],
    "all_gather": ["mesh", "meshconcur", "nhr"],
    "reduce_scatter": ["mesh", "meshconcur", "meshchunk", "nhr", "nhrmultilink"],
}


def nccl_picks(op, size, nodes, ranks):
    for line in Path("rules").read_bytes().decode().split("\n"):
        assert len(line) < 255 and "\r" not in line
        if line and not line.startswith("#"):
            name, least, most, algorithm, protocol, channels, *group = line.split(",")
            assert name in NCCL_OPS and protocol in ("simple", "ll", "ll128") and int(most) < 2**64
            assert channels == "0", "-1 would force one channel"
            is_group = all(int(field) in (-1, own) for field, own in zip(group, (nodes, ranks), strict=True))
            if name == op.replace("_", "") and int(least) <= size <= int(most) and is_group:
                return {"name": "nccl", "nccl_algo": NCCL_ALGORITHMS[algorithm], "nccl_proto": protocol}
    return None


def hccl_picks(op, size, ranks, npus_per_server=8, data_type="bfp16"):
    data = json.loads(Path("rules").read_text())
    assert data.keys() == {"version", "op_types"} and data["version"] == 1
    assert all(
        name in HCCL_OPS.values() and [*each] == ["rules"] and each["rules"]
        for name, each in data["op_types"].items()
    )
    call = {
        "ranks": ranks,
        "bytes": size // ranks if op == "all_gather" else size,
        "npus_per_server": npus_per_server,
    }
    for rule in data["op_types"][HCCL_OPS[op]]["rules"]:
        match = rule["match"]
        assert match["min_ranks"] <= match["max_ranks"] and match["min_bytes"] <= match["max_bytes"] < 2**64
        assert (rule["engine"], rule["executor"], rule["cost"]) == ("aicpu", "sole", 0)
        fits = all(
            match.get(f"min_{key}", 0) <= own <= match.get(f"max_{key}", own) for key, own in call.items()
        )
        if fits and match.get("data_type", data_type) == data_type:
            return rule["template"]
    return None


def times_us(cluster, op, algorithms):
    """By size, the time of each algorithm. It is NaN for one that cannot run."""
    sweep = {"collective.size": SIZES + UNSWEPT, "algorithm": algorithms}
    rows = sim.run({"cluster": cluster, "collective": {"op": op, "size": 1}, "sweep": sweep}, jobs=1)
    return dict(zip(SIZES + UNSWEPT, rows.time_us.to_numpy().reshape(-1, len(algorithms)), strict=True))


def export(omnipipe, form, cluster, op="all_reduce", *options, **sweep):
    data = {
        "cluster": cluster,
        "collective": {"op": op, "size": 1},
        "sweep": {"collective.size": SIZES} | sweep,
    }
    return omnipipe("tune", saved(data), "--export", form, "--out", "rules", "--jobs", 1, *options)


@pytest.mark.parametrize(("op", "nodes"), [("all_reduce", 1), ("all_reduce", 4), ("reduce_scatter", 2)])
def test_nccls_reader_picks_the_winner_at_every_size(omnipipe, op, nodes):
    cluster = {"preset": "dgx-h100", "nodes": nodes}
    outcome = export(omnipipe, "nccl-tuner", cluster, op)
    assert outcome.status == 0 and "outside what NCCL can be told to run would gain" in outcome.out
    pairs = [
        {"name": "nccl", "nccl_algo": name, "nccl_proto": protocol}
        for name in NCCL_ALGORITHMS.values()
        for protocol in ("simple", "ll", "ll128")
    ]
    for size, times in times_us(cluster, op, pairs).items():
        assert times[pairs.index(nccl_picks(op, size, nodes, 8 * nodes))] == pytest.approx(
            min(times[times > 0])
        )
    assert nccl_picks(op, 2**40, nodes, 8 * nodes) and not nccl_picks(op, 1024, nodes + 1, 8 * nodes)


@pytest.mark.parametrize("nodes", [1, 4])
@pytest.mark.parametrize("op", HCCL_OPS)
def test_hccls_reader_picks_the_winner_or_leaves_a_faster_choice_alone(omnipipe, op, nodes):
    cluster = {"preset": "atlas-950", "nodes": nodes}
    outcome = export(omnipipe, "hccl-tuner", cluster, op, "--json")
    names = [name for name in HCCL_TEMPLATES[op] if nodes == 1 or name.startswith("nhr")]
    found = times_us(cluster, op, [*(f"sole{{{name}}}" for name in names), "hccl"])
    for size, times in found.items():
        if picked := hccl_picks(op, size, 8 * nodes):
            assert times[names.index(picked)] == pytest.approx(min(times))
        else:
            assert times[-1] < min(times[:-1])
    best = times_us(cluster, op, ["best"])
    for each in json.loads(outcome.out)[0]["sizes"]:
        size = each["size_bytes"]
        assert each["outside_gain"] == pytest.approx(max(min(found[size]) / best[size][0], 1))


def test_groups_of_one_size_are_told_apart(omnipipe):
    together = {"cluster.nodes": [1, 2], "cluster.ranks_per_node": [8, 4]}
    assert export(omnipipe, "hccl-tuner", {"preset": "atlas-950"}, together=together).status == 0
    assert (hccl_picks("all_reduce", 1024, 8), hccl_picks("all_reduce", 1024, 8, 4)) == ("meshoneshot", "nhr")


def test_what_the_library_cannot_tell_apart_is_refused(omnipipe):
    level = {"name": "node", "size": 8, "topology": "switch", "bandwidth": "450 GB/s", "latency": "2 us"}
    swept = {"cluster.levels.node.latency": ["1 ns", "1 ms"]}
    outcome = export(omnipipe, "nccl-tuner", {"levels": [level]}, **swept)
    assert outcome.status == 2 and "depend on cluster.levels.node.latency" in outcome.err
    assert not Path("rules").exists()


def test_what_cannot_be_exported_says_why(omnipipe):
    cluster = {"preset": "dgx-h100", "nodes": 1}
    outcome = export(omnipipe, "nccl-tuner", cluster, "all_to_all")
    assert outcome.status != 0 and "no say in all_to_all" in outcome.err and not Path("rules").exists()
    assert "only on the 950" in export(omnipipe, "hccl-tuner", cluster).err
    assert "only on the 950" in export(omnipipe, "hccl-tuner", {"preset": "atlas-a2"}).err
    assert "does not run on the Ascend" in export(omnipipe, "nccl-tuner", {"preset": "atlas-a2"}).err
    assert "did you mean 'nccl-tuner'" in export(omnipipe, "nccl-tuned", cluster).err
    assert "--out FILE" in omnipipe("tune", "study.yaml", "--export", "nccl-tuner").err
    assert "--export" in omnipipe("tune", "study.yaml", "--out", "rules").err
