"""Reading and running long scenarios."""

import pytest

import sim
from sim.scenario.study import Study


@pytest.mark.parametrize("entries", [1_000, 10_000])
def test_reading_a_long_list_of_ops(benchmark, tmp_path, entries):
    file = tmp_path / "long.yaml"
    ops = "".join(f"  - {{name: o{i}, op: all_reduce, size: {i % 50 + 1} MiB}}\n" for i in range(entries))
    file.write_text(f"cluster: {{preset: atlas-a2, nodes: 4}}\nops:\n{ops}")
    assert len(benchmark.pedantic(lambda: Study(file).scenario(0), rounds=2).ops) == entries


@pytest.mark.parametrize("groups", [500, 2_000])
def test_many_named_groups_at_once(benchmark, groups):
    scenario = {
        "cluster": {"preset": "atlas-a2", "nodes": groups // 4},
        "groups": {f"g{i}": [i, 2 * groups - 1 - i] for i in range(groups)},
        "ops": [{"op": "all_reduce", "size": "1 MiB", "group": f"g{i}"} for i in range(groups)],
    }
    assert benchmark.pedantic(lambda: sim.run(scenario, jobs=1), rounds=2).status[0] == "ok"
