"""`faults.slow_ranks` in each workload, against times derived by hand."""

import pytest
from pytest import approx

import sim
from sim.base.errors import InputError
from sim.workloads.training.recipe import PARTS
from tests.detail_cases import details_of, level
from tests.training_cases import FREE, llama, row_of

CLUSTER = {"levels": [level("pod", 4, latency_us=0)]}
HALVES = {"low": [0, 1], "high": [2, 3]}


def slow(*ranks, factor=0.5):
    return {"faults": {"slow_ranks": [{"ranks": list(ranks), "factor": factor}]}}


def test_only_a_collective_passes_the_delay_on():
    gather = {"op": "all_gather", "size": "2 MB"}
    ops = [{"compute": "100 us", "repeat": 3}, *(gather | {"group": name} for name in HALVES)]
    tables, time_us = details_of({"cluster": CLUSTER, "groups": HALVES, "ops": ops} | slow(3, factor=0.25))
    assert time_us == approx(1300)
    rows = [
        [row[key] for key in ("rank", "compute_us", "slow_compute_us", "end_us")] for row in tables["ranks"]
    ]
    assert rows == [[3, 1200, 900, 1300], [2, 300, 0, 1300], [0, 300, 0, 400], [1, 300, 0, 400]]
    assert tables["operations"][0]["compute_us"] == 1200


def test_factors_multiply_and_are_swept():
    faults = {"slow_ranks": [{"ranks": [0, 1], "factor": 1}, {"ranks": 1, "factor": "50%"}]}
    sweep = {"faults.slow_ranks.0.factor": [1, 0.5, 0.1]}
    rows = sim.run({"cluster": CLUSTER, "ops": [{"compute": "1 ms"}], "faults": faults, "sweep": sweep})
    assert list(rows["time_us"]) == approx([2000, 4000, 20000])


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        (slow(4), "slow_ranks.0.ranks: there is no rank 4"),
        (slow(1, factor=0), "slow_ranks.0.factor"),
        (slow(1, factor=2), "slow_ranks.0.factor"),
        (slow(), "slow_ranks.0.ranks"),
    ],
)
def test_bad_entries_are_refused(faults, message):
    with pytest.raises(InputError, match=message):
        sim.run({"cluster": CLUSTER, "ops": [{"compute": "1 ms"}]} | faults)


@pytest.mark.parametrize("split", ["ddp", "tuned"])
def test_gradients_wait_for_the_slow_rank_and_its_compute_is_not_exposed_communication(split):
    """Even one at a time, all-reduces of 150 us hide behind the slow rank's 200 us for each gradient."""
    gradients = {"profile": ["1 MB"] * 4, "forward": "50 us", "backward": "400 us", "split": split}
    scenario = {"cluster": CLUSTER, "gradients": gradients, "algorithm": {"name": "flat", "levels": "ring"}}
    row = row_of(scenario | slow(2))
    assert row["time_us"] - row["exposed_comm_us"] == approx(900)
    if split == "tuned":
        assert row["exposed_comm_us"] == approx(150)


@pytest.mark.parametrize("rank", range(8))
def test_a_slow_rank_sets_the_pace_of_its_pipeline_stage(rank):
    """With free messages, a last stage that is slow works without a pause; a first one hides the other's."""
    times = {"forward": "1 ms", "backward": "2 ms", "head": 0, "optimizer": 0}
    keys = {"global_batch": 8, "seq_len": 8, "layer_times": times}
    cluster = {"levels": [level("pod", 8, latency_us=0) | {"bandwidth": FREE}]}
    training = {"model": llama(2, 64, 4, 4, 64, 64), **keys}
    row = row_of({"cluster": cluster, "training": training, "parallel": {"tp": 2, "pp": 2}} | slow(rank))
    # The first stage waits 1 ms for the first gradient; its last backward pass needs no wait.
    assert row["time_us"] == approx(4 * 6000 + (3000 if rank >= 4 else 1000))
    assert row["compute_us"] == approx((24000 + 12000) / 2)
    assert sum(row[column] for column in PARTS.values()) == approx(row["time_us"])
