import pytest

from sim import InputError
from sim.collectives.request import make_request, true_block_bytes


@pytest.mark.parametrize(
    ("op", "asked", "simulated"),
    [
        ("all_reduce", 1001, 1004),
        ("broadcast", 1, 4),
        ("send_recv", 0, 0),
        ("all_gather", 1001, 1008),
        ("reduce_scatter", 1, 24),
        ("all_to_all", 1001, 1008),
        ("all_to_all", 128 * 24, 128 * 24),
        ("all_to_all", 128 * 24 + 1, 256 * 24),
    ],
)
def test_sizes_round_up_as_in_hccl_test(op, asked, simulated):
    assert make_request(op, asked, 4, 6).size_bytes == simulated


def test_the_last_shares_of_a_vector_are_short_or_empty():
    assert true_block_bytes(make_request("all_reduce", 18, 2, 4), 4).tolist() == [6, 6, 6, 0]
    assert true_block_bytes(make_request("all_reduce", 20, 2, 4), 4).tolist() == [6, 6, 6, 2]


def test_the_size_of_an_uneven_all_to_all_is_the_larger_buffer():
    assert make_request("all_to_all", 0, 2, 3, peer_bytes=[[1, 10, 0]]).size_bytes == 30
    assert make_request("all_to_all", 0, 2, 2, peer_bytes=[[8, 8], [0, 2]]).size_bytes == 16


@pytest.mark.parametrize(
    ("op", "keys"),
    [
        ("all_reduce", {"root": 1}),
        ("broadcast", {"root": 4}),
        ("broadcast", {"pairs": [(0, 1)]}),
        ("send_recv", {"pairs": []}),
        ("send_recv", {"pairs": [(0, 0)]}),
        ("send_recv", {"pairs": [(0, 4)]}),
        ("send_recv", {"pairs": [(0, 1), (0, 1)]}),
        ("all_gather", {"peer_bytes": [[1] * 4]}),
        ("all_to_all", {"peer_bytes": [[1] * 3]}),
        ("all_to_all", {"peer_bytes": [[1] * 4] * 2}),
    ],
)
def test_keys_that_do_not_fit_are_refused(op, keys):
    with pytest.raises(InputError) as caught:
        make_request(op, 1024, 2, 4, **keys)
    assert [caught.value.key] == list(keys)
