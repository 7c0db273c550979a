from itertools import permutations

import numpy as np

from sim.engine.claims import Claims
from sim.engine.routes import route
from sim.scenario.scenario import Scenario
from tests.trials import Trial


def claimed(cluster, groups):
    """The links between each group's members, and the rivals that each finds."""
    data = {"cluster": cluster, "groups": groups, "ops": [{"compute": 0}]}
    setting = Scenario.parse(data).setting()
    wiring, links, footprints = setting.network.wiring, {}, {}
    claims = Claims(wiring)
    for name, ranks in groups.items():
        placement = setting.groups.placement(name)
        crossings = route(wiring, list(placement.levels), *np.array(list(permutations(ranks, 2))).T)
        links[name] = {link for each in crossings for link in each.link.tolist()}
        footprints[name] = claims.footprint(frozenset([placement]))
        claims.add(footprints[name], name)
    return links, {name: {each.owner for each in claims.rivals(footprints[name], name)} for name in groups}


def test_groups_that_can_meet_on_a_link_are_rivals():
    for trial in map(Trial, range(150)):
        cluster = trial.cluster(200) | {"device": "ideal"}
        sizes = [min(size, trial.ranks) for size in (2, 2, 2, 3, 3, 4, 70)]
        groups = {f"g{i}": sorted(trial.sample(range(trial.ranks), size)) for i, size in enumerate(sizes)}
        links, rivals = claimed(cluster, groups)
        assert all(b in rivals[a] for a, b in permutations(groups, 2) if links[a] & links[b])


def test_disjoint_uneven_groups_behind_a_switch_are_no_rivals():
    _, rivals = claimed({"preset": "atlas-a2", "nodes": 4}, {"a": [0, 1, 10], "b": [2, 3, 11], "c": [11, 20]})
    assert rivals == {"a": set(), "b": {"c"}, "c": {"b"}}
