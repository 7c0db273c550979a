# ruff: noqa: F811
"""Every writer against every kind of file."""

import json
import shutil
import stat
import sys
import zlib
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import pandas as pd
import pytest
import vl_convert

import sim
from sim.calibration import fit
from sim.cli import tune_export, validate
from sim.cli.init import EXAMPLES
from sim.cli.main import app
from sim.studies.report import compose
from sim.studies.sweep import rows as sweep_rows
from sim.studies.training_accuracy import calibrate
from tests.sweeps import fresh_folder, omnipipe, plugin, saved, scenario, with_plugin  # noqa: F401

DATA = Path(__file__).parents[1] / "data"
RELEASED = DATA / "outputs-0.1.0"
PICTURES = ("html", "svg", "png")


class Writer(NamedTuple):
    file: str
    own: set[str]
    """The kinds that it replaces. It writes the one that sorts first."""
    call: object
    """A command line, or a function of `force`."""
    source: str | None
    """One of its inputs."""


WRITERS = {
    "run": Writer("o.parquet", {"result"}, "run study.yaml --out o.parquet", "study.yaml"),
    "sim.run": Writer(
        "o.parquet",
        {"result"},
        lambda force: sim.run("study.yaml", out="o.parquet", force=force),
        "study.yaml",
    ),
    "details": Writer(
        "d.ranks.parquet", {"details"}, "run study.yaml --out d.parquet --details", "study.yaml"
    ),
    "trace": Writer("o.json", {"trace"}, "run study.yaml --out t.parquet --trace o.json", "study.yaml"),
    "sim.run details": Writer(
        "d.ranks.parquet",
        {"details"},
        lambda force: sim.run("study.yaml", out="d.parquet", details=True, force=force),
        "study.yaml",
    ),
    "sim.run trace": Writer(
        "o.json", {"trace"}, lambda force: sim.run("study.yaml", trace="o.json", force=force), "study.yaml"
    ),
    "check": Writer(
        "o.parquet", {"baseline", "result"}, "check study.yaml --update --baseline o.parquet", "study.yaml"
    ),
    "check --out": Writer(
        "o.parquet",
        {"result"},
        "check study.yaml --update --baseline b.parquet --out o.parquet",
        "study.yaml",
    ),
    "sim.check": Writer(
        "o.parquet",
        {"baseline", "result"},
        lambda force: sim.check("study.yaml", "o.parquet", update=True, force=force),
        "study.yaml",
    ),
    "calibrate": Writer("o.yaml", {"cluster"}, "calibrate times.csv --out o.yaml", "times.csv"),
    "sim.calibrate": Writer(
        "o.yaml",
        {"cluster"},
        lambda force: sim.calibrate("times.csv", out="o.yaml", force=force),
        "times.csv",
    ),
    "calibrate runs": Writer("o.yaml", {"stack"}, "calibrate runs.jsonl --out o.yaml", "runs.jsonl"),
    "sim.calibrate_iterations": Writer(
        "o.yaml",
        {"stack"},
        lambda force: sim.calibrate_iterations("runs.jsonl", "o.yaml", force=force),
        "runs.jsonl",
    ),
    "sim.report": Writer(
        "o.svg",
        {"report"},
        lambda force: sim.report("in.parquet", "o.svg", charts=["links"], force=force),
        "in.parquet",
    ),
    **{
        form: Writer("o.conf", {form}, f"tune study.yaml --export {form} --out o.conf", "study.yaml")
        for form in ("nccl-tuner", "hccl-tuner")
    },
    "init": Writer("quickstart.yaml", {"example"}, "init", None),
    **{
        f"report {suffix}": Writer(
            f"o.{suffix}", {"report"}, f"report in.parquet --chart links --out o.{suffix}", "in.parquet"
        )
        for suffix in PICTURES
    },
    **{
        f"validate {suffix}": Writer(
            f"o.{suffix}", {"chart"}, f"validate times.csv --cluster in.yaml --chart o.{suffix}", "in.yaml"
        )
        for suffix in PICTURES
    },
}


