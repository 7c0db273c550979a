"""Running a study."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sim.results.about import about
from sim.results.details_files import remove_stale_details
from sim.results.places import RESULTS_FOLDER, file_stem, move_to_new_name, refuse_unwritable, result_path
from sim.results.store import batch_of_cells, schema_of, write_batches
from sim.scenario.study import Source, Study
from sim.slicing.plugins import PluginFile, export_plugins
from sim.studies.sweep.execute import Execution
from sim.studies.sweep.ledger import Ledger

if TYPE_CHECKING:
    import pandas as pd


def run(
    scenario: Source,
    *,
    jobs: int | None = None,
    out: str | PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
) -> "pd.DataFrame":
    """Simulate a scenario file or mapping: a row per point, in sweep order.

    `settings` replaces values by dotted key. `jobs=1` stays in this process, and the default takes all cores
    once that pays; `scheduler` is the address of a Dask scheduler. Nothing is written unless `out` is given,
    and then a sweep that was cut short carries on where it stopped.
    """
    execution, study = Execution(jobs, scheduler), Study(scenario, settings)
    path = None if out is None else result_path(out)
    if path:
        refuse_unwritable(path, inputs_of(study, scenario))
    table = run_study(study, path, execution)
    frame: pd.DataFrame = table.to_pandas(use_threads=False)
    return frame


def run_study(study: Study, out: Path | None = None, execution: Execution | None = None) -> Any:
    """The rows as an Arrow table, also written to `out` if that is given."""
    execution = execution or Execution()
    if out:
        with recorded(study, out, execution) as (_, ledger):
            return _table(study, ledger)
    execution.refuse_faults(study)
    ledger = Ledger(len(study))
    execution.fill(study, ledger)
    return _table(study, ledger)


@contextmanager
def recorded(study: Study, out: Path | None, execution: Execution) -> Iterator[tuple[Path, Ledger]]:
    """Run the study into `out`, or else a new file in results/. Yields the finished file and its rows.

    Until then a sweep's rows are in a journal beside it, so memory is flat and no finished point is lost.
    """
    stem = file_stem(study.name)
    path = out or RESULTS_FOLDER / f".{stem}.{os.urandom(4).hex()}.draft"

    def finish(ledger: Ledger) -> Path:
        execution.fill(study, ledger)
        schema = schema_of(study.columns, **about(study))
        write_batches(path, schema, (batch_of_cells(rows, schema) for rows in ledger.batches()))
        if not out:
            return move_to_new_name(path, stem)
        remove_stale_details(out)
        return out

    execution.refuse_faults(study)
    if len(study) == 1 or not find_spec("fcntl"):
        if len(study) > 1:
            execution.watcher.tell("This system has no POSIX file locks, so a stopped sweep starts afresh.")
        ledger = Ledger(len(study))
        yield finish(ledger), ledger
        return
    from sim.studies.sweep.fingerprint import fingerprint
    from sim.studies.sweep.journal import Journal

    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Journal(len(study), path.parent, stem, fingerprint(study))) as journal:
        if journal.done:
            execution.watcher.tell(f"Resuming: took over {journal.done:,} of {len(study):,} points.")
        try:
            path = finish(journal)
        except BaseException:
            if journal.done:
                kept = f"{journal.done:,} of {len(study):,} points are kept in {journal.path}"
                execution.watcher.tell(f"Stopped. {kept}; the same command carries on from there.")
            raise
        journal.discard()
        yield path, journal


def inputs_of(study: Study, scenario: Source) -> list[Path]:
    """The files that a run must not write over: the scenario, whatever it may name, and the plug-ins."""
    file = None if isinstance(scenario, Mapping) else Path(scenario)
    files = [Path(plugin.path) for plugin in export_plugins() if isinstance(plugin, PluginFile)]
    files += [Path(file.parent if file else "", name) for name in set(_file_names(study.written))]
    return [*([file] if file else []), *files, *map(Path, _file_names(study.settings))]


def _file_names(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _file_names(entry)
    elif isinstance(value, str | PathLike) and Path(value).suffix[1:].isalpha():
        yield str(value)


def _table(study: Study, ledger: Ledger) -> Any:
    schema = schema_of(study.columns)
    return pa.Table.from_batches([batch_of_cells(rows, schema) for rows in ledger.batches()])
