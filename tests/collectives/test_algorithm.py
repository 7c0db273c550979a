import pytest

from sim import InputError
from sim.base.documents import Document
from sim.collectives.algorithm import Algorithm
from tests.algorithm_cases import built, cluster, level

SECTION = cluster(level(4, "mesh"), level(6))


@pytest.mark.parametrize(
    "written",
    [
        "best",
        {"name": "flat", "levels": "ring"},
        {"name": "hierarchical", "levels": ["mesh", "rhd"], "chunks": 4},
        {"name": "hierarchical", "levels": {"pod": "ring"}},
        {"name": "omnipipe", "alignment": "1 KiB", "planning_bandwidth": [50, 12.5], "outer_overlap": False},
        "allreduce=level0:NA;level1:ring",
    ],
)
def test_an_algorithm_reads_back_as_it_is_written_and_printed(written):
    algorithm = Algorithm.parse(written)
    assert {Algorithm.parse(algorithm.written())} == {algorithm}
    assert Algorithm.parse(Document(str(algorithm), "printed").data) == algorithm


def test_names_are_taken_in_any_spelling():
    assert Algorithm.parse({"name": "Hierarchical", "levels": ["Double-Ring", "H-D_R", "NHR"]}).levels == (
        "double_ring",
        "rhd",
        "nhr",
    )


def test_levels_by_name_by_order_and_for_all_agree():
    def time_us(levels):
        return built(SECTION, {"name": "hierarchical", "levels": levels}, "all_reduce", 2**20).time_us

    assert time_us({"l1": "ring"}) == time_us(["mesh", "ring"]) != time_us(None) == time_us(["mesh", "nhr"])
    assert time_us("ring") == time_us(["ring", "ring"])


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("hierachical", "did you mean 'hierarchical'"),
        ("ring", "{name: flat, levels: ring}"),
        ({"name": "omnipipe", "chunks": 4}, "chunks: omnipipe has no use for this key"),
        ({"name": "flat", "slicing": "tuned"}, "slicing: flat has no use"),
        ({"name": "best", "levels": "ring"}, "levels: best has no use"),
        ({"name": "pipeline", "hccl_algo": "level1:ring"}, "hccl_algo: pipeline has no use"),
        ({"name": "flat", "levels": ["mesh", "ring"]}, "give one name"),
        ({"name": "flat", "levels": {"l0": "ring"}}, "give one name"),
        ({"name": "hierarchical", "levels": []}, "at least one"),
        ({"name": "hierarchical", "levels": ["mesh", "nrh"]}, "unknown level algorithm 'nrh'"),
        ({"name": "hierarchical", "levels": ["mesh"]}, "lists 1 for the 2 levels"),
        ({"name": "hierarchical", "levels": {"pod": "ring"}}, "unknown level 'pod'"),
        ({"name": "hierarchical", "chunks": 5000}, "past the limit of 1,024"),
        ({"name": "omnipipe", "alignment": 0}, "at least 1 B"),
        ({"name": "omnipipe", "planning_bandwidth": [50, 0]}, "above 0"),
    ],
)
def test_bad_settings_are_refused(written, message):
    with pytest.raises(InputError) as caught:
        built(SECTION, written, "all_reduce", 2**20)
    assert message in str(caught.value)
