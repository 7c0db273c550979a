"""The orders' times and peaks are those that their authors publish, or that follow from their orders."""

import pytest

import sim
from sim.engine.graph import Operation
from sim.engine.simulate import simulate
from sim.scenario.scenario import Scenario
from sim.workloads.training.iteration import pipeline_message
from sim.workloads.training.orders import ORDERS, Sizes
from sim.workloads.training.pipeline import Pipeline, ideal_times
from sim.workloads.training.placer import MessagePlacer
from tests.training_cases import FREE, llama, on_switches, row_of, tables_of

ENDS = {"head": 0, "optimizer": 0}


def keys_of(schedule, stages=8, micro_batches=20, layers=None, **keys):
    """One layer in each chunk, and free messages."""
    model = llama(layers or stages * (2 if schedule.endswith("v") else 1), 64, 4, 4, 64, 64)
    keys = {"global_batch": micro_batches, "seq_len": 8, "pipeline_schedule": schedule, **keys}
    return on_switches(model, {"pp": stages}, FREE, **keys)


@pytest.mark.parametrize(
    ("schedule", "even", "uneven", "paired"),
    [
        ("1f1b", 81, 324, 324),
        ("zb_h1", 67, 282, 282),
        ("zbv", 127, 515, 515),
        ("dualpipe", 66, 270, 242),
        ("dualpipev", 134, 553, 493),
    ],
)
def test_the_times_of_20_micro_batches_on_8_stages(schedule, even, uneven, paired):
    for times, expected_ms in (
        ({"forward": "1 ms"}, even),
        ({"forward": "4 ms", "backward": "8 ms", "weight_gradient": "3 ms"}, uneven),
    ):
        row = row_of(keys_of(schedule, layer_times=times | ENDS))
        assert row["time_us"] == pytest.approx(1000 * expected_ms, abs=1e-3)
    alone = {"F": 4, "I": 5, "W": 3, "B": 8}
    steps = ideal_times(Pipeline(schedule, Sizes(8, 1, 20, False)), lambda t: 10 if t[1:] else alone[t[0][0]])
    assert max(end for _, end, _ in steps) == paired


@pytest.mark.parametrize("stages", [2, 4, 6])
@pytest.mark.parametrize("schedule", ORDERS)
def test_every_micro_batch_passes_every_chunk_once_each_way(schedule, stages):
    for micro_batches in (2 * stages, 2 * stages + 2, 5 * stages):
        pipeline = Pipeline(schedule, Sizes(stages, 1, micro_batches, False))
        passes = sorted(one for *_, step in ideal_times(pipeline, len) for one in step.passes)
        for chunk in range(pipeline.chunks):
            for number in range(micro_batches):
                kinds = "".join(one.kind for one in passes if one[:2] == (chunk, number))
                assert kinds in ("BF", "FIW")


@pytest.mark.parametrize(
    ("schedule", "virtual", "paired", "held"),
    [
        ("1f1b", 1, False, [4, 3, 2, 1]),
        ("1f1b", 3, False, [15, 13, 11, 9]),
        ("1f1b", 3, True, [16, 14, 12, 10]),
        ("zb_h1", 1, False, [4] * 4),
        ("zbv", 1, False, [8] * 4),
        ("dualpipe", 1, False, [5] * 4),
        ("dualpipev", 1, False, [9] * 4),
    ],
)
def test_the_passes_that_a_stage_holds(schedule, virtual, paired, held):
    pipeline = Pipeline(schedule, Sizes(4, virtual, 40, paired))
    assert [pipeline.peak_held(stage, [1] * pipeline.chunks) for stage in range(4)] == held


@pytest.mark.parametrize(
    ("schedule", "copies", "sends"), [("zb_h1", 1, 6), ("zbv", 1, 12), ("dualpipe", 2, 6)]
)
def test_weights_and_messages(schedule, copies, sends):
    tables = tables_of(keys_of(schedule, 4, 8, layers=8))
    assert sum(stage["parameters"] for stage in tables["stages"]) == copies * tables["model"][0]["parameters"]
    calls = {row["group"]: row["calls"] for row in tables["traffic"]}
    assert calls["pp"] == 8 * sends and ("mirror" in calls) == (copies == 2)


