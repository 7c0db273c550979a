"""On a mesh of 4 with 10,000 B/us and 10 us, each half of an all-reduce takes 10 + size / 40,000 us."""

import random
from itertools import accumulate, combinations
from pathlib import Path

import pytest

import sim
from sim.engine.simulate import simulate
from sim.scenario.study import Study
from tests.reference import vectors

MB = 1_000_000
SCENARIOS = Path(__file__).parents[3] / "scenarios"
MESH = {"name": "server", "size": 4, "topology": "mesh", "bandwidth": "10 GB/s", "latency": "10 us"}
NETWORK = {"name": "net", "size": 3, "topology": "switch", "bandwidth": "2 GB/s", "latency": "20 us"}
ROWS = [
    {"name": name, "bytes": size * MB, "ready_us": ready}
    for name, size, ready in [("d", 8, 100), ("c", 4, 200), ("b", 4, 900), ("a", 2, 1000)]
]


def scenario(levels=(MESH,), device="ideal", more=(), **gradients):
    cluster = {"levels": list(levels), "device": device}
    return {"cluster": cluster, "gradients": {"profile": ROWS, **gradients}, **dict(more)}


def row(**keys):
    (only,) = sim.run(scenario(**keys)).itertuples()
    assert only.status == "ok", only.message
    return only


def bucket_rows(**keys):
    point = Study(scenario(**keys)).scenario(0)
    setting = point.setting()
    lowered = point.workload.lower(setting)
    return lowered.tables(simulate(lowered.operations, setting.network))["buckets"]


def column(name, **keys):
    return [bucket[name] for bucket in bucket_rows(**keys)]


@pytest.mark.parametrize(
    ("ends", "exposed_us"),
    [
        ([3], 20 + 900),
        ([1, 3], 20 + 300),  # The first bucket ends at 820, before the second is ready.
        ([2, 3], 900 + 820 + 120 - 1000),  # The second waits for the first.
        ([0, 1, 2, 3], 900 + 220 + 120 - 1000),
    ],
)
def test_the_split_decides_how_much_is_exposed(ends, exposed_us):
    result = row(split={"by_index": ends}, forward="0.5 ms")
    assert result.buckets == len(ends)
    assert (result.time_us, result.exposed_comm_us) == pytest.approx((1500 + exposed_us, exposed_us))


def test_a_row_per_bucket():
    first, second = bucket_rows(split={"by_index": [2, 3]}, forward="50 us")
    names = ("first_index", "last_index", "last_gradient", "size_bytes", "ready_us", "start_us", "end_us")
    assert [first[name] for name in names] == pytest.approx([0, 2, "b", 16 * MB, 950, 950, 1770])
    assert [second[name] for name in names] == pytest.approx([3, 3, "a", 2 * MB, 1050, 1770, 1890])


def test_all_gathers_follow_the_last_reduce_scatter():
    keys = {"split": {"by_index": [1, 3]}, "op": "reduce_scatter"}
    assert column("end_us", **keys) == pytest.approx([200 + 310, 1000 + 160])
    assert column("gather_end_us", **keys) == pytest.approx([1160 + 310, 1470 + 160])


def test_buckets_run_in_the_workloads_group():
    result = row(group="dp", more={"parallel": {"tp": 2}}, split={"by_index": [3]})
    assert result.exposed_comm_us == pytest.approx(2 * (10 + 9 * MB / 10_000))


def test_a_late_rank_delays_the_step_but_exposes_no_more():
    late = {"faults": {"late_ranks": [{"ranks": [1], "delay": "70 us"}]}}
    result = row(more=late, split={"by_index": [1, 3]})
    assert (result.time_us, result.exposed_comm_us) == pytest.approx((1070 + 320, 320))


