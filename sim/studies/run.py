"""Running a study."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sim.results.about import about
from sim.results.store import batch_of, schema_of, write_batches
from sim.scenario.study import Source, Study
from sim.studies.point import refuse_common_faults, row_of

if TYPE_CHECKING:
    import pandas as pd


def run(
    scenario: Source, *, jobs: int | None = None, out: str | PathLike[str] | None = None
) -> "pd.DataFrame":
    """Simulate a scenario file or mapping: a row per point, in sweep order. Writes only if `out` is given."""
    frame: pd.DataFrame = run_study(Study(scenario), Path(out) if out else None).to_pandas()
    return frame


def run_study(study: Study, out: Path | None) -> Any:
    if study.is_sweep:
        refuse_common_faults(study)
    schema = schema_of(study.columns, **about(study))
    batch = batch_of([row_of(study, point) for point in range(len(study))], schema)
    if out:
        write_batches(out, schema, [batch])
    return pa.Table.from_batches([batch])
