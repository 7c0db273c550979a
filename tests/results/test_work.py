# ruff: noqa: F811
import json
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import sim
from sim.scenario.keys import parse_key
from sim.scenario.scenario import WORKLOADS
from tests.sweeps import fresh_folder, omnipipe, saved, scenario  # noqa: F401

RELEASED = Path(__file__).parents[1] / "data/results/gate"


@pytest.fixture(params=["released", "current"])
def version(request):
    """The scenarios of `RELEASED` in this folder, with baselines by one version or the other."""
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    if request.param == "current":
        for name in ("ops", "gradients", "training"):
            Path(f"{name}.parquet").unlink()
            sim.check(f"{name}.yaml", f"{name}.parquet", update=True)
    return request.param


def checked(name, settings=None):
    return sim.check(f"{name}.yaml", f"{name}.parquet", settings=settings, jobs=1)


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "settings", "told"),
    [
        ("ops", {"ops.tp.size": "1 MiB"}, "ops.1.size: 64 MiB -> 1 MiB"),
        ("ops", {"ops.tp.op": "all_gather"}, "ops.1.op: all_reduce -> all_gather"),
        ("ops", {"ops.tp.repeat": 2}, "ops.1.repeat: 1 -> 2"),
        ("ops", {"parallel.tp": 2}, "ops.1.group: 4 of 4 ranks"),
        ("ops", {"groups.pair": [0, 1]}, "ops.2.group: ranks [0, 8] -> ranks [0, 1]"),
        ("gradients", {"cluster.nodes": 1}, "ranks: 16 -> 8"),
        ("gradients", {"gradients.backward": "1 ms"}, "gradients.backward"),
        ("training", {"training.seq_len": 256}, "training.seq_len: 512 -> 256"),
        ("training", {"training.model.vocab_size": 512}, "training.model.vocab_size"),
        ("training", {"parallel.tp": 1}, "parallel.tp: 2 -> 1"),
    ],
)
def test_other_work_is_refused(version, name, settings, told):
    with pytest.raises(sim.InputError, match="--update") as refusal:
        checked(name, settings)
    assert told in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ops", {"ops.tp.size": 2**26, "ops.tp.dtype": "bf16", "groups.unused": [1, 2]}),
        ("ops", {"groups.renamed": [8, 0], "ops.2.group": "renamed", "ops.2.name": "gather"}),
        ("ops", {"ops.tp.algorithm": "flat", "ops.tp.stream": "side", "cluster.device": "ideal"}),
        ("gradients", {"gradients.split": "ddp", "faults.bandwidth_jitter": 0.1}),
        ("training", {"training.recompute": "full", "training.gpu": "h100", "parallel.dp": 4}),
    ],
)
def test_what_is_tested_stays_comparable(version, name, settings):
    verdict = checked(name, settings)
    assert not (verdict.other_work or verdict.added) and "nothing was checked" not in str(verdict)


def test_the_files_that_a_scenario_names_are_work(version):
    edit("a.csv", "x,", "renamed,")
    edit("b.csv", "1048576", "4")
    if version == "released":
        assert "no copy of b.csv" in str(checked("gradients"))
    else:
        with pytest.raises(sim.InputError, match=r"1048576 -> 4 \(first at gradients.profile=b.csv"):
            checked("gradients")
    edit("a.csv", "8192", "4")
    edit("config.json", '"hidden_size": 512', '"hidden_size": 256')
    for name, told in (("gradients", "profile.1.bytes: 8192 -> 4"), ("training", "hidden_size: 512 -> 256")):
        with pytest.raises(sim.InputError, match=told):
            checked(name)


def test_a_setting_inside_a_swept_section_is_work():
    study = scenario(sweep={"collective": [{"op": "all_gather", "size": 8}, {"op": "all_reduce", "size": 8}]})
    sim.run(study, out="old.parquet", settings={"collective.size": "2 MiB"})
    assert sim.check(study, "old.parquet", settings={"collective.size": 2**21})
    with pytest.raises(sim.InputError, match="at 2 of 2 points"):
        sim.check(study, "old.parquet")


def test_the_command_refuses_other_work_until_an_update(omnipipe):
    files = saved(scenario(sweep=None)), saved(scenario(name="second"), "second.yaml")
    omnipipe("check", *files, "--update")
    saved(scenario(sweep=None, collective=None, ops=[{"compute": "1 us"}]))
    refused = omnipipe("check", *files)
    assert (
        refused.status == 2 and "workload: collective -> ops" in refused.err and "ok: second" in refused.out
    )
    first, second = json.loads(omnipipe("check", *files, "--json").out)
    assert (first["passed"], first["other_work"], first["improved"], second["passed"]) == (False, 1, 0, True)
    updated = omnipipe("check", *files, "--update")
    assert updated.status == 0 and "other work: workload" in updated.out
    assert omnipipe("check", *files).status == 0


def test_a_lost_point_is_a_regression_and_a_shape_is_not_work(omnipipe):
    omnipipe("check", saved(scenario()), "--update")
    assert omnipipe("check", saved(scenario(5))).status == 1
    reshaped = {"cluster.levels.server.size": 2, "cluster.levels.pod.size": 4}
    assert not sim.check(scenario(), settings=reshaped).other_work


@pytest.mark.parametrize("workload", WORKLOADS)
def test_every_tested_key_exists(workload):
    for key in WORKLOADS[workload].TESTED:
        path = f"{workload}{'.0' * (workload == 'ops')}.{key.partition('.')[0]}"
        assert str(parse_key(path)) == path


def test_markdown_keeps_the_users_text_as_text(omnipipe):
    name = "<b>a</b> | *b* `c` [d](e) @f\n# g"
    study = scenario(name=name, collective=None, ops=[{"op": "all_gather", "size": "1 MiB"}])
    file = saved(study | {"sweep": {"ops.0.stream": [name]}})
    assert "check: updated" in omnipipe("check", file, "--update", "--markdown").out
    assert "check: passed" in omnipipe("check", file, "--markdown").out
    assert omnipipe("check", file, "--markdown", "--json").status == 2
    for setting, status, told in (
        ("cluster.levels.pod.latency=50us", 1, "time_us"),
        ("ops.0.size=2MiB", 2, "ops.0.size: 1 MiB -> 2 MiB"),
    ):
        ran = omnipipe("check", file, "--markdown", "--set", setting)
        tokens = MarkdownIt().enable("table").parse(ran.out)
        inline = [child for token in tokens for child in token.children or ()]
        texts = [child.content for child in inline]
        assert ran.status == status and name.replace("\n", " ") in texts and told in "".join(texts)
        assert [child.content for child in inline if child.type != "text"] == ["omnipipe check --update"]
        assert sum(token.type == "heading_open" for token in tokens) == 2