def make_inputs():
    saved(scenario(sweep=None))
    rows = "".join(f"1,8,all_reduce,{16**power},{20 + 16**power / 50_000}\n" for power in range(2, 7))
    Path("times.csv").write_text(f"nodes,ranks_per_node,op,bytes,time_us\n{rows}")
    model = {"model_type": "gpt2", "n_layer": 2}
    run = {"model": model, "gpu": "A100", "global_batch": 1, "seq_len": 512, "recompute": "none"}
    Path("runs.jsonl").write_text(json.dumps(run | {"iteration_time_s": 0.02}))
    shutil.copy(RELEASED / "cluster.yaml", "in.yaml")
    sim.run("study.yaml", out="in.parquet")


def write(writer, force=False):
    if callable(writer.call):
        writer.call(force)
    else:
        assert not app([*writer.call.split(), *["--force"] * force], standalone_mode=False)


def refusal(writer, force=False):
    with pytest.raises(sim.InputError) as raised:
        write(writer, force)
    assert raised.value.file == writer.file
    return raised.value.message


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The bytes of files, by their kind and a label: ours of today, ours of 0.1.0, and other people's."""
    found = {}
    with chdir(tmp_path_factory.mktemp("samples")):
        make_inputs()
        for name, writer in WRITERS.items():
            write(writer)
            found[min(writer.own), name] = Path(writer.file).read_bytes()
            Path(writer.file).unlink()
        sim.check(scenario(), "of-mapping.parquet", update=True)
        found["baseline", "of a mapping"] = Path("of-mapping.parquet").read_bytes()
    for file in RELEASED.glob("*.*"):
        kind = {"SOURCES": "foreign", "result.levels": "details"}.get(file.stem, file.stem)
        found[kind, f"released {file.name}"] = file.read_bytes()
    found["result", "released"] = (DATA / "results/format-1.parquet").read_bytes()
    chart = {"mark": "point", "title": "Mine", "data": {"values": [{}]}}
    heading = found["cluster", "calibrate"].partition(b"\n")[0]
    foreign = {
        "scenario": (EXAMPLES / "moe.yaml").read_bytes(),
        "edited example": found["example", "init"] + b"# mine\n",
        "scenario from a cluster file": heading + b"\ncluster: {preset: dgx-h100}\n",
        "cluster": json.dumps(scenario()["cluster"]).encode(),
        "rank table": (DATA / "ranktables/uneven.json").read_bytes(),
        "log": (DATA / "logs/nccl.log").read_bytes(),
        "plug-in": b"import sim  # omnipipe report\n",
        "parquet": pd.DataFrame({"status": ["ok"], "time_us": [1.0]}).to_parquet(),
        "cut parquet": found["result", "run"][:-20],
        "trace": b'{"displayTimeUnit": "ns", "traceEvents": [\n{"ph": "X", "name": "omnipipe"}]}',
        "page": vl_convert.vegalite_to_html(chart).encode(),
        "page with our picture": b"<!DOCTYPE html>" + found["report", "report svg"],
        "svg": vl_convert.vegalite_to_svg(chart).encode(),
        "png": vl_convert.vegalite_to_png(chart),
        "nccl rules": b"# Ours\nallreduce,0,4096,tree,ll,0,-1,-1\n",
        "hccl rules, one added": found["hccl-tuner", "hccl-tuner"].replace(b"[", b'[{"cost": 0},', 1),
        "binary": bytes(range(256)),
    }
    return found | {("foreign", label): content for label, content in foreign.items()}


@pytest.fixture(params=WRITERS)
def writer(request):
    make_inputs()
    return WRITERS[request.param]


@pytest.fixture
def no_work(writer, monkeypatch):
    for module, name in (
        (sweep_rows, "row_of"),
        (fit, "fit_cluster"),
        (calibrate, "_ratios"),
        (tune_export, "export_tuning"),
        (compose, "Source"),
        (validate, "_validate_collectives"),
    ):
        monkeypatch.setattr(module, name, None)


def test_a_file_of_another_kind_is_refused_before_the_work_and_untouched(samples, writer, no_work):
    for (kind, label), content in samples.items():
        if kind not in writer.own:
            Path(writer.file).write_bytes(content)
            before = contents()
            assert "--force" in refusal(writer), label
            assert contents() == before, label


