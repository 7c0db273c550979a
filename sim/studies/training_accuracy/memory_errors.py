"""How the predicted memory and verdicts of a table of runs compare with what happened."""

import pandas as pd

from sim.base.types import Row
from sim.base.units import GIB
from sim.studies.training_accuracy.validate import (
    column_of,
    datasets_of,
    measured_s,
    positive_column,
    records,
    refuse_unread,
)
from sim.workloads.training.memory import FITS, RUNTIME_BYTES, TIGHT, TOO_BIG

_TRUTHS = {
    "true": True,
    "yes": True,
    "1": True,
    "1.0": True,
    "false": False,
    "no": False,
    "0": False,
    "0.0": False,
}


def ran_out_of_memory(frame: pd.DataFrame) -> "pd.Series[bool]":
    """Each row's `oom`. A row that does not say is taken to have run."""
    given = column_of(frame, "oom")
    truths = given.map(lambda cell: _TRUTHS.get(str(cell).strip().lower()))
    refuse_unread(given, truths.notna(), "true or false", "oom")
    return truths.eq(True)


def measured_gib(frame: pd.DataFrame) -> "pd.Series[float]":
    return positive_column(frame, "peak_memory_gib", "GiB")


def verdicts_by_dataset(frame: pd.DataFrame) -> list[Row]:
    """The verdicts on the runs that ran and on those that did not, and the mean error of the peak.

    A measured peak is PyTorch's, which leaves out the runtime, so the prediction is compared without it.
    """
    oom, verdicts = ran_out_of_memory(frame), frame["predicted_fit"]
    counts = {
        f"{outcome}_{verdict}": rows & verdicts.isin([verdict])
        for outcome, rows in (("ran", ~oom), ("oom", oom))
        for verdict in (FITS, TIGHT, TOO_BIG)
    }
    peaks_gib = measured_gib(frame)
    errors = ((frame["predicted_memory_gib"] - RUNTIME_BYTES / GIB) / peaks_gib - 1).abs()
    by_dataset = pd.DataFrame(counts | {"peaks": errors.notna(), "peak_error": errors}).groupby(
        datasets_of(frame), sort=False
    )
    table = by_dataset.agg(dict.fromkeys([*counts, "peaks"], "sum") | {"peak_error": "mean"})
    return records(table.reset_index(names="dataset"))


def top_picks(frame: pd.DataFrame) -> list[Row]:
    """For each `grid`, the row that `tune` would rank first, and its measured time over the best, less 1."""
    table = pd.DataFrame(
        {
            "grid": column_of(frame, "grid"),
            "id": column_of(frame, "id"),
            "fit": frame["predicted_fit"],
            "predicted_s": frame["predicted_s"],
            "oom": ran_out_of_memory(frame),
            "time_s": measured_s(frame),
        }
    )
    picks = []
    for grid, rows in table.groupby(table["grid"].map(str, na_action="ignore"), sort=False):
        ranked = rows[rows["fit"].isin([FITS, TIGHT]) & rows["predicted_s"].notna()]
        for pick in records(ranked.sort_values(["fit", "predicted_s"], kind="stable").head(1)):
            slower = pick["time_s"] and pick["time_s"] / rows["time_s"].min() - 1
            found = {"id": pick["id"], "fit": pick["fit"], "ran": not pick["oom"], "slower_than_best": slower}
            picks.append({"grid": grid, "rows": len(rows)} | found)
    return picks
