"""Why is it slow? Tables of a study's steps, levels, operations and ranks."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from sim.base.errors import InputError
from sim.results.details import COLUMNS, record_details
from sim.results.details_files import DetailWriter
from sim.results.details_rerun import Rerun
from sim.scenario.study import Study
from sim.workloads.workload import Row

MAX_POINTS = 100_000
MAX_STEPS_IN_ALL = 20_000_000

_REMEDY = "fix some swept keys with --set"


def check_details(study: Study) -> None:
    """Refuse, before it runs, a study that a sample of its points shows to be past a limit for details."""
    if len(study) > MAX_POINTS:
        raise InputError(f"{len(study):,} points is past the limit of {MAX_POINTS:,} for details; {_REMEDY}")
    sample = list(study.sweep.samples())
    steps = sum(rerun.steps for _, rerun in _lowered(study, sample)) * len(study) // len(sample)
    if steps > MAX_STEPS_IN_ALL:
        raise InputError(
            f"about {steps:,} steps in all is past the limit of {MAX_STEPS_IN_ALL:,} for details; {_REMEDY}"
        )


def write_details(study: Study, out: Path) -> list[Path]:
    """Write Parquet tables of the `ok` points beside the result file `out`, which must already be written."""
    check_details(study)
    with DetailWriter(out, {name: study.columns[name] for name in study.sweep.keys}, COLUMNS) as writer:
        for point, rerun in reruns(study):
            record_details(rerun, partial(_add, writer, {"point": point} | study.cells(point)))
        return writer.finish()


def _add(writer: DetailWriter, cells: Row, table: str, row: Row) -> None:
    writer.add(table, row | cells)


def reruns(study: Study) -> Iterator[tuple[int, Rerun]]:
    """The points that are `ok`. Raises at one that has too many steps to look into."""
    for point, rerun in _lowered(study, range(len(study))):
        try:
            _ = rerun.timeline
        except Exception:  # The point's row tells why.
            continue
        yield point, rerun


def _lowered(study: Study, points: Iterable[int]) -> Iterator[tuple[int, Rerun]]:
    for point in points:
        try:
            rerun = Rerun(study.scenario(point))
        except Exception:  # The point's row tells why.
            continue
        try:
            rerun.refuse_past_limits()
        except InputError as error:
            raise InputError(f"point {point}: {error}" if study.is_sweep else str(error)) from None
        yield point, rerun
