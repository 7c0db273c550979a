import pandas as pd
import pytest

import sim
from sim.base.units import GIB
from sim.studies.training_accuracy.memory_errors import ran_out_of_memory, top_picks, verdicts_by_dataset
from sim.studies.training_accuracy.validate import read_runs
from sim.workloads.training.memory import footprint
from tests.reference import vectors


def test_the_published_runs_meet_the_targets():
    """Every run that ran out of memory is in the whole set only."""
    rows = {row["id"]: row for row in vectors("training-more/more.jsonl") if row.get("recompute")}
    frame, runs = read_runs(pd.DataFrame(rows.values()))
    assert not [run for run in runs if isinstance(run, str)]
    found = [footprint(run.job) for run in runs]
    frame["predicted_fit"] = [memory.verdict for memory in found]
    frame["predicted_memory_gib"] = [memory.peak_bytes() / GIB for memory in found]
    table = pd.DataFrame(verdicts_by_dataset(frame)).set_index("dataset")
    assert table["ran_too_big"].sum() <= 0.02 * table.filter(like="ran_").sum(axis=None)
    assert table["oom_fits"].sum() <= 0.08 * table.filter(like="oom_").sum(axis=None)
    assert table.loc["torchtitan", "peak_error"] < 0.15


def test_verdicts_peaks_and_top_picks():
    frame = pd.DataFrame(
        [
            ("slow", "a", "fits", 3.0, 3.3, False, 11.5, 8.0),
            ("best", "a", "tight", 2.0, 3.0, "No", 11.5, 10.0),
            ("huge", "a", "too_big", 1.0, None, "TRUE", 99.0, None),
            ("lost", "b", "tight", 1.0, None, 1, 11.5, None),
            ("unbuilt", None, None, None, 1.0, None, None, None),
        ],
        columns=[
            "id",
            "Grid",
            "predicted_fit",
            "predicted_s",
            "iteration_time_s",
            "OOM",
            "predicted_memory_gib",
            "peak_memory_gib",
        ],
    )
    assert top_picks(frame) == [
        {
            "grid": "a",
            "rows": 3,
            "id": "slow",
            "fit": "fits",
            "ran": True,
            "slower_than_best": pytest.approx(0.1),
        },
        {"grid": "b", "rows": 1, "id": "lost", "fit": "tight", "ran": False, "slower_than_best": None},
    ]
    assert list(verdicts_by_dataset(frame)[0].values()) == ["-", 1, 1, 0, 0, 1, 1, 2, 0.125]


def test_an_unclear_outcome_is_refused():
    with pytest.raises(sim.InputError, match="oom: expected true or false, or null; run 2 has 'maybe'"):
        ran_out_of_memory(pd.DataFrame({"oom": [True, "maybe"]}))
