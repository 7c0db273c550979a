import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from tests.reference import vectors

INPUTS = ("by_index", "by_size", "force_size", "unknown_shape", "buffer_mib")


def rows(kind):
    faults = [row for row in vectors("gradient-split/faults.jsonl") if row["kind"] == kind]
    return vectors(f"gradient-split/{kind}.jsonl") + faults


def outcome(call, *arguments, **keywords):
    try:
        return call(*arguments, **keywords)
    except sim.InputError as error:
        return error.rule


def test_reference_segments():
    for row in rows("segments"):
        answer = outcome(sim.split_gradients, row["gradient_sizes"], **{key: row[key] for key in INPUTS})
        assert answer == row.get("error", row.get("segment_ends")), row


@pytest.mark.filterwarnings("ignore:.*segments is more than")
def test_reference_verdicts():
    for row in rows("validation"):
        setter = getattr(sim.SplitStrategies(), f"set_split_strategy_{row['function']}")
        assert outcome(setter, row["values"], group=row["group"]) == row.get("reason"), row


@given(
    st.lists(st.sampled_from([0, 4, 1000, 2**24 + 1, 2**33]), min_size=1, max_size=30),
    st.none() | st.lists(st.integers(0, 100), max_size=7),
    st.booleans(),
)
def test_ends_rise_to_the_last_gradient(sizes, marks, unknown_shape):
    by_size = None if marks is None else np.diff([0, *sorted(marks), 100]).tolist()
    ends = sim.split_gradients(sizes, by_size=by_size, unknown_shape=unknown_shape)
    assert ends == sorted(set(ends)) and ends[0] >= 0 and ends[-1] == len(sizes) - 1


def test_sizes_may_be_an_array():
    assert sim.split_gradients(np.array([10, 20, 30, 40]), by_size=[50, 50]) == [2, 3]


@pytest.mark.parametrize("size", [-1, float("nan"), "4", 2**60])
def test_bad_sizes(size):
    with pytest.raises(sim.InputError, match="number of bytes"):
        sim.split_gradients([4, size])


def test_a_later_call_replaces_an_earlier_one_in_its_own_group():
    strategies = sim.SplitStrategies()
    strategies.set_split_strategy_by_idx([1, 9])
    strategies.set_split_strategy_by_idx([5, 9], group="dp")
    strategies.set_split_strategy_by_idx(idxList=[2, 9], group="hccl_world_group")
    strategies.set_split_strategy_by_size(dataSizeList=[100], group="dp")
    assert (strategies.by_index("world"), strategies.by_size("world")) == ((2, 9), None)
    assert (strategies.by_index("dp"), strategies.by_size("dp")) == ((5, 9), (100,))


@pytest.mark.parametrize(
    ("values", "group", "rule"),
    [
        ((50, 50), "g", "not_a_list"),
        ([float("nan")], "g", "element_range"),
        ([float("inf")], "g", "element_range"),
        ([10**400], "g", "sum_not_100"),
        ([100], "组" * 43, "group_length"),
        ([100], "a\0", "group_length"),
    ],
)
def test_refusals_that_json_cannot_spell(values, group, rule):
    assert outcome(sim.SplitStrategies().set_split_strategy_by_size, values, group) == rule


def test_more_than_eight_segments_draw_a_warning():
    with warnings.catch_warnings(action="error"):
        sim.SplitStrategies().set_split_strategy_by_idx(list(range(8)))
    with pytest.warns(UserWarning, match="9 segments"):
        sim.SplitStrategies().set_split_strategy_by_idx(list(range(9)))