def test_strategies_are_looked_up_by_the_workloads_group():
    strategies = sim.SplitStrategies()
    strategies.set_split_strategy_by_idx([0, 1, 3])
    strategies.set_split_strategy_by_size([100], group="dp")
    keys = {"split": strategies, "more": {"parallel": {"tp": 2}}}
    assert (row(**keys).buckets, row(**keys, group="dp").buckets) == (3, 1)
    with pytest.warns(UserWarning, match="tp gets the default"):
        assert column("last_index", **keys, group="tp") == sim.split_gradients([r["bytes"] for r in ROWS])


def test_force_size_rules_out_the_indices():
    assert (
        column("last_index", split={"by_index": [0, 3], "force_size": True}) == column("last_index") != [0, 3]
    )


def test_unknown_shapes_are_capped_by_the_devices_buffer():
    keys = {"split": {"by_size": [100], "unknown_shape": True}}
    assert column("last_index", **keys) == [3]
    # HCCL_BUFFSIZE is half the buffer, and the cap 1 MiB less: 8 MiB.
    assert column("last_index", **keys, device={"buffer": "18 MiB"}) == [0, 2, 3]


def test_many_segments_are_remarked_on():
    assert "9 segments" in row(profile=[MB] * 9, backward="1 ms", split={"by_index": list(range(9))}).message


def test_ddps_recorded_buckets():
    for recorded in vectors("gradient-split/ddp.jsonl"):
        buckets = bucket_rows(profile=recorded["profile"], split="ddp")
        assert [b["size_bytes"] for b in buckets] == recorded["ddp_bucket_bytes"]
        assert [b["last_index"] + 1 - b["first_index"] for b in buckets] == recorded["ddp_bucket_gradients"]


def test_ddps_first_bucket_is_small_only_by_default():
    assert column("last_index", split={"bucket_cap": 10 * MB}) == [1, 3]
    assert column("last_index", split={"bucket_cap": 8 * MB, "first_bucket": 1}) == [0, 2, 3]


def test_megatron_counts_elements_and_grows_with_the_group():
    keys = {"profile": [80 * MB] * 6, "backward": "1 ms", "split": "megatron"}
    assert column("last_index", **keys) == [1, 3, 5]
    assert column("last_index", **keys, dtype="bf16") == [0, 1, 2, 3, 4, 5]
    assert column("last_index", **keys, levels=[MESH | {"size": 60}]) == [2, 5]


def test_megatrons_distributed_optimizer_pads_and_sets_the_embedding_apart():
    profile = [{"name": name, "bytes": 4 * count} for name, count in zip("abec", (1, 321, 5, 5), strict=True)]
    keys = {"profile": profile, "backward": "1 ms", "op": "reduce_scatter", "levels": [NETWORK]}
    # The second starts at element 64 and so ends at 385. Buckets are multiples of lcm(3, 128) = 384.
    assert column("size_bytes", **keys, split={"shared_embedding": "e"}) == [4 * 768, 4 * 384, 4 * 384]


def test_backward_spreads_or_scales_the_ready_times():
    every = {"split": {"by_index": [0, 1, 2, 3]}}
    assert column("ready_us", **every, backward="2 ms") == pytest.approx([200, 400, 1800, 2000])
    untimed = [r["bytes"] for r in ROWS]
    assert column("ready_us", **every, profile=untimed, backward="180 us") == pytest.approx(
        [80, 120, 160, 180]
    )


def test_a_bucket_waits_for_its_latest_gradient():
    profile = [{"bytes": 4, "ready_us": ready} for ready in (10, 50, 30, 60)]
    assert column("ready_us", profile=profile, split={"by_index": [2, 3]}) == [50, 60]