def test_a_file_of_its_own_kind_is_replaced_and_keeps_its_permissions(samples, writer):
    file = Path(writer.file)
    own = {content for (kind, label), content in samples.items() if kind in writer.own}
    assert own
    for content in own:
        file.write_bytes(content)
        file.chmod(0o640)
        old = file.stat().st_ino
        write(writer)
        assert file.stat().st_ino != old and stat.S_IMODE(file.stat().st_mode) == 0o640


def test_force_replaces_a_file_of_another_kind(writer):
    Path(writer.file).write_text("mine")
    write(writer, force=True)
    assert Path(writer.file).read_bytes() != b"mine"


def test_force_replaces_no_input_through_a_link_and_no_folder(writer, no_work):
    file = Path(writer.file)
    for link in (file.symlink_to, file.hardlink_to) if writer.source else ():
        link(writer.source)
        before = contents()
        assert "input" in refusal(writer, force=True)
        assert contents() == before
        file.unlink()
    if "baseline" not in writer.own and writer != WRITERS["check --out"]:  # The gate also takes folders.
        file.mkdir()
        assert "folder" in refusal(writer, force=True)


def test_a_place_that_cannot_be_written_is_found_before_the_work(writer, no_work):
    Path(writer.file).symlink_to("times.csv/below")
    assert "cannot write here" in refusal(writer)


@pytest.mark.parametrize(
    "file", ["site/cluster", "site/layers.json", "site/layers.topo.json", "policy.py", "helper.py"]
)
def test_files_that_a_run_reads_indirectly_are_inputs(omnipipe, monkeypatch, file):
    saved({"rank_table": "layers.json", "preset": "atlas-a2"}, "site/cluster")
    for name in ("layers.json", "layers.topo.json"):
        shutil.copy(DATA / "ranktables" / name, "site")
    Path("helper.py").write_text("SHARE = 1")
    Path(plugin()).write_text("import helper\n" + Path("policy.py").read_text())
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    study, before = saved(with_plugin() | {"cluster": "site/cluster"}), contents()
    ran = omnipipe("run", study, "--plugin", "policy.py", "--trace", file, "--force")
    del sys.modules["helper"]
    assert ran.status == 2 and f"{file}: this is one of the input files" in ran.err
    assert contents() == before


def test_a_workloads_own_table_and_a_clash_of_outputs_are_refused_before_the_work(omnipipe):
    study = saved({"cluster": scenario()["cluster"], "gradients": {"profile": "resnet50"}})
    Path("a.buckets.parquet").write_text("mine")
    before = contents()
    assert omnipipe("run", study, "--out", "a.parquet", "--details").status == 2
    assert omnipipe("run", study, "--out", "b.parquet", "--details", "--trace", "b.steps.parquet").status == 2
    assert contents() == before


def test_a_run_leaves_a_baseline_to_check(omnipipe):
    omnipipe("check", saved(scenario()), "--update")
    ran = omnipipe("run", "study.yaml", "--out", "results/baselines/study.parquet")
    assert ran.status == 2 and "check --update" in ran.err


def test_the_tables_of_a_private_result_are_private_and_keep_their_own_permissions(omnipipe):
    Path("a.parquet").touch(0o600)
    omnipipe("run", saved(scenario(2)), "--out", "a.parquet", "--details")
    Path("a.steps.parquet").chmod(0o640)
    omnipipe("run", saved(scenario(3)), "--out", "a.parquet", "--details")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().glob("a.*")}
    assert modes.pop("a.steps.parquet") == 0o640 and list(modes.values()) == [0o600] * 5


def test_a_mark_leaves_a_picture_valid(samples):
    assert ElementTree.fromstring(samples["report", "report svg"])[0].text == "omnipipe report"
    png, at, names = samples["report", "report png"], 8, []
    while at < len(png):
        end = at + 8 + int.from_bytes(png[at : at + 4])
        assert zlib.crc32(png[at + 4 : end]) == int.from_bytes(png[end : end + 4])
        names.append(png[at + 4 : at + 8])
        at = end + 4
    assert (names[0], names[1], names[-1]) == (b"IHDR", b"tEXt", b"IEND")
