import pytest

import sim
from tests.algorithm_cases import built, row

MIB = 2**20
POD = {"preset": "atlas-950", "nodes": 4}


@pytest.mark.parametrize(
    ("section", "machine", "sizes", "executor"),
    [
        ({"preset": "atlas-950"}, "mesh_clos", [8], "sole"),
        (POD, "mesh_clos", [8, 4], "parallel"),
        (POD | {"ranks_per_node": 1}, "clos", [4], "sole"),
        (POD | {"machine": "host_nic"}, "host_nic", [8, 4], "sequence"),
        ({"preset": "pcie-16"}, "pcie", [4, 4], "omnipipe"),
        ({"preset": "pcie-16", "nodes": 2}, "three_level", [4, 4, 2], "sequence"),
        ({"preset": "ubx", "ranks_per_node": 4}, "ubx", [4], "concurrent"),
        ({"preset": "ubx", "nodes": 2}, "ubx_host_nic", [4, 4, 2], "omnipipe"),
    ],
)
def test_hccl_sees_the_part_of_the_machine_that_the_group_spans(section, machine, sizes, executor):
    schedule = built(section, "hccl", "all_reduce", 128 * MIB).schedule
    assert [schedule.choice[key] for key in ("machine", "sizes", "executor")] == [machine, sizes, executor]
    assert schedule.algorithm.startswith(executor)
    assert schedule.choice["rule"] in schedule.algorithm


def test_the_choice_takes_the_time_of_the_named_executor():
    named = {"name": "parallel", "levels": ["mesh", "nhr"]}
    assert (
        built(POD, "hccl", "all_reduce", 128 * MIB).time_us
        == built(POD, named, "all_reduce", 128 * MIB).time_us
    )


def test_the_type_of_the_elements_decides():
    result = row(POD, "hccl", "all_reduce", 128 * MIB, dtype="fp64")
    assert "nhr_cpu_reduce" in result.algorithm_used
    assert "assumed" in result.message


def test_an_engine_that_hands_over_says_so():
    assert "runs it on aicpu" in row(POD, {"name": "hccl", "engine": "aiv"}, "all_reduce", 1024 * MIB).message


def test_a_call_that_fails_in_hccl_is_refused():
    with pytest.raises(sim.InputError, match="HCCL cannot run this broadcast"):
        built({"preset": "ubx", "nodes": 2}, "hccl", "broadcast", MIB)


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("sequence{mesh,nhr}", "sequence"),
        ('export HCCL_ALGO="allreduce=sole{NHR}"  # one level', {"name": "flat", "levels": "nhr"}),
        ("allgather=sole{nhr}", "parallel"),
        ("concur{mesh,nhr}", "parallel"),
        ("level0:NA;level1:ring", "parallel"),
    ],
)
def test_hccl_algo_on_the_950(text, same_as):
    asked, named = (built(POD, one, "all_reduce", 128 * MIB) for one in (text, same_as))
    assert asked.time_us == named.time_us
    assert same_as != "parallel" or "HCCL chooses" in asked.schedule.message


@pytest.mark.parametrize("text", ["sequence{mesh,ring}", "serial{mesh}", "sole{", "sole{level1=nhr}"])
def test_a_bad_string_names_the_grammar(text):
    with pytest.raises(sim.InputError, match="grammar"):
        built(POD, text, "all_reduce", MIB)
