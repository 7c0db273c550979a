import copy
from functools import reduce
from itertools import count
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

import sim

CLUSTER = {"levels": [{"name": "pod", "size": 4, "topology": "switch", "bandwidth": "1 GB/s"}]}
BASE = {"cluster": CLUSTER, "collective": {"op": "all_reduce", "size": 4096}}
BOMB = reduce(lambda inner, _: [inner] * 10, range(12), 1)
LOOP = []
LOOP.append(LOOP)


def test_numpy_and_pandas_values_give_the_plain_result():
    rows = [{"name": "a", "bytes": 4096, "ready_us": 1.0}, {"name": "b", "bytes": 8192, "ready_us": 9.0}]
    plain = {
        "cluster": CLUSTER,
        "gradients": {"profile": rows, "forward": 0, "group": "some", "split": {"by_index": [0, 1]}},
        "groups": {"some": [0, 1, 2]},
        "sweep": {"faults.bandwidth_jitter": [0.0, 0.5]},
    }
    before = copy.deepcopy(plain)
    gradients = {"profile": pd.DataFrame(rows), "forward": np.int64(0), "group": np.str_("some")}
    fancy = {
        "cluster": MappingProxyType(CLUSTER),
        "gradients": gradients | {"split": {"by_index": np.arange(2)}},
        "groups": {"some": range(3)},
        "sweep": {"faults.bandwidth_jitter": pd.Series([0.0, 0.5])},
    }
    assert sim.run(fancy, jobs=1).equals(sim.run(plain, jobs=1))
    assert plain == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": BOMB}, "name.*16 MiB"),
        ({"sweep": {"algorithm": BOMB}}, "sweep.algorithm: .*16 MiB"),
        ({"groups": {"all": np.broadcast_to(0, (10**12,))}}, "groups.all: .*16 MiB"),
        ({"sweep": {"collective.size": count()}}, "16 MiB"),
        ({"sweep": {"collective.size": range(10**30)}}, "limit of 5,000,000"),
        ({"sweep": {"collective.size": ["x"] * 3000, "faults.seed": [0] * 3000}}, "limit of 5,000,000"),
        ({"groups": {"all": range(10**30)}}, "groups.all: .*16 MiB"),
        ({"sweep": {"algorithm": LOOP}}, "contain itself"),
        ({"collective": None, "ops": [{"compute": 0}] * 200_001}, "ops: .*limit of 200,000"),
        ({"faults": {"slow_links": [{"ranks": ["x"] * 2000}] * 2000}}, "slow_links.0.ranks.0: "),
        ({"cluster": "a\0.yaml"}, "NUL"),
        ({"cluster": "a" * 5000}, "no cluster file"),
    ],
    ids=range(12),
)
def test_what_no_file_could_hold_is_refused(keys, message):
    with pytest.raises(sim.InputError, match=message):
        sim.run(BASE | keys)
