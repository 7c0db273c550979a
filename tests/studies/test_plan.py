import json

import pytest
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from sim.scenario.study import Study
from sim.studies.plan import plan_study
from tests.algorithm_cases import cluster, level, scenario

MACHINE = cluster(level(4, "mesh", 50), level(3, "switch", 40), level(2, "switch", 10))


def only_collective(data):
    ((collective,),) = (point["collectives"] for point in plan_study(Study(data)))
    return collective


def invoke(tmp_path, data, *options):
    file = tmp_path / "study.yaml"
    file.write_text(json.dumps(data))
    return CliRunner().invoke(app, ["plan", str(file), *options])


def test_steps_loops_and_scratch_are_hccls():
    loops = sim.plan_loops([4, 3, 2], [50, 20, 10], [1, 0, 0], "opbase", "aicpu", 2, 400 << 20, 1 << 26)
    steps = sim.plan_omnipipe("reduce_scatter", [4, 3, 2], [50, 20, 10], 2 * loops.count_per_loop)
    found = only_collective(scenario(MACHINE | {"device": "a2"}, "omnipipe", "reduce_scatter", 24 << 26))
    full = found["loops"][0]
    assert sum(loop["count"] for loop in found["loops"]) == loops.loops
    assert list(full["scratch_bytes"].values()) == loops.level_scratch_bytes
    by_level = [[step for step in full["steps"] if step["level"] == name] for name in found["levels"]]
    assert [[step["size_bytes"] for step in level] for level in by_level] == steps.level_step_bytes
    # Level 2 is the slow axis, which relays in the first step only.
    assert [step["mode"] for step in by_level[2]] == ["relaying", *["direct"] * (steps.outer_steps - 1)]


def test_an_all_reduce_shows_its_true_shares():
    shares = only_collective(scenario(MACHINE, "omnipipe", "all_reduce", 2 * 25))["shares"]
    assert [(share["ranks"], share["size_bytes"]) for share in shares] == [(12, 4), (1, 2), (11, 0)]


def test_other_algorithms_show_their_exchanges():
    algorithm = {"name": "hierarchical", "levels": ["mesh", "ring", "nhr"]}
    (loop,) = only_collective(scenario(MACHINE, algorithm, "all_gather", 2400))["loops"]
    steps = [(step["level"], step["size_bytes"], step["rounds"]) for step in loop["steps"]]
    assert steps == [("l2", 100, 1), ("l1", 200, 2), ("l0", 600, 1)]


def test_the_command_prints_tables_and_json(tmp_path):
    data = scenario(MACHINE, "omnipipe", "all_gather", "24 MiB")
    data["sweep"] = {"collective.op": ["all_gather", "all_to_all"]}
    text = invoke(tmp_path, data)
    assert text.exit_code == 0
    assert "1 loop of 1 MiB per block" in text.stdout
    assert "invalid: algorithm: omnipipe cannot run this all_to_all" in text.stdout
    assert json.loads(invoke(tmp_path, data, "--json").stdout) == plan_study(Study(data))


def test_a_sweep_with_no_plan_fails(tmp_path):
    data = scenario(MACHINE, "omnipipe", "all_gather", "24 MiB")
    assert invoke(tmp_path, data | {"sweep": {"cluster.device.buffer": [10, 20]}}).exit_code == 1


def test_a_long_sweep_is_refused():
    data = scenario(MACHINE, "omnipipe", "all_gather", 1) | {"sweep": {"collective.size": list(range(201))}}
    with pytest.raises(sim.InputError, match="limit of 200"):
        plan_study(Study(data))
