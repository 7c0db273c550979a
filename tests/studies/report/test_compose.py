"""Reports: which charts they hold, and what those show."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from pytest import approx
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from sim.scenario.study import Study
from sim.studies.report import selected_points
from tests.detail_cases import HOSTILE, MIB, add_details, two_levels, wide_results
from tests.training_cases import GPT_175B, on_preset

SIZES = {"collective.size": ["1 KiB", "1 MiB", "1 GiB"]}
ALGORITHMS = {"algorithm": ["hierarchical", "omnipipe"]}
INSIDE = ["Link use by level", "Step timeline"]


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def ran(scenario, out="a.parquet"):
    sim.run(scenario, out=out, jobs=1)
    return out


class Page:
    def __init__(self, *files, **options):
        sim.report(files, "page.html", **options)
        self.body = Path("page.html").read_text("utf-8").partition("\n<body>\n")[2]
        charts = iter(json.loads(re.search(r'id="charts">(.*?)</script>', self.body)[1]))
        self.text = html.unescape(" ".join(re.findall(r"<p>(.*?)</p>", self.body)))
        self.charts = {
            html.unescape(re.search("<h2>(.*?)</h2>", section)[1]): next(charts)
            for section in re.findall(r"<section>(.*?)</section>", self.body, re.S)
            if "<figure>" in section
        }

    def values(self, heading):
        return self.charts[heading]["data"]["values"]


def hostile():
    scenario = two_levels(
        name=HOSTILE[1],
        ops=[{"name": name, "stream": name, "op": "all_reduce", "size": MIB} for name in HOSTILE],
        groups={name: list(range(4)) for name in HOSTILE},
        faults={"bandwidth_jitter": 0.2},
        sweep={"ops.0.group": [*HOSTILE, "<b>nobody"], "algorithm": ["flat", "hierarchical"]},
    )
    for level, name in zip(scenario["cluster"]["levels"], ["<img src=x>", "__proto__"], strict=True):
        level["name"] = name
    return scenario


@pytest.mark.parametrize(
    ("sections", "headings"),
    [
        ({}, ["Time", "Bus bandwidth"]),
        ({"sweep": ALGORITHMS}, ["Time by algorithm", "Bus bandwidth by algorithm"]),
        (
            {"sweep": ALGORITHMS | {"cluster.levels.pod.size": [2, 3, 4, 5]} | SIZES},
            ["Time by collective.size", "Bus bandwidth by collective.size", "Which algorithm wins where"],
        ),
        (
            {"gradients": {"profile": "resnet50"}, "sweep": {"gradients.split": ["hccl", "ddp"]}},
            ["Time by gradients.split", "Exposed communication by gradients.split"],
        ),
    ],
)
def test_the_charts_suit_the_swept_keys(sections, headings):
    assert list(Page(ran(two_levels(**sections))).charts) == headings + INSIDE


def test_curves_and_winners_show_the_files_figures():
    rows = sim.run(two_levels(sweep=SIZES | ALGORITHMS), out="a.parquet", jobs=1)
    page = Page("a.parquet")
    marks = sorted(page.values("Time by collective.size"), key=lambda mark: mark["x"])
    assert [mark["y"] for mark in marks] == approx(rows["time_us"].tolist(), rel=1e-5)
    assert [mark["bound"] for mark in marks] == approx(rows["bound_us"].tolist(), rel=1e-5)
    # A server's 4 ports must take in 28/32 of the size, and bus bandwidth counts 31/32 of it.
    bounds = [mark["bound"] for mark in page.values("Bus bandwidth by collective.size")]
    assert bounds == approx([40 * 31 / 28] * 6, rel=1e-5)
    winners = {cell["x"]: cell["winner"] for cell in page.values("Which algorithm wins where")}
    assert (winners["1 KiB"], winners["1 GiB"]) == ("hierarchical", "omnipipe")


def test_numbers_in_a_panels_title_are_named():
    sweep = SIZES | ALGORITHMS | {"collective.op": ["all_gather", "all_reduce"]}
    page = Page(ran(two_levels(sweep=sweep | {"cluster.levels.pod.size": [2, 4]})), charts=["time"])
    assert "all_gather, pod.size 4" in {mark["panel"] for mark in page.values("Time by collective.size")}


def test_the_bars_of_one_chart_leave_no_room_for_anothers():
    def thickness(*files):
        sim.report(files, "a.svg", charts=["time"])
        return re.search(r'"bar" d="M[^v]*v([\d.]+)', Path("a.svg").read_text())[1]

    first = ran(two_levels(sweep=ALGORITHMS | {"collective.dtype": ["fp16", "fp32"]}))
    sweep = {"collective.size": [MIB, 2 * MIB], "collective.op": ["all_gather", "all_reduce"]}
    assert thickness(first, ran(two_levels(name="other", sweep=sweep), "b.parquet")) == thickness(first)


def test_100_000_rows_are_gathered_and_the_page_says_so(tmp_path):
    page = Page(wide_results(tmp_path / "old.parquet"), wide_results(tmp_path / "new.parquet", 1.25))
    assert len(page.body) < 800_000
    assert "2,500 values of collective.size are gathered into 128 ranges" in page.text
    assert "100,000 slower, 0 faster, 0 unchanged" in page.text and "+25.00%" in page.text
    cells = page.values("new: Which algorithm wins where")
    assert {cell["winner"] for cell in cells if cell["x"].startswith("1000 B")} == {"small"}
    assert {cell["winner"] for cell in cells if cell["x"].endswith("2,500,000 B")} == {"big"}


def test_files_are_compared_by_point_not_by_row():
    old = ran(two_levels(sweep={"collective.size": [MIB, 2 * MIB, 4 * MIB]}), "old.parquet")
    text = Page(old, ran(two_levels(sweep={"collective.size": [4 * MIB, MIB]}))).text
    assert "0 slower, 0 faster, 2 unchanged" in text and "Only in the baseline: 1." in text


def test_two_shapes_are_shown_side_by_side():
    page = Page(ran(two_levels(2, 8), "2x8.parquet"), ran(two_levels(8, 2), "8x2.parquet"))
    panels = page.charts["Link use by level"]["vconcat"]
    assert [panel["title"]["text"][:3] for panel in panels] == ["2x8", "8x2"]
    # Between servers go 2 (n - 1) times the size, for n servers.
    assert [panel["data"]["values"][2]["text"][:7] for panel in panels] == ["896 MiB", "128 MiB"]


def test_steps_come_from_detail_files_or_else_from_simulating_again(tmp_path, monkeypatch):
    scenario = two_levels(sweep=SIZES, faults={"bandwidth_jitter": 0.1})
    simulated = Page(ran(scenario)).charts
    monkeypatch.setattr(selected_points, "MAX_STEPS", 1)
    assert "again with --details" in Page("a.parquet").text
    files = add_details(scenario, tmp_path / "a.parquet")
    assert Page("a.parquet", *files).charts == simulated


def test_steps_that_would_not_add_up_to_the_files_time_are_left_out(monkeypatch):
    ran(two_levels())
    monkeypatch.setattr(selected_points, "Study", lambda *_: Study(two_levels(2, 2)))
    page = Page("a.parquet")
    assert "another time" in page.text and "Step timeline" not in page.charts


def test_many_steps_are_merged():
    page = Page(ran(two_levels(ops=[{"op": "all_reduce", "size": MIB, "repeat": 300}])))
    assert "are merged" in page.text
    assert len(page.charts["Step timeline"]["vconcat"][0]["data"]["values"]) <= 600


def test_a_training_iteration_is_broken_down():
    scenario = on_preset("dgx-a100", 32, GPT_175B, {"tp": 8, "pp": 16}, global_batch=4, seq_len=2048)
    (time_us,) = sim.run(scenario, out="a.parquet")["time_us"]
    page = Page("a.parquet")
    assert sum(part["time"] for part in page.values("Where the iteration's time goes")) == approx(time_us)
    boxes = page.charts["Step timeline"]["vconcat"][0]["data"]["values"]
    assert len({box["track"] for box in boxes if box["track"].endswith("compute")}) == 16


def test_dp_fills_the_cluster_again_at_each_point():
    scenario = two_levels(parallel={"tp": 2}, sweep={"parallel.tp": [2, 4]})
    scenario["collective"]["group"] = "dp"
    assert len(Page(ran(scenario)).charts["Link use by level"]["vconcat"]) == 2


def test_a_file_with_no_ok_point_gives_the_reasons():
    scenario = two_levels(sweep=SIZES)
    scenario["cluster"]["device"] = {"base": "ideal", "streams": 1}
    page = Page(ran(scenario))
    assert not page.charts and "3 × over_budget" in page.text
    with pytest.raises(sim.InputError, match="nothing to draw: 3 × over_budget"):
        sim.report("a.parquet", "a.svg")


def test_names_stay_text_in_pages_and_pictures(tmp_path):
    page = Page(ran(hostile()))
    assert page.body.count("<script") == page.body.count("</script") == 2
    assert "<b>" not in page.body and "<img" not in page.body
    sim.report("a.parquet", "a.svg")
    texts = {text.rstrip("\u200b") for text in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()}
    assert {*HOSTILE[:-1], "bell\\x07", "__proto__"} <= texts


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_draws_every_chart_offline_and_without_complaint(tmp_path):
    sweep = two_levels(sweep=SIZES | ALGORITHMS | {"cluster.levels.pod.size": [2, 4]})
    page = Page(ran(hostile(), "b.parquet"), ran(sweep), "a.parquet")
    quiet = [
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    command = ["chromium", "--headless", "--disable-gpu", "--no-first-run", *quiet]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--enable-logging=stderr", "--dump-dom"]
    command += ["--virtual-time-budget=10000", (tmp_path / "page.html").as_uri()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    # The page's content security policy turns any request into a console error.
    assert not [line for line in done.stderr.splitlines() if ":CONSOLE" in line]
    assert len(re.findall(r'<svg [^>]*class="marks"', done.stdout)) == page.body.count("<figure>") == 11


def test_the_command_writes_a_picture_and_replaces_no_page_unasked(tmp_path):
    ran(two_levels())
    run = CliRunner().invoke
    assert run(app, ["report", "a.parquet", "--out", "a.PNG", "--chart", "time"]).exit_code == 0
    assert (tmp_path / "a.PNG").read_bytes().startswith(b"\x89PNG")
    assert run(app, ["report", "a.parquet"]).exit_code == 0
    assert "this file exists" in str(run(app, ["report", "a.parquet"]).exception)


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("a.pdf", {}, "end the name in"),
        ("a.html", {"charts": ["timelin"]}, "did you mean 'timeline'"),
        ("a.html", {"charts": ["winners"]}, "nothing to draw"),
        ("a.html", {"points": [1]}, "no point 1"),
        ("a.parquet/a.html", {}, "not a folder"),
    ],
)
def test_bad_requests_are_refused(out, options, message):
    with pytest.raises(sim.InputError, match=message):
        sim.report(ran(two_levels()), out, **options)


def test_shared_links_and_slow_compute_are_drawn_and_tables_without_them_still_open():
    compute = [{"compute": "1 ms"}, {"op": "all_reduce", "size": "64 MiB"}]
    scenario = two_levels(ops=compute, faults={"slow_ranks": [{"ranks": [5], "factor": 0.5}]})
    scenario["cluster"]["levels"][1] |= {"nics": 2, "oversubscription": 2}
    add_details(scenario, Path(ran(scenario)))
    charts = Page("a.parquet").charts
    load = charts["Load of links, ports, cards and uplinks"]["vconcat"][0]["data"]["values"]
    assert [value["links"] for value in load if "bottleneck" in value["text"]] == ["pod uplinks"]
    [lost] = charts["Ranks that hold the others up"]["vconcat"][0]["data"]["values"]
    assert (lost["rank"], lost["cause"], lost["lost"]) == ("rank 5 (server 1, pod 1)", "slow compute", 1000)

    Path("a.links.parquet").unlink()
    pq.write_table(pq.read_table("a.ranks.parquet").drop_columns("slow_compute_us"), "a.ranks.parquet")
    assert list(Page("a.parquet").charts)[-2:] == INSIDE
