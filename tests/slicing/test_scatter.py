import pytest

import sim
from tests.reference import vectors

INPUTS = ("slow_size", "fast_size", "slow_bw", "fast_bw", "bytes")


def test_the_split_is_that_of_hccl():
    for row in vectors("hccl-950/scatter.jsonl"):
        inputs = {key: row.pop(key) for key in INPUTS}
        assert sim.plan_scatter(**inputs)._asdict() == row, inputs


@pytest.mark.parametrize(
    ("key", "value"), [("slow_size", 0), ("fast_bw", 0), ("slow_bw", "x"), ("bytes", -1)]
)
def test_a_bad_argument_is_named(key, value):
    with pytest.raises(sim.InputError, match=key):
        sim.plan_scatter(**dict(zip(INPUTS, (4, 2, 47, 175, 4096), strict=True)) | {key: value})
