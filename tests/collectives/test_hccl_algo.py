import pytest

from sim import InputError
from sim.collectives.hccl_algo import EVERY_OP, parse_hccl_algo


@pytest.mark.parametrize(
    "text",
    ["level0:NA;level1:H-D_R", " level1 : H-D_R ; level0:null;", 'export HCCL_ALGO="level0:NA;level1:H-D_R"'],
)
def test_one_list_for_all_operations(text):
    assert parse_hccl_algo(text) == {EVERY_OP: {1: "H-D_R"}}


def test_a_list_for_each_operation():
    assert parse_hccl_algo("allreduce=level0:NA;level1:ring;level2:NB/alltoall=level1:pairwise") == {
        "all_reduce": {1: "ring", 2: "NB"},
        "all_to_all": {1: "pairwise"},
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("level1:nhr", "letter case matters"),
        ("level0:ring", "unknown level0 algorithm"),
        ("level2:pairwise", "unknown level2 algorithm"),
        ("level7:ring", "unknown HCCL_ALGO level"),
        ("level1:ring;level1:NB", "level1 twice"),
        ("reduce=level1:ring/reduce=level1:NB", "reduce twice"),
        ("level1:ring/allgather=level1:NB", "names no operation"),
        ("all_reduce=level1:ring", "did you mean 'allreduce'"),
        ("level1", "is no HCCL_ALGO setting"),
        ("", "is no HCCL_ALGO setting"),
    ],
)
def test_what_hccl_refuses_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_hccl_algo(text)
