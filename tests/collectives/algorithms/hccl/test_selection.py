import pytest

import sim
from tests.reference import vectors

MIB = 2**20


def test_the_choice_is_that_of_hccl():
    for row in vectors("hccl-950/selection.jsonl"):
        del row["upstream_name"]
        expected = [row.pop(key) for key in ("engine", "executor", "templates")]
        choice = sim.select_hccl(**row)
        assert [choice.engine, choice.executor, choice.templates] == expected, row


def test_the_rule_names_the_conditions_that_decided():
    def rule(size_bytes):
        return sim.select_hccl("all_reduce", "mesh_clos", [8, 4, 1], size_bytes).rule

    assert rule(32 * MIB) == "aicpu on mesh_clos: S <= 32M"
    assert rule(32 * MIB + 2) == "aicpu on mesh_clos: not wide and S > 32M and S <= 4G"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"machine": "torus"}, "machine"),
        ({"sizes": [8, 0, 1]}, "sizes"),
        ({"sizes": [8, 2, 2]}, "sizes"),
        ({"bytes": -1}, "bytes"),
        ({"requested_engine": "gpu"}, "engine"),
    ],
)
def test_a_bad_argument_is_named(change, named):
    with pytest.raises(sim.InputError, match=named):
        sim.select_hccl(**{"op": "reduce", "machine": "mesh_clos", "sizes": [8, 2, 1], "bytes": 4} | change)
