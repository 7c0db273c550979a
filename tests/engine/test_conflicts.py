from itertools import permutations

import numpy as np

from sim.engine.contention.conflicts import ConflictIndex
from sim.scenario.scenario import Scenario
from tests.trials import Trial


def claimed(cluster, groups):
    """The links between each group's members, and the competitors that each finds."""
    data = {"cluster": cluster, "groups": groups, "ops": [{"compute": 0}]}
    setting = Scenario.parse(data).setting()
    fabric, links, footprints = setting.network.fabric, {}, {}
    claims = ConflictIndex(setting.network)
    for name, ranks in groups.items():
        placement = setting.groups.placement(name)
        routes = fabric.routes(placement.levels, *np.array(list(permutations(ranks, 2))).T)
        links[name] = {
            (kind, link) for kind, found in routes.links.items() for each in found for link in each.link
        }
        footprints[name] = claims.footprint(frozenset([placement]))
    competitors = {name: set() for name in groups}
    for first, second in permutations(groups, 2):
        claim = claims.add(footprints[second], second)
        if claims.has_competitor(footprints[first], first):
            competitors[first].add(second)
        claims.drop(claim)
    return links, competitors


def test_groups_that_can_meet_on_a_link_compete():
    for trial in map(Trial, range(150)):
        cluster = trial.cluster(200) | {"device": "ideal"}
        sizes = [min(size, trial.ranks) for size in (2, 2, 2, 3, 3, 4, 70)]
        groups = {f"g{i}": sorted(trial.sample(range(trial.ranks), size)) for i, size in enumerate(sizes)}
        links, competitors = claimed(cluster, groups)
        assert all(b in competitors[a] for a, b in permutations(groups, 2) if links[a] & links[b])


def test_disjoint_uneven_groups_behind_a_switch_do_not_compete():
    _, competitors = claimed(
        {"preset": "atlas-a2", "nodes": 4}, {"a": [0, 1, 10], "b": [2, 3, 11], "c": [11, 20]}
    )
    assert competitors == {"a": set(), "b": {"c"}, "c": {"b"}}
