"""OmniPipe on tiers that share a port."""

import pytest

from tests.algorithm_cases import built, cluster, level


def tier(size, **more):
    return {"size": size, "topology": "switch", "shares_port": True, **more}


def planned_gb_per_s(*levels):
    job = built(cluster(*levels), "omnipipe", "all_gather", 2**30).schedule.levels.jobs["all_gather"]
    return [rate * (size - 1) for rate, size in zip(job.bandwidths, job.sizes, strict=True)]


def test_policies_are_told_rates_that_the_levels_can_have_at_once():
    leaf = level(6, "switch", 46)
    assert planned_gb_per_s(leaf, tier(4)) == pytest.approx([40, 6])
    assert planned_gb_per_s(leaf, tier(4, oversubscription=46 / 3)) == pytest.approx([20, 3])
    assert planned_gb_per_s(level(8, "mesh", 10), level(2, "switch", 30, nics=3)) == pytest.approx([70, 10])


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize("oversubscription", [1, 4, 16])
def test_it_gains_on_hierarchical_when_a_server_has_links_of_its_own(op, oversubscription):
    section = cluster(
        level(8, "switch", 60), level(8, "switch", 25), tier(4, oversubscription=oversubscription)
    )
    times_us = [built(section, name, op, 2**32).time_us for name in ("omnipipe", "hierarchical")]
    assert times_us[0] < 0.8 * times_us[1]


def test_the_default_takes_tiers_in_turn():
    for sizes, expected in (((4, 2), "hierarchical"), ((1, 2), "omnipipe"), ((4, 1), "omnipipe")):
        section = cluster(level(4, "mesh"), level(sizes[0]), tier(sizes[1]))
        assert built(section, None, "all_reduce", 2**20).schedule.algorithm == expected
