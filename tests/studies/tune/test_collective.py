import json

import pytest
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from sim.scenario.study import Study
from sim.studies.tune.collective import tune_collective
from tests.algorithm_cases import cluster, level, row, scenario

SECTION = cluster(level(4, "mesh", 100, 2), level(4, "switch", 10, 5))
STUDY = scenario(SECTION, "hierarchical", "broadcast", 0) | {
    "sweep": {"collective.size": ["64 MiB", "1 KiB"]}
}


def test_winners_run_as_printed_and_cross_over_where_it_says():
    (tuning,) = tune_collective(Study(STUDY))

    def time_us(algorithm, size_bytes):
        return row(SECTION, algorithm.written(), "broadcast", size_bytes).time_us

    assert [winner.size_bytes for winner in tuning.winners] == [2**10, 2**26]
    for winner in tuning.winners:
        assert winner.bound_us <= winner.time_us == time_us(winner.algorithm, winner.size_bytes)
        assert (
            winner.time_us
            < winner.own_time_us
            == row(SECTION, "hierarchical", "broadcast", winner.size_bytes).time_us
        )
    ((size_bytes, below, above),) = tuning.crossovers
    assert time_us(above, size_bytes) < time_us(below, size_bytes)
    assert time_us(above, int(size_bytes / 1.01)) >= time_us(below, int(size_bytes / 1.01))


def test_the_scenarios_own_algorithm_can_win():
    # Two equally loaded levels without latency gain from every further chunk, and the search stops at 64.
    section = cluster(*[level(2, "mesh", 2**-k, 0) for k in range(7)])
    own = {"name": "hierarchical", "chunks": 256}
    (tuning,) = tune_collective(Study(scenario(section, own, "all_gather", "64 MiB")))
    assert tuning.winners[0].algorithm.written() == own


def test_other_swept_keys_give_a_table_each_whatever_the_workers():
    sweep = STUDY["sweep"] | {"algorithm": ["flat", "pipeline"], "cluster.levels.l1.size": [2, 3]}
    study = Study(STUDY | {"sweep": sweep})
    tunings = tune_collective(study, jobs=1)
    assert [tuning.cells for tuning in tunings] == [{"cluster.levels.l1.size": size} for size in (2, 3)]
    assert tune_collective(study, jobs=2) == tunings


def test_bad_input_is_raised():
    with pytest.raises(sim.InputError, match="unknown group"):
        tune_collective(Study(scenario(SECTION, None, "all_reduce", 64, group="nobody")))


def test_the_command(tmp_path):
    file = tmp_path / "study.yaml"
    file.write_text(json.dumps(STUDY))
    table = CliRunner().invoke(app, ["tune", str(file)]).stdout
    (data,) = json.loads(CliRunner().invoke(app, ["tune", str(file), "--json"]).stdout)
    assert "crossover" in table and all(size["algorithm"]["name"] in table for size in data["sizes"])
    assert 2**10 < data["crossovers"][0]["size_bytes"] < 2**26
    hopeless = CliRunner().invoke(
        app, ["tune", str(file), "--set", "cluster.device={streams: 1, notifies: 1}"]
    )
    assert hopeless.exit_code == 1 and "no algorithm" in hopeless.stderr
