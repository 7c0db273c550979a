import json
import sys
from pathlib import Path

import pytest

import sim
from sim.cli.main import main

SCENARIOS = Path(__file__).parents[2] / "scenarios"
CLUSTER = "cluster: {preset: atlas-a2, nodes: 3}\n"


@pytest.fixture
def omnipipe(tmp_path, monkeypatch, capsys):
    def invoke(command, text, *options, status=0):
        (tmp_path / "s.yaml").write_text(text)
        monkeypatch.setattr(sys, "argv", ["omnipipe", command, str(tmp_path / "s.yaml"), *options])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert (ending.value.code or 0) == status, err
        return json.loads(out) if "--json" in options else out + err

    return invoke


def test_groups_need_no_workload(omnipipe):
    text = CLUSTER + "parallel: {tp: 2, pp: 3}\ngroups: {edge: [0, 1, 8]}"
    (answer,) = omnipipe("groups", text, "--rank", "11", "--json")
    kinds = {kind["kind"]: kind for kind in answer["kinds"]}
    assert kinds["pp"]["groups"] == sim.Parallel(tp=2, dp=4, pp=3).groups("pp").tolist()
    assert [kinds[name]["spans"] for name in ("dp", "pp", "edge")] == [
        ["server"],
        ["network"],
        ["server", "network"],
    ]
    assert (kinds["dp"]["shape"], kinds["edge"]["shape"]) == ({"server": 4, "network": 1}, None)
    assert [kinds[name]["group_rank"] for name in ("tp", "dp", "embd", "edge")] == [1, 1, None, None]
    assert "[9, 11, 13, 15]" in omnipipe("groups", text, "--rank", "11")
    assert "[7, 15, 23]" in omnipipe("groups", text, "--kind", "pp")


def test_groups_are_shown_once_for_each_layout_of_a_sweep(omnipipe):
    text = (
        CLUSTER + "collective: {op: reduce, size: 1}\nsweep: {parallel.tp: [2, 5], collective.size: [1, 2]}"
    )
    assert [each["status"] for each in omnipipe("groups", text, "--json")] == ["ok", "invalid"]


@pytest.mark.parametrize(
    ("command", "options", "words"),
    [
        ("groups", ["--rank", "24"], "--rank: there is no rank 24"),
        ("groups", ["--kind", "tp"], "--kind: unknown group 'tp'"),
        ("budget", ["--deterministic", "yes"], "--deterministic: unknown option"),
        ("groups", ["--set", "rank=1"], "--set: rank: unknown key"),
        ("budget", ["--rank", "-1"], "--rank: there is no rank -1"),
    ],
)
def test_bad_options(omnipipe, command, options, words):
    assert words in omnipipe(command, CLUSTER + "collective: {op: reduce, size: 1}", *options, status=2)


def test_budget_passes_its_options_on(omnipipe):
    text = CLUSTER + "collective: {op: all_reduce, size: 1 GiB}"
    (answer,) = omnipipe("budget", text, "--pipeline", "--deterministic", "strict", "--json")
    assert [answer["operations"][0]["reserved"][key] for key in ("streams", "pipeline_slices")] == [12, 4]
    assert "1,984" in omnipipe("budget", text)


def test_budget_explains_a_point_that_cannot_fit(omnipipe):
    text = CLUSTER + "collective: {op: all_reduce, size: 1 GiB}"
    shown = omnipipe("budget", text, "--set", "cluster.device.notifies=3", status=1)
    assert "HCCL reserves" in shown and "over_budget" in shown


def test_the_line_that_tune_prints_gives_the_time_that_it_prints(omnipipe):
    text = CLUSTER + "parallel: {tp: 2}\ngradients: {profile: vit_b_16, group: dp, split: {max_segments: 3}}"
    (answer,) = omnipipe("tune", text, "--json")
    assert answer["paste"] in omnipipe("tune", text)
    strategies = sim.SplitStrategies()
    eval(f"strategies.{answer['paste']}")
    keys = {"cluster": {"preset": "atlas-a2", "nodes": 3}, "parallel": {"tp": 2}}
    tuned, hccl, ddp = (
        sim.run(keys | {"gradients": {"profile": "vit_b_16", "group": "dp", "split": split}}).iloc[0]
        for split in (strategies, "hccl", "ddp")
    )
    assert tuned.buckets == 3
    assert [each["time_us"] for each in answer["splits"]] == [tuned.time_us, hccl.time_us, ddp.time_us]
    assert answer["splits"][1]["gain"] == 1 - tuned.time_us / hccl.time_us


def test_tune_treats_swept_splits_as_one_point_with_any_number_of_jobs(omnipipe):
    text = (SCENARIOS / "resnet50-buckets.yaml").read_text()
    answers = omnipipe("tune", text, "--json")
    assert len(answers) == 2 and answers == omnipipe("tune", text, "--json", "--jobs", "2")
