"""Every algorithm is right, and never faster than the bound, whatever the operation, shape and size."""

from math import prod
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.base.operations import OPS
from sim.collectives.algorithms.all_to_all import ALL_TO_ALL, DIRECT
from tests.algorithm_cases import OMNIPIPE_TEMPLATES, PLAIN_TEMPLATES, SIZES, cluster, flat, levels, scenario

SHARED_OPS = st.sampled_from(["all_reduce", "all_gather", "reduce_scatter"])
DEVICES = st.sampled_from(["ideal", "a2", {"buffer": "3 MiB"}])
DTYPES = st.sampled_from(["bf16", "int8", "int64"])


def check(study):
    sim.verify(study)
    found = sim.run(study, jobs=1).iloc[0]
    assert found.status == "ok"
    assert found.time_us >= found.bound_us * (1 - 1e-9)


def templates(draw, shape, names=PLAIN_TEMPLATES):
    return [draw(st.sampled_from(names)) for _ in shape]


@settings(max_examples=120)
@given(st.data(), levels(4), SHARED_OPS, SIZES, DTYPES, DEVICES, st.sampled_from([1, 2, 5]))
def test_hierarchical_flat_and_pipeline(data, shape, op, size, dtype, device, chunks):
    chosen = templates(data.draw, shape)
    choices = [{"name": "hierarchical", "levels": chosen, "chunks": chunks}, flat(chosen[0]), "pipeline"]
    check(
        scenario(cluster(*shape, device=device), data.draw(st.sampled_from(choices)), op, size, dtype=dtype)
    )


@settings(max_examples=60)
@given(st.data(), levels(), SHARED_OPS, SIZES, DTYPES, DEVICES, st.sampled_from(["hccl", "equal", "tuned"]))
def test_omnipipe(data, shape, op, size, dtype, device, slicing):
    chosen = templates(data.draw, shape, OMNIPIPE_TEMPLATES) if data.draw(st.booleans()) else None
    algorithm = {"name": "omnipipe", "slicing": slicing, "levels": chosen}
    check(scenario(cluster(*shape, device=device), algorithm, op, size, dtype=dtype))


@settings(max_examples=80)
@given(st.data(), levels(), st.sampled_from(["broadcast", "reduce", "all_to_all"]), SIZES, DEVICES)
def test_rooted_operations_and_all_to_all(data, shape, op, size, device):
    ranks = prod(level["size"] for level in shape)
    chosen = templates(data.draw, shape, tuple(ALL_TO_ALL if op == "all_to_all" else PLAIN_TEMPLATES))
    algorithm = data.draw(st.sampled_from([{"name": "hierarchical", "levels": chosen}, flat(chosen[0])]))
    root = 0 if op == "all_to_all" else data.draw(st.integers(0, ranks - 1))
    check(scenario(cluster(*shape, device=device), algorithm, op, size, root=root))


@settings(max_examples=30)
@given(levels(), st.integers().map(Random), st.sampled_from(DIRECT), DEVICES, st.booleans())
def test_listed_sizes_and_pairs(shape, random, template, device, one_row):
    ranks, section = prod(level["size"] for level in shape), cluster(*shape, device=device)
    rows = [random.choices([0, 1, 4096, 300_001], k=ranks) for _ in range(1 if one_row else ranks)]
    check(scenario(section, flat(template), "all_to_all", None, peer_bytes=rows))
    if ranks > 1:
        pairs = sorted({tuple(random.sample(range(ranks), 2)) for _ in range(6)})
        check(scenario(section, None, "send_recv", "5 MiB", pairs=pairs))


@settings(max_examples=40)
@given(st.data(), levels(), st.sampled_from(OPS), SIZES, st.sampled_from([None, "hccl", "best"]), DEVICES)
def test_choosers_cope_with_any_group(data, shape, op, size, algorithm, device):
    ranks = prod(level["size"] for level in shape)
    some = st.lists(st.integers(0, ranks - 1), min_size=1, unique=True)
    group = data.draw(st.one_of(st.just(list(range(ranks))), some))
    study = scenario(cluster(*shape, device=device), algorithm, op, size, group="some")
    check(study | {"groups": {"some": group}})