@pytest.mark.parametrize(
    "text",
    [
        "name,bytes,ready_us\nd,8000000,100\nc,4000000,200.5\n",
        "\ufeffMy model\r\n\r\nReady (us);Bytes;Name\r\n100;8000000;d\r\n;;\r\n200,5;4000000;c\r\n",
    ],
)
def test_a_profile_file_lies_beside_its_scenario(tmp_path, text):
    (tmp_path / "model.csv").write_text(text, newline="")
    file = tmp_path / "study.yaml"
    file.write_text(
        f"cluster: {{levels: [{MESH}]}}\ngradients: {{profile: model.csv, split: {{by_index: [1]}}}}"
    )
    assert sim.run(file).time_us[0] == pytest.approx(200.5 + 620)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("bytes,ready_us\n4,1\n-4,2\n", r"p.csv:3: bytes: expected 0 or more"),
        ("bytes,ready_us\n4,1\n4,\n", r"p.csv:3: ready_us: the cell is empty"),
        ("bytes,ready_us\n4,3\n4,2\n4,1\n", "backward order"),
        ("name,bytes\na,4\nTotal,4\n", "a total, not a gradient"),
    ],
)
def test_bad_profile_files(tmp_path, text, words):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(sim.InputError, match=words):
        row(profile=tmp_path / "p.csv", backward="1 ms")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"profile": "resnet50.csv"}, "gradients.profile: .* for the bundled profile write resnet50"),
        ({"profile": []}, "gradients.profile: a profile has 1 to"),
        ({"profile": [4]}, "gradients.backward: the profile has no ready_us"),
        ({"profile": [*ROWS, 4]}, "gradients.profile.4: give ready_us for every gradient"),
        ({"split": [1, 3]}, "say what the list holds"),
        ({"split": {"by_index": [1, 2]}}, "gradients.split: the last index must be 3"),
        ({"split": {"by_size": [60, 20]}}, "gradients.split.by_size: .* add up to 80"),
        ({"split": {"name": "ddp", "max_segments": 2}}, "ddp has no use for this key"),
        ({"split": {"shared_embedding": "a"}}, "only the distributed optimizer"),
        ({"op": "all_gather"}, "choose from all_reduce, reduce_scatter"),
        ({"group": "dp"}, "gradients.group: unknown group"),
    ],
)
def test_bad_sections(keys, words):
    with pytest.raises(sim.InputError, match=words):
        row(**keys)


CONDITIONS = {
    "ideal": {},
    "loops": {"device": {"base": "a2", "buffer": "8 MiB"}},
    "all-gathers": {"op": "reduce_scatter"},
    "uneven ends": {"more": {"algorithm": {"name": "flat", "levels": "tree"}}},
    "faults": {
        "more": {"faults": {"bandwidth_jitter": 0.5, "late_ranks": [{"ranks": [2], "delay": "1 ms"}]}}
    },
    "short queue": {"device": {"base": "a2", "queue_depth": 8}},
}


@pytest.mark.parametrize("condition", CONDITIONS)
@pytest.mark.parametrize("max_segments", [2, 3, 8])
def test_tuned_equals_exhaustive_search(condition, max_segments):
    draw = random.Random(f"{condition} {max_segments}")
    times_us = accumulate(draw.uniform(0, 3000) for _ in range(6))
    profile = [{"bytes": draw.randrange(6 * MB), "ready_us": time_us} for time_us in times_us]
    every = [{"by_index": [*cuts, 5]} for n in range(max_segments) for cuts in combinations(range(5), n)]
    study = scenario(levels=[MESH, NETWORK], profile=profile, **CONDITIONS[condition])
    results = sim.run(
        study | {"sweep": {"gradients.split": [{"max_segments": max_segments}, *every]}}, jobs=1
    )
    assert (results.status == "ok").all() and results.buckets[0] <= max_segments
    assert results.time_us[0] == pytest.approx(results.time_us[1:].min(), rel=1e-11)


@pytest.mark.parametrize("name", ["resnet50-buckets", "gpt2-buckets"])
def test_tuned_wins_the_bundled_studies(name):
    results = sim.run(SCENARIOS / f"{name}.yaml", jobs=1).tail(5)
    assert results["gradients.split"][results.time_us.idxmin()] == "tuned"
