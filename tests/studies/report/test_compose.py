"""Reports: which charts they hold, and what those show."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pytest import approx
from typer.testing import CliRunner

import sim
from sim.cli.main import app
from sim.scenario.study import Study
from sim.studies.report import selected_points
from tests.detail_cases import HOSTILE, MIB, add_details, two_levels, wide_results
from tests.report_cases import Page, fresh_folder, ran  # noqa: F401
from tests.trace_cases import switch, write_ddp
from tests.training_cases import GPT_175B, on_preset

SIZES = {"collective.size": ["1 KiB", "1 MiB", "1 GiB"]}
ALGORITHMS = {"algorithm": ["hierarchical", "omnipipe"]}
INSIDE = ["Link use by level", "Step timeline"]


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
            ["Time by size", "Bus bandwidth by size", "Which algorithm wins where"],
        ),
        (
            {"gradients": {"profile": "resnet50"}, "sweep": {"gradients.split": ["hccl", "ddp"]}},
            ["Time by bucket split", "Exposed communication by bucket split", "Where the step's time goes"],
        ),
    ],
)
def test_the_charts_suit_the_swept_keys(sections, headings):
    assert list(Page(ran(two_levels(**sections))).charts) == headings + INSIDE


def test_curves_and_winners_show_the_files_figures():
    rows = sim.run(two_levels(sweep=SIZES | ALGORITHMS), out="a.parquet", jobs=1)
    page = Page("a.parquet")
    marks = sorted(page.values("Time by size"), key=lambda mark: mark["x"])
    assert [mark["y"] for mark in marks] == approx(rows["time_us"].tolist(), rel=1e-5)
    assert [mark["bound"] for mark in marks] == approx(rows["bound_us"].tolist(), rel=1e-5)
    # A server's 4 ports must take in 28/32 of the size, and bus bandwidth counts 31/32 of it.
    bounds = [mark["bound"] for mark in page.values("Bus bandwidth by size")]
    assert bounds == approx([40 * 31 / 28] * 6, rel=1e-5)
    winners = {cell["x"]: cell["winner"] for cell in page.values("Which algorithm wins where")}
    assert (winners["1 KiB"], winners["1 GiB"]) == ("hierarchical", "omnipipe")


def test_numbers_in_a_panels_title_are_named():
    sweep = SIZES | ALGORITHMS | {"collective.op": ["all_gather", "all_reduce"]}
    page = Page(ran(two_levels(sweep=sweep | {"cluster.levels.pod.size": [2, 4]})), charts=["time"])
    assert "all_gather, pod size 4" in {mark["panel"] for mark in page.values("Time by size")}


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
    assert "2,500 values of size are gathered into 128 ranges" in page.text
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
    assert "with --details" in Page("a.parquet").text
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
    [boxes] = page.panels("Timeline of the pipeline stages")
    assert [*dict.fromkeys(box["track"] for box in boxes)] == [f"stage {stage}" for stage in range(16)]
    [memory] = page.values("Memory of a device")
    assert memory["verdict"] == pq.read_table("a.parquet")["fit"][0].as_py()


def test_dp_fills_the_cluster_again_at_each_point():
    scenario = two_levels(parallel={"tp": 2}, sweep={"parallel.tp": [2, 4]})
    scenario["collective"]["group"] = "dp"
    assert len(Page(ran(scenario)).charts["Link use by level"]["vconcat"]) == 2


def test_a_file_with_no_ok_point_gives_the_reasons():
    scenario = two_levels(sweep=SIZES)
    scenario["cluster"]["device"] = {"base": "ideal", "streams": 1}
    page = Page(ran(scenario))
    assert not page.charts and "3 × over budget, first at 1 KiB (point 0): " in page.text
    with pytest.raises(sim.InputError, match="nothing to draw: 3 × over budget"):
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
    assert (lost["rank"], lost["cause"], lost["lost"]) == (
        "rank 5 (device 1 of server 1)",
        "slow compute",
        1000,
    )

    Path("a.links.parquet").unlink()
    pq.write_table(pq.read_table("a.ranks.parquet").drop_columns("slow_compute_us"), "a.ranks.parquet")
    assert list(Page("a.parquet").charts)[-2:] == INSIDE


def test_a_frame_gives_the_files_charts_and_a_notebook_gets_the_page():
    rows = sim.run(two_levels(sweep=SIZES | ALGORITHMS), out="a.parquet", jobs=1)
    made = sim.report(rows)
    assert [path.name for path in Path().iterdir()] == ["a.parquet"]
    assert html.unescape(re.search('srcdoc="(.*?)"', made._repr_html_(), re.S)[1]) == made.html
    assert Page(rows).charts == Page("a.parquet").charts


@pytest.mark.parametrize("renumbered", [False, True])
def test_a_filtered_and_sorted_frame_still_finds_its_points(renumbered):
    rows = sim.run(two_levels(sweep=SIZES | ALGORITHMS), jobs=1)
    some = rows[rows["collective.size"] == MIB].sort_values(
        "algorithm", ascending=False, ignore_index=renumbered
    )
    page = Page(some, points=[some.index[0]])
    assert page.facts["Workload"] == ["all_reduce of 1 MiB"]
    assert page.panels("Step timeline") == Page(rows, points=[3]).panels("Step timeline")


def test_frames_without_a_scenario_get_the_charts_of_their_columns():
    frames = [sim.run(two_levels(n, 2, sweep=SIZES), jobs=1).assign(shape=f"{n} x 2") for n in (2, 4)]
    page = Page(pd.concat(frames))
    assert {mark["series"] for mark in page.values("Time by size")} == {"2 x 2", "4 x 2"}
    assert page.facts["Cluster"] == ["4 to 8 ranks"] and "without its scenario" in page.text
    for bad, message in ((frames[0][:0], "no rows"), (frames[0][["status"]], "time_us"), (3, "got 3")):
        with pytest.raises(sim.InputError, match=message):
            sim.report(bad)


def test_the_points_that_changed_most_may_all_be_slower():
    old = sim.run(two_levels(sweep={"collective.size": list(range(MIB, 41 * MIB, MIB))}), jobs=1)
    new = old.assign(time_us=old["time_us"] * ([1.0005] * 20 + [1.3 + at / 100 for at in range(20)]))
    bars = Page(old, new, charts=["changes"]).charts.popitem()[1]["vconcat"][1]["data"]["values"]
    assert [bar["change"] for bar in bars] == approx([0.49 - at / 100 for at in range(20)])


@pytest.mark.parametrize(
    ("compute", "delay", "is_named"), [("1 us", 0, True), ("1 s", 0, False), ("1 us", "1 s", False)]
)
def test_a_link_is_the_bottleneck_only_of_a_run_that_the_network_limits(compute, delay, is_named):
    ops = [{"compute": compute}, {"op": "all_reduce", "size": "64 MiB"}]
    scenario = two_levels(ops=ops, faults={"late_ranks": [{"ranks": [0], "delay": delay}]})
    scenario["cluster"]["levels"][1] |= {"nics": 2}
    page = Page(sim.run(scenario))
    for heading in ("Link use by level", "Load of links, ports, cards and uplinks"):
        assert ("bottleneck" in str(page.panels(heading))) == is_named


def test_a_librarys_choices_are_drawn():
    scenario = {"cluster": {"preset": "dgx-h100", "nodes": 2}, "collective": {"op": "all_reduce", "size": 8}}
    rows = sim.run(scenario | {"sweep": SIZES | {"algorithm": ["flat", "nccl"]}}, jobs=1)
    [dots] = Page(rows, charts=["choices"]).panels("The automatic choice, by size")
    assert [dot["choice"] for dot in dots] == rows["algorithm_used"][rows["algorithm"] == "nccl"].tolist()


def test_a_replay_of_two_steps_gets_its_steps_and_no_made_up_cluster(tmp_path):
    write_ddp(tmp_path)
    replay = {"replay": {"trace": str(tmp_path)}}
    page = Page({"measured": sim.run(replay), "simulated": sim.run(replay | {"cluster": switch(2)})})
    assert page.facts["Cluster"][0] == "that of the profiled job, 2 ranks"
    assert len(page.panels("Step timeline")) == 2
    [shares] = page.panels("Link use by level")
    assert 0 < sum(part["share"] for part in shares) < 0.25


def test_two_parts_of_one_sweep_are_compared_point_by_point():
    rows = sim.run(two_levels(sweep=SIZES | ALGORITHMS), jobs=1)
    page = Page(dict(iter(rows.groupby("algorithm"))))
    times = rows.pivot(index="collective.size", columns="algorithm", values="time_us")
    changes = [bar["change"] for bar in page.values("omnipipe against the baseline hierarchical")]
    assert changes == approx((times["omnipipe"] / times["hierarchical"] - 1).tolist())
    assert len(page.panels("Step timeline")) == 6
