import sys
from types import SimpleNamespace

import pytest

from sim import InputError
from sim.base.documents import Document
from sim.collectives.algorithm import ALGORITHMS, Algorithm, Kind
from sim.collectives.build import build_schedule, named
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


@pytest.mark.parametrize("name", ["flat", "hierarchical"])
def test_a_send_takes_only_the_templates_that_it_is_a_step_of(name):
    def time_us(levels, **keys):
        return built(SECTION, {"name": name, "levels": levels}, "send_recv", 2**20, **keys).time_us

    assert time_us(None) == time_us("mesh") == time_us("pairwise") == time_us("ring")
    for levels, keys in ("nhr", {}), ("tree", {}), ("ring", {"pairs": [[0, 2]]}):
        with pytest.raises(InputError, match=f"one direct step, which {levels} cannot change"):
            time_us(levels, **keys)


def test_a_new_algorithm_is_a_module_and_one_registration(monkeypatch):
    module = SimpleNamespace(build=lambda _, *rest: build_schedule(named("flat", levels="tree"), *rest))
    monkeypatch.setitem(sys.modules, "by_tree", module)
    monkeypatch.setitem(ALGORITHMS, "by_tree", Kind("by_tree", ops=("reduce",)))
    by_tree = built(SECTION, "by_tree", "reduce", 2**20)
    assert by_tree.time_us == built(SECTION, {"name": "flat", "levels": "tree"}, "reduce", 2**20).time_us
    with pytest.raises(InputError, match="it is for reduce"):
        built(SECTION, "by_tree", "broadcast", 2**20)