def layers_by_stage(keys, **model):
    keys["training"]["model"] |= model
    return [stage["layers"] for stage in tables_of(keys)["stages"]]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"pipeline_layout": [1, 5, 4, 2]}, [1, 5, 4, 2]),
        ({"pipeline_layout": "1, 5,4,2"}, [1, 5, 4, 2]),
        ({"pipeline_layout": "E|(t*4|)*2t*4L"}, [0, 4, 4, 4]),
        ({"pipeline_layout": "Et|(tt|)*5t|L", "virtual_stages": 2}, [3, 4, 3, 2]),
        ({"first_stage_layers": 1, "last_stage_layers": 3}, [1, 4, 4, 3]),
        ({"last_stage_layers": 0, "virtual_stages": 2}, [4, 4, 4, 0]),
    ],
)
def test_uneven_stages(keys, expected):
    assert layers_by_stage(keys_of("1f1b", 4, 8, layers=12, **keys)) == expected


def test_the_slowest_stage_sets_the_pace():
    keys = keys_of("1f1b", 2, 100, layers=4, pipeline_layout=[1, 3], layer_times={"forward": "1 ms"} | ENDS)
    assert row_of(keys)["time_us"] == pytest.approx(3000 * (1 + 3 * 100))


def test_multi_token_prediction_counts_as_a_layer_or_has_a_stage_of_its_own():
    assert layers_by_stage(keys_of("1f1b", 4, 8, layers=7), num_nextn_predict_layers=1) == [2, 2, 2, 2]
    keys = keys_of("1f1b", 3, 8, layers=2, pipeline_layout="Ett|m|L")
    assert layers_by_stage(keys, num_nextn_predict_layers=1) == [2, 1, 0]
    tables = tables_of(keys)
    assert {row["size_bytes"] for row in tables["traffic"] if row["group"] == "pp"} == {1024, 2048}
    layer, words = 7 * 64 * 64 + 2 * 64, 64 * 64
    assert [s["parameters"] for s in tables["stages"][1:]] == [words + 2 * 64 * 64 + 192 + layer, words + 64]


@pytest.mark.parametrize(
    ("schedule", "stages", "keys", "key", "words"),
    [
        ("gpipe", 4, {}, "pipeline_schedule", "unknown"),
        ("dualpipe", 3, {}, "pipeline_schedule", "even"),
        ("dualpipev", 4, {"global_batch": 7}, "pipeline_schedule", "at least 8"),
        ("zbv", 1, {}, "pipeline_schedule", "pp above 1"),
        ("zb_h1", 4, {"virtual_stages": 2}, "virtual_stages", "itself"),
        ("1f1b", 2, {"pipeline_layout": [1, 2]}, "pipeline_layout", "3 layers"),
        ("1f1b", 2, {"pipeline_layout": "EttL"}, "pipeline_layout", "1 chunks"),
        ("1f1b", 2, {"pipeline_layout": "Et|tmL"}, "pipeline_layout", "multi-token"),
        ("1f1b", 2, {"pipeline_layout": "tE|tL"}, "pipeline_layout", "E first"),
        ("1f1b", 2, {"pipeline_layout": "E(t|tL"}, "pipeline_layout", "repeats"),
        ("1f1b", 2, {"pipeline_layout": "E(t*9999)*9999|L"}, "pipeline_layout", "more than"),
        ("1f1b", 4, {"first_stage_layers": 3}, "first_stage_layers", "leaves 1"),
    ],
)
def test_bad_input_names_its_key(schedule, stages, keys, key, words):
    with pytest.raises(sim.InputError, match=words) as caught:
        row_of(keys_of(schedule, stages, **keys))
    assert caught.value.key == f"training.{key}"


def test_sends_share_a_port_only_if_they_use_it_in_one_direction():
    """On three stages in a row, the middle one receives from both sides, or receives and sends."""
    scenario = Scenario.parse(on_switches(llama(3, 64, 4, 4, 64, 64), {"pp": 3}, global_batch=1, seq_len=8))
    setting = scenario.setting()
    job = scenario.training.job(setting)
    placer = MessagePlacer(job, setting)

    def time_us(*ways):
        operations = [
            Operation(
                "send", placer.cohort(ends), placer.program(ends, pipeline_message(job, (way,))), str(ends)
            )
            for ends, way in zip([(0, 1), (1, 2)], ways, strict=False)
        ]
        return simulate(operations, setting.network).time_us

    alone_us = time_us((0, 1))
    assert time_us((0, 1), (0, 1)) == pytest.approx(alone_us)
    assert time_us((0, 1), (1, 0)) == time_us((1, 0), (0, 1)) == pytest.approx(2 * alone_us)
