import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sim.groups.placement import Placement
from sim.scenario.scenario import Scenario
from tests.build import cluster, level


def shape_of(group, **keys):
    machine = keys.pop("cluster", cluster(level(8), level(6, "switch")))
    setting = Scenario.parse(
        {"cluster": machine, "collective": {"op": "all_reduce", "size": 1}, **keys}
    ).setting()
    return setting.groups.placement(group).shape(setting.cluster)


def test_a_sub_grid_keeps_its_own_shape():
    assert shape_of("dp", parallel={"tp": 2}).sizes == (4, 6)
    assert shape_of("dp", parallel={"tp": 16}).sizes == (1, 3)
    assert shape_of("odd", groups={"odd": [0, 1, 5, 24, 25, 29]}).sizes == (3, 2)


def test_groups_that_straddle_servers_or_miss_a_corner_are_uneven():
    assert shape_of("tp", parallel={"tp": 3}).uneven
    assert shape_of("corner", groups={"corner": [0, 1, 8]}).uneven
    world = shape_of("world", cluster=cluster(level(4), level(2), absent=[7]))
    assert (world.uneven, world.sizes) == (True, (7,))


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.randoms(), st.booleans(), st.data())
def test_a_placement_holds_exactly_the_groups_that_it_was_given(sizes, random, shuffle, data):
    places = list(range(int(np.prod(sizes))))
    width = data.draw(st.integers(1, len(places)))
    count = data.draw(st.integers(1, len(places) // width))
    if shuffle:
        random.shuffle(places)
    groups = np.array(places[: count * width]).reshape(count, width)
    placement = Placement.of(tuple(sizes), groups)
    assert sorted(placement.places.reshape(count, width).tolist()) == sorted(groups.tolist())
    assert placement.cohort.places.tolist() == sorted(groups.ravel().tolist())
