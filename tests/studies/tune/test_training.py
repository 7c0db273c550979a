import json
import shlex
from itertools import pairwise, product

import pytest
from typer.testing import CliRunner

import sim
from sim.base.errors import OverBudgetError
from sim.cli.main import app
from sim.cli.progress import Progress
from sim.scenario.study import Study
from sim.studies.tune import training as search
from tests.training_cases import llama, on_preset, row_of

MODEL = llama(4, 4096, 8, 4, 8192, 32000)


def scenario(memory="8 GiB", **more):
    keys = {"global_batch": 8, "seq_len": 4096, "gpu": {"base": "a2", "memory": memory}, "overlap": ["dp"]}
    return on_preset("atlas-a2", 1, MODEL, {}, **keys) | more


def test_pruning_loses_nothing_against_trying_everything(monkeypatch):
    monkeypatch.setattr(search, "RANKED", 3)
    best = {}
    layouts = ["megatron-tp-cp-ep-dp-pp", "megatron-tp-cp-pp-ep-dp"]
    for layout, tp, cp, pp in product(layouts, (1, 2, 4, 8), (1, 2), (1, 2, 4)):
        for size, virtual, recompute in product((1, 2), (1, 2), ("none", "selective", "full")):
            keys = scenario(parallel={"layout": layout, "tp": tp, "cp": cp, "pp": pp})
            keys["training"] |= {"micro_batch": size, "virtual_stages": virtual, "recompute": recompute}
            try:
                row = row_of(keys)
            except (sim.InputError, OverBudgetError):
                continue
            if row["fit"] == "fits":
                best[tp, cp, pp] = min(row["time_us"], best.get((tp, cp, pp), float("inf")))
    sweep = {"parallel.cp": [1, 2], "training.micro_batch": [1, 2], "training.virtual_stages": [1, 2]}
    (answer,) = search.tune_training(Study(scenario(sweep=sweep)), jobs=1)
    assert [row["time_us"] for row in answer["layouts"]] == pytest.approx(sorted(best.values())[:3])
    assert answer["exhaustive"] and answer["simulated"] < answer["fitting"] < answer["valid"]


def test_tight_layouts_come_last_and_only_if_they_beat_their_sizes(tmp_path):
    (file := tmp_path / "study.yaml").write_text(json.dumps(scenario()))
    command = ["tune", str(file), "--jobs", "1", "--set", "parallel.cp=1", "--set", "parallel.pp=1"]
    (answer,) = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    verdicts = [row["fit"] for row in answer["layouts"]]
    assert verdicts == sorted(verdicts) and set(verdicts) == {"fits", "tight"}
    safe_us = {row["tp"]: row["time_us"] for row in answer["layouts"] if row["fit"] == "fits"}
    for row in answer["layouts"][len(safe_us) :]:
        assert row["time_us"] < safe_us.get(row["tp"], float("inf"))
    assert " tight\n" in CliRunner().invoke(app, command).stdout


def test_other_swept_keys_get_an_answer_each():
    keys = scenario(sweep={"training.gpu.memory": ["3 GiB", "64 GiB"]})
    tight, roomy = search.tune_training(Study(keys, {"parallel.tp": 2, "training.recompute": "FULL"}), jobs=1)
    assert tight["status"] == "over_budget" and "the leanest needs" in tight["message"]
    assert {(row["tp"], row["recompute"]) for row in roomy["layouts"]} == {(2, "full")}


def test_the_phases_fill_one_bar(monkeypatch):
    shares, watcher = [], Progress()
    monkeypatch.setattr(watcher, "_show", lambda share, *_: shares.append(share))
    search.tune_training(Study(scenario(), {"parallel.tp": 2, "parallel.cp": 1}), 1, watcher)
    assert shares == sorted(shares) and shares[0] == 0 and 0.5 < shares[-1] <= 1
    assert max(after - before for before, after in pairwise(shares)) < 0.5


def test_the_command_prints_keys_that_give_its_time(tmp_path):
    (file := tmp_path / "study.yaml").write_text(json.dumps(scenario()))
    (answer,) = json.loads(CliRunner().invoke(app, ["tune", str(file), "--json", "--jobs", "1"]).stdout)
    command = [
        "run",
        str(file),
        "--json",
        "--out",
        str(tmp_path / "best.parquet"),
        *shlex.split(answer["paste"]),
    ]
    (row,) = json.loads(CliRunner().invoke(app, command).stdout)
    assert row["time_us"] == answer["layouts"][0]["time_us"]
    assert answer["paste"] in CliRunner().invoke(app, ["tune", str(file), "--jobs", "1"]).stdout


@pytest.mark.parametrize(
    ("keys", "shapes"),
    [
        ({"pipeline_schedule": "dualpipe"}, {(2, 1), (4, 1)}),
        ({"pipeline_layout": "Et|t|t|tL"}, {(2, 2), (4, 1)}),
    ],
)
def test_a_schedule_or_a_layout_limits_the_pipelines_that_are_tried(keys, shapes):
    study = scenario("64 GiB", sweep={"parallel.cp": [1], "parallel.tp": [1], "training.micro_batch": [1]})
    study["training"] |= keys | {"global_batch": 16}
    (answer,) = search.tune_training(Study(study), jobs=1)
    assert {(row["pp"], row["virtual_stages"]) for row in answer["layouts"]} == shapes
