import json

import pytest
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from sim.collectives.templates.template import Template
from tests.algorithm_cases import cluster, level, scenario

SECTION = cluster(level(4, "mesh"), level(3))
STUDY = scenario(SECTION, "hierarchical", "all_gather", "3 MiB")


@pytest.fixture
def broken_ring(monkeypatch):
    """The ring stops a round early."""
    steps = Template.steps

    def short_steps(self, rounds, *rest, **keys):
        if self.name == "ring":
            rounds = [one._replace(repeats=one.repeats - 1) for one in rounds]
        return steps(self, rounds, *rest, **keys)

    monkeypatch.setattr(Template, "steps", short_steps)


def test_every_point_is_verified(broken_ring):
    sim.verify(STUDY)
    with pytest.raises(
        sim.VerificationError, match=r"levels=ring: all_gather by .* step \d.*rank \d+ .*bytes"
    ):
        sim.verify(STUDY | {"sweep": {"algorithm.levels": ["nhr", "mesh", "ring"]}})


def test_every_operation_of_a_workload_is_verified(broken_ring):
    ops = [
        {"name": "first", "op": "all_reduce", "size": 4096},
        {"name": "second", "op": "all_gather", "size": 4096, "algorithm": {"name": "flat", "levels": "ring"}},
    ]
    sim.verify({"cluster": SECTION, "ops": ops[:1]})
    with pytest.raises(sim.VerificationError, match="by flat"):
        sim.verify({"cluster": SECTION, "ops": ops})


def test_impossible_points_are_passed_over_but_one_must_be_proved():
    pipeline = STUDY | {"algorithm": "pipeline"}
    sim.verify(pipeline | {"sweep": {"collective.op": ["reduce", "all_reduce"]}})
    with pytest.raises(sim.VerificationError, match="no point has a schedule"):
        sim.verify(pipeline | {"sweep": {"collective.op": ["reduce", "broadcast"]}})
    with pytest.raises(sim.InputError, match="pipeline cannot run"):
        sim.verify(scenario(SECTION, "pipeline", "reduce", 64))


def test_a_point_too_large_to_verify_does_not_pass():
    with pytest.raises(sim.InputError, match="size=1000: 4,000 ranks to verify"):
        sim.verify(STUDY | {"sweep": {"cluster.levels.l1.size": [2, 1000]}})


def test_the_command_reports_every_point_and_then_fails(tmp_path, broken_ring):
    file = tmp_path / "study.yaml"
    file.write_text(json.dumps(STUDY | {"sweep": {"algorithm.levels": ["ring", "nhr"]}}))
    failed = CliRunner().invoke(app, ["verify", str(file), "--json"])
    assert isinstance(failed.exception, sim.VerificationError)
    assert [row["status"] for row in json.loads(failed.stdout)] == ["failed", "ok"]
    passed = CliRunner().invoke(app, ["verify", str(file), "--set", "algorithm.levels=rhd"])
    assert passed.exit_code == 0 and passed.stdout.split()[-3:] == ["hierarchical", "1", "ok"]
