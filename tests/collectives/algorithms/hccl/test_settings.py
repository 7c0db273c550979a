import pytest

import sim
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import built, cluster, level

MIB = 2**20
A2 = {"preset": "atlas-a2", "nodes": 4}


@pytest.mark.parametrize(
    ("section", "op", "text", "same_as"),
    [
        (A2, "all_reduce", "level1:pairwise", "hccl"),
        (A2, "broadcast", "level0:NA;level1:pipeline", "hccl"),
        (A2, "all_to_all", "alltoall=level1:ring", "hccl"),
        (
            {"preset": "atlas-a3", "nodes": 96},
            "all_reduce",
            "level1:NB;level2:pipeline",
            "level1:NB;level2:NHR",
        ),
    ],
)
def test_hccl_falls_back_and_says_so(section, op, text, same_as):
    asked = built(section, text, op, 256 * MIB)
    assert asked.time_us == built(section, same_as, op, 256 * MIB).time_us
    assert "HCCL's default" in asked.schedule.message


def test_a_trailing_comment_is_dropped():
    texts = ('export HCCL_ALGO="level0:NA;level1:ring"  # was level1:NHR', "level1:ring")
    assert len({built(A2, text, "all_reduce", MIB).time_us for text in texts}) == 1


def test_the_all_to_all_pipeline_hides_the_mesh_behind_the_network():
    servers = cluster(level(4, "mesh", 50, 1), level(3, "switch", 10, 3))
    result = built(servers, "alltoall=level0:NA;level1:pipeline", "all_to_all", 12 * MIB)
    verify_schedule(result.schedule, None)
    assert result.time_us == pytest.approx(2 * (3 + 4 * MIB / 10e3) + 1 + MIB / 50e3)


@pytest.mark.parametrize("algorithm", [{"name": "hccl", "engine": "ccu_ms"}, "sole{nhr}"])
def test_the_settings_of_the_950_are_refused_elsewhere(algorithm):
    with pytest.raises(sim.InputError, match="is for the 950"):
        built(A2, algorithm, "all_reduce", MIB)
