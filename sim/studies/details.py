"""Why is it slow? Tables of a study's steps, levels, operations and ranks."""

from pathlib import Path

from sim.scenario.study import Study


def write_details(study: Study, out: Path) -> list[Path]:
    """Write Parquet tables beside the result file `out`, which must already be written."""
    raise NotImplementedError
