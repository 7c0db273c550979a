"""The load of each kind of link, against derivations and against routing every transfer of every step."""

import random
from collections import defaultdict

import numpy as np
import pytest
from pytest import approx

from sim.collectives.patterns import InSwitch, Pairs, Periodic
from sim.collectives.schedule import Exchange
from sim.engine.executor import time_fork
from sim.engine.step_timer import StepTimer
from sim.engine.usage import Meter, sends_of
from sim.scenario.study import Study
from sim.studies.details.rerun import Rerun
from tests.detail_cases import MIB, details_of, level, traced_args


def fat_tree(oversubscription=1, **leaf):
    spine = level("spine", 2, shares_port=True, oversubscription=oversubscription, latency_us=0)
    return [level("node", 4, gb_per_s=1000, latency_us=0), level("leaf", 2, latency_us=0, **leaf), spine]


def send(levels, target, **sections):
    work = {"op": "send_recv", "size": "1 GB", "group": "two", "pairs": [[0, 1]]}
    return {"cluster": {"levels": levels}, "groups": {"two": [1, target]}, "collective": work} | sections


def links_of(tables):
    return {(row["level"], row["link_kind"]): row for row in tables["links"]}


def test_a_transfer_on_a_tier_counts_for_the_tier_and_for_its_port():
    tables, time_us = details_of(send(fat_tree(), 9))
    assert time_us == approx(1e5)
    assert [row["size_bytes"] for row in tables["levels"]] == [0, 1e9, 1e9]
    assert [row["bottleneck"] for row in tables["levels"]] == [False, True, False]
    port = links_of(tables)["leaf", "port"]
    assert (port["busiest_use"], port["link_use"], port["busiest_rank"]) == (approx(1), approx(1 / 16), 1)


@pytest.mark.parametrize(("oversubscription", "binds"), [(2, ("leaf", "card")), (8, ("spine", "uplink"))])
def test_the_table_and_the_trace_name_the_link_that_binds(oversubscription, binds):
    """A leaf has 2 nodes of 2 cards, so its uplink has 40 GB/s over the oversubscription."""
    scenario = send(fat_tree(oversubscription, nics=2), 9)
    links = links_of(details_of(scenario)[0])
    assert [key for key, row in links.items() if row["bottleneck"]] == [binds]
    assert links["leaf", "card"]["busy_us"] == approx(1e5)
    assert links["spine", "uplink"]["busy_us"] == approx(1e9 / (40e3 / oversubscription))
    assert links["node", "port"]["size_bytes"] == 0
    [args] = traced_args(scenario, 1, "exchange")
    assert (args["bottleneck"], args["leaf card busy_us"]) == (" ".join(binds), approx(1e5))


def test_a_slow_card_is_charged_to_all_its_ranks():
    faults = {"slow_links": [{"ranks": [1], "level": "leaf", "factor": 0.5}]}
    tables, _ = details_of(send(fat_tree(nics=2), 9, faults=faults))
    assert links_of(tables)["leaf", "card"]["busy_us"] == approx(2e5)
    assert {r["rank"]: r["slow_links_us"] for r in tables["ranks"] if r["slow_links_us"]} == approx(
        {0: 1e5, 1: 1e5}
    )


@pytest.mark.parametrize(
    ("pattern", "size_bytes", "all_bytes", "busy_us", "sends"),
    [
        (InSwitch(1.0, 0.125), 1e6, 8e6, 100, ([], 1e6)),
        (InSwitch(0.125, 1.0), 1e6, 8e6, 100, ([], 0.125e6)),
        (Periodic((0, 0, 1), (1, 2, 3), 2), 1e6, 12e6, 200, ([1, 2], 2e6)),
        (Pairs([0, 0, 0], [1, 2, 3]), np.array([1e6, 1e4, 0]), 1.01e6, 101, ([1, 2, 3], 1.01e6)),
    ],
)
def test_each_pattern_is_measured(pattern, size_bytes, all_bytes, busy_us, sends):
    scenario = {"cluster": {"levels": [level("pod", 8)]}, "ops": [{"compute": 0}]}
    setting = Study(scenario).scenario(0).setting()
    timer = StepTimer(setting.network, setting.groups.placement("world"), "all_reduce", None, time_fork)
    step, meter = Exchange(range(1), pattern, size_bytes, 1, False, None), Meter(setting.network)
    [flow], [load] = meter.measure(timer, step).flows, meter.link_loads().values()
    assert (flow.size_bytes, flow.wire_us) == approx((all_bytes, busy_us)) == load[:2]
    peers, sent_bytes = sends_of(timer, step, (0, 0))
    assert (peers.tolist(), sent_bytes) == sends


def random_scenario(rng):
    levels = [level("l0", 4, rng.choice(["mesh", "ring", "switch"]), 50)]
    levels.append(level("l1", rng.choice([2, 4]), rng.choice(["mesh", "ring", "switch", "switch"])))
    if levels[1]["topology"] == "switch":
        levels[1] |= {"nics": rng.choice([1, 2, 3, 4]), "rails": rng.random() < 0.5}
        levels.append(level("l2", 2, shares_port=True, oversubscription=rng.choice([1, 3])))
    ops = [
        {
            "op": rng.choice(["all_reduce", "all_to_all", "all_gather", "broadcast"]),
            "size": MIB,
            "group": rng.choice(["world", "tp", "dp", "some"]),
        }
        | rng.choice([{}, {"algorithm": "flat"}])
        for _ in range(3)
    ]
    slow = {"slow_links": [{"ranks": [rng.randrange(8)], "factor": 0.3}]}
    return {
        "cluster": {"levels": levels},
        "parallel": {"tp": rng.choice([2, 4])},
        "groups": {"some": [0, 3, 6]},
        "ops": ops,
        "faults": rng.choice([{}, {}, slow]),
    }


@pytest.mark.parametrize("seed", range(40))
def test_folded_loads_equal_those_of_every_transfer(seed):
    rerun = Rerun(Study(random_scenario(random.Random(seed))).scenario(0))
    fabric, meter = rerun.network.fabric, Meter(rerun.network)
    busy_us, sizes_bytes = defaultdict(lambda: defaultdict(float)), defaultdict(float)

    def observe(seen):
        if not isinstance(step := seen.leaf, Exchange):
            return
        meter.measure(seen.step_timer, step)
        span = seen.step_timer.span(step)
        lines = span.by_position(span.placement.places.reshape(span.merged(span.grid)))
        sources, targets = step.pattern.transfers(span.length, span.length)
        sizes = np.repeat(np.broadcast_to(step.size_bytes, sources.shape), lines.shape[1])
        routes = fabric.routes(span.levels, lines[sources].ravel(), lines[targets].ravel())
        for kind, found in routes.links.items():
            sizes_bytes[kind] += sizes[found[0].transfer].sum()
            for transfer, links, cost in found:
                for link, link_bytes in zip(links, sizes[transfer] * cost, strict=True):
                    busy_us[kind][link] += link_bytes * rerun.network.us_per_byte[kind.level]

    time_us = rerun.observe(observe).time_us
    loads = meter.link_loads()
    assert loads.keys() == busy_us.keys()
    for kind, load in loads.items():
        assert load[:2] == approx((sizes_bytes[kind], max(busy_us[kind].values())))
        assert load.busy_us <= time_us * (1 + 1e-9)
        own_us = [each for link, each in busy_us[kind].items() if link % fabric.places == load.place]
        assert max(own_us) == approx(load.busy_us)
