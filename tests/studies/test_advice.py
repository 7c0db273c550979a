"""The advice of `budget`. Every change that it offers is run again here, as a user would run it."""

import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import sim
from sim.budgets.reservation import HcclOptions
from sim.cli.main import app
from sim.scenario.study import Study
from sim.studies.advice.trials import least
from sim.studies.budget import budget_study
from sim.studies.point import row_of

RUNS_OUT = Path(__file__).parents[2] / "scenarios" / "budget-runs-out.yaml"
MODEL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 2048,
    "num_attention_heads": 16,
    "intermediate_size": 8192,
    "vocab_size": 32000,
}
TRAINING = {"model": MODEL, "global_batch": 32, "micro_batch": 8, "seq_len": 4096}
WORKLOADS = {
    "collective": {"collective": {"op": "all_reduce", "size": "8 MiB"}},
    "ops": {"ops": [{"compute": "1 us"}, {"name": "big", "op": "all_gather", "size": "8 MiB"}]},
    "gradients": {"gradients": {"profile": ["4 MiB", "4 MiB"], "backward": "1 ms"}},
    "training": {"training": TRAINING, "parallel": {"tp": 8}},
}


def scenario(workload, **limits):
    return {"cluster": {"preset": "atlas-a2", "nodes": 2, "device": {"base": "a2", **limits}}, **workload}


def checked_advice(keys):
    """The advice's limits by resource and its changes by target, once each change has run as promised."""
    (answer,) = budget_study(Study(keys), HcclOptions())
    advice = answer["advice"]
    for change in advice["changes"]:
        row = row_of(Study(keys, change["settings"]), 0)
        assert (row["status"], row["time_us"]) == ("ok", change["time_us"])
    return {one["resource"]: one for one in advice["limits"]}, {c["target"]: c for c in advice["changes"]}


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize(
    ("resource", "limit"), [("streams", 4), ("notifies", 20), ("events", 0), ("buffer", 16)]
)
def test_every_limit_in_every_workload(workload, resource, limit):
    limits, changes = checked_advice(scenario(WORKLOADS[workload], **{resource: limit}))
    ((name, over),) = limits.items()
    assert (name, over["limit"]) == (resource, limit)
    assert over["holders"][0]["amount"] == over["need"]
    assert row_of(Study(scenario(WORKLOADS[workload], **{resource: over["need"] - 1})), 0)["status"] != "ok"
    if resource in ("streams", "notifies"):
        assert all("algorithm" in key for key in changes["job"]["settings"])


def test_only_the_entry_that_is_over_is_changed():
    limits, changes = checked_advice(scenario(WORKLOADS["ops"], streams=4))
    # A mesh of 8 has 7 streams, the level outside it one, and the caller one.
    assert [(one["names"], one["amount"]) for one in limits["streams"]["holders"]] == [(["big"], 9)]
    assert list(changes["job"]["settings"]) == ["ops.1.algorithm"]


def test_operations_that_take_turns_are_told_what_lets_them_overlap():
    roomy, tight, _ = budget_study(Study(RUNS_OUT), HcclOptions())
    assert "advice" not in roomy
    (limit,) = tight["advice"]["limits"]
    assert (limit["need"], [one["amount"] for one in limit["holders"]]) == (8 + 2, [8, 2])
    assert tight["advice"]["changes"][-1]["time_us"] == sim.run(RUNS_OUT, jobs=1).time_us[0]


def test_a_full_queue_is_named():
    ops = [{"op": "all_reduce", "size": "64 MiB"}, {"compute": "5 ms", "stream": "side"}]
    limits, changes = checked_advice(scenario({"ops": ops}, queue_depth=8))
    assert list(limits) == ["tasks"]
    assert changes["device"]["time_us"] == pytest.approx(5000)


@pytest.mark.parametrize("limits", [{}, {"streams": 4}])
def test_a_job_that_is_too_big(limits):
    training = TRAINING | {"gpu": {"base": "a2", "memory": "6 GiB"}}
    over, changes = checked_advice(scenario({"training": training, "parallel": {"tp": 4, "dp": 4}}, **limits))
    assert list(over) == ["memory", *limits]
    assert sum(one["amount"] for one in over["memory"]["holders"]) == over["memory"]["need"]
    assert changes["job"]["fit"] == "fits"
    assert sum("algorithm" not in key and key != "parallel.dp" for key in changes["job"]["settings"]) == 1


def test_the_printed_options_can_be_pasted():
    given = [str(RUNS_OUT), "--set", "cluster.device.streams=4"]
    printed = CliRunner().invoke(app, ["budget", *given]).stdout
    options = [shlex.split(line) for line in printed.splitlines() if line.startswith("  --set")]
    assert [CliRunner().invoke(app, ["budget", *given, *one]).exit_code for one in options] == [0, 0]


@pytest.mark.parametrize("guess", [4, 36, 37, 38, 1000])
def test_the_least_amount_is_found_from_any_guess(guess):
    assert least(3, guess, lambda amount: amount >= 37) == 37
