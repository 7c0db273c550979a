"""The division of AHC and AHC_BROKE, against the outputs of HCCL's own code."""

import pytest

import sim
from tests.reference import vectors


def test_every_reference_row_matches():
    for row in vectors("hccl-950/ahc.jsonl"):
        inputs = {key: row.pop(key) for key in ("variant", "group_sizes", "count", "element_bytes")}
        assert sim.plan_ahc(**inputs)._asdict() == row, inputs


@pytest.mark.parametrize(
    "bad", [{"group_sizes": []}, {"group_sizes": [2, 0]}, {"variant": "nb"}, {"count": -1}]
)
def test_bad_input_is_named(bad):
    with pytest.raises(sim.InputError, match=next(iter(bad))):
        sim.plan_ahc(**{"group_sizes": [2, 3], "count": 8} | bad)
