"""Keys, values and positions in words."""

import pytest

from sim.studies.report.words import algorithm_in_words, cell_in_words, key_in_words, position_in_words

SCENARIO = {"cluster": {"levels": [{"name": "server"}, {"name": "pod"}]}, "faults": {"late_ranks": [{}, {}]}}


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("cluster.levels.1.nics", "pod network cards"),
        ("faults.late_ranks.1.delay", "late rank 1 delay"),
        ("parallel.pp", "pipeline parallel size"),
        ("training.model.num_hidden_layers", "model layers"),
        ("ops.0.size", "size of operation 0"),
    ],
)
def test_keys(key, words):
    assert key_in_words(key, SCENARIO) == words


def test_sections_and_lists():
    assert cell_in_words("{name: nccl, nccl_algo: Tree}") == "nccl (NCCL algorithm Tree)"
    assert [cell_in_words(text) for text in ("[]", "[tp, dp]", "{: [}")] == ["none", "tp, dp", "{: [}"]


def test_an_algorithm_keeps_its_settings_and_loses_its_rule():
    used = "{name: parallel, levels: [mesh, nhr]} # aicpu on mesh_clos: S > 32M; pipeline"
    assert algorithm_in_words(used) == "parallel (levels (mesh, nhr)); pipeline"
    assert algorithm_in_words("nccl # nccl Tree/LL") == "nccl Tree/LL"


def test_a_long_label_keeps_what_differs():
    cells = [
        f"{{name: leaf, topology: switch, bandwidth: 25 GB/s, latency: 2 us, size: {n}}}" for n in (2, 4)
    ]
    assert cell_in_words(cells[1], cells) == "leaf (size 4)"


def test_quantities_get_a_fitting_unit_and_sizes_stay_exact():
    assert cell_in_words("[2500 us, 1500000 B, 1234567 B]") == "2.5 ms, 1.5 MB, 1,234,567 B"


def test_a_coordinate_counts_the_units_of_the_level_below():
    assert position_in_words("server 1, network 2", ["server", "network"]) == "device 1 of server 2"
    assert position_in_words("a, 1 0, b 3, c 4", ["a, 1", "b", "c"]) == "device 0 of a, 1 3 of b 4"
