"""The timeline of a training iteration, and both sides of a comparison."""

from collections import Counter

import pytest
from pytest import approx

import sim
from sim.studies.report import compose, stages
from tests.report_cases import Page, fresh_folder  # noqa: F401

TIMELINE = "Timeline of the pipeline stages"
MODEL = {"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 2048, "num_attention_heads": 16}


def job(**training):
    return {
        "cluster": {"preset": "dgx-h100", "nodes": 1},
        "training": {"model": MODEL, "global_batch": 16, "seq_len": 4096, **training},
        "parallel": {"pp": 2},
    }


def passes(boxes, stage):
    return [
        (box["kind"][0] + box["text"])
        for box in boxes
        if box["track"] == f"stage {stage}" and box["kind"] in ("forward", "backward")
    ]


def test_the_passes_are_in_the_order_of_1f1b_with_or_without_detail_tables():
    page = Page(sim.run(job(), out="a.parquet", details=True))
    [boxes] = page.panels(TIMELINE)
    assert passes(boxes, 0) == ["f0", "f1", "b0", "f2", "b1", "f3", "b2", "b3"]
    assert passes(boxes, 1) == ["f0", "b0", "f1", "b1", "f2", "b2", "f3", "b3"]
    assert Page("a.parquet").panels(TIMELINE) == [boxes]
    assert "bottleneck" not in str(page.charts)


def test_merged_passes_keep_their_time_and_need_no_steps(monkeypatch):
    def totals(page):
        times = Counter()
        for box in page.panels(TIMELINE)[0]:
            times[box["track"], box["kind"]] += box["end"] - box["start"]
        return dict(times)

    rows = sim.run(job(global_batch=128))
    whole = totals(Page(rows, charts=["timeline"]))
    monkeypatch.setattr(stages, "_MOST_BOXES_IN_ALL", 40)
    monkeypatch.setattr(compose, "UNASKED_STEPS", 1)
    page = Page(rows)
    assert len(page.panels(TIMELINE)[0]) <= 40 and totals(page) == approx(whole, rel=1e-2)
    assert "summed by kind" in page.text and "choose one with --point" in page.text


@pytest.mark.parametrize("sweep", [{}, {"training.micro_batch": [1, 2]}])
def test_a_comparison_breaks_down_both_sides(sweep):
    sides = {name: sim.run(job(recompute=name) | {"sweep": sweep}, jobs=1) for name in ("none", "full")}
    page = Page(sides)
    for name, rows in sides.items():
        parts = [
            part for part in page.values("Where the iteration's time goes") if part["point"].startswith(name)
        ]
        assert sum(part["time"] for part in parts) == approx(rows["time_us"].sum())
    assert len(page.panels(TIMELINE)) == 2 * len(rows)
