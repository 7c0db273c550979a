"""The verifier finds mistakes in steps that use the switch, and in patterns that repeat."""

from dataclasses import replace

import pytest

from sim.collectives.patterns import AllPairs, InSwitch
from sim.collectives.schedule import Repeat
from tests.algorithm_cases import built, cluster, flat, level
from tests.collectives.verifier.test_damage import DAMAGES, SIZE, exchanges, nodes, refused, schedule_of

ADDING = cluster(level(6, switch_reduce=True))
OPS = ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_a_step_in_the_switch_is_found(op, damage):
    schedule = schedule_of(flat("in_switch"), op, ADDING)
    (step,) = exchanges(schedule)
    schedule.loops[0].body = replace(step, **DAMAGES[damage](step))
    refused(schedule, r"step \d")


@pytest.mark.parametrize(
    ("op", "changes", "message"),
    [
        ("all_reduce", {"pattern": InSwitch(5.9, 7)}, "more than its timed"),
        ("all_reduce", {"pattern": InSwitch(7, 5.9)}, "more than its timed"),
        ("all_gather", {"pattern": InSwitch(6, 1)}, "more than its timed"),
        ("reduce_scatter", {"pattern": InSwitch(1, 6)}, "more than its timed"),
        ("all_reduce", {"copies_back": False}, "lacks"),
        ("all_reduce", {"pattern": AllPairs()}, "only sums that are made in a switch"),
    ],
)
def test_a_port_must_be_timed_for_all_that_it_carries(op, changes, message):
    schedule = schedule_of(flat("in_switch"), op, ADDING)
    schedule.loops[0].body = replace(exchanges(schedule)[0], **changes)
    refused(schedule, message)


def test_the_switch_must_be_able_to_add():
    schedule = schedule_of(flat("in_switch"), "all_reduce", ADDING)
    schedule.shape = built(cluster(level(6)), "flat", "all_reduce", SIZE).schedule.shape
    refused(schedule, "has no `switch_reduce")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda old: old._replace(period=4), "does not repeat evenly"),
        (lambda old: old._replace(sources=old.sources[1:], targets=old.targets[1:]), "is timed as"),
        (lambda old: old._replace(targets=tuple(at - 1 for at in old.targets)), "join different"),
    ],
)
def test_the_channels_must_follow_the_periodic_pattern(change, message):
    schedule = schedule_of(flat("multi_ring"), "all_gather")
    (step,) = exchanges(schedule)
    step.pattern = change(step.pattern)
    refused(schedule, message)


@pytest.mark.parametrize("template", ["chain", "multi_ring", "double_tree"])
@pytest.mark.parametrize("op", ["broadcast", "reduce"])
def test_a_pipeline_must_drain(template, op):
    schedule = schedule_of(flat(template) | {"chunks": 4}, op)
    nodes(schedule.loops[0].body, Repeat)[0].count -= 1
    refused(schedule, "lacks|has only")
