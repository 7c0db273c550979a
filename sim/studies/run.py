"""Running a study."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from sim.base.outputs import Output, guard
from sim.base.plugins import PluginFile, export_plugins
from sim.results.details_files import ResultFile
from sim.results.frames import frame_of
from sim.results.paths import RESULTS_FOLDER, file_stem, move_to_new_name
from sim.results.store import RESULT, about, batch_of_cells, schema_of, write_batches
from sim.scenario.study import Source, Study
from sim.studies.run_files import Place, RunFiles
from sim.studies.sweep.execute import Execution
from sim.studies.sweep.rows import RowStore

if TYPE_CHECKING:
    import pandas as pd


def run(
    scenario: Source,
    *,
    jobs: int | None = None,
    out: Place | None = None,
    settings: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    details: bool = False,
    trace: Place | None = None,
    trace_ranks: str | int | Iterable[int] | None = None,
    force: bool = False,
) -> "pd.DataFrame":
    """Simulate a scenario file or mapping: a row per point, in sweep order.

    `settings` replaces values by dotted key. `jobs=1` stays in this process, and by default a long sweep
    takes all cores; `scheduler` is the address of a Dask scheduler.

    The result is written only if `out` is given, and then a sweep that was cut short carries on where it
    stopped. `details` writes the detail tables beside the result, which by default is a new file in
    results/. `trace` names a file for Perfetto, of the `trace_ranks`. The frame's `attrs["files"]` lists
    what was written. An output replaces only a file of its kind, or with `force` any file but an input.
    """
    execution, study = Execution(jobs, scheduler), Study(scenario, settings)
    inputs = [] if out is None and trace is None and not details else inputs_of(study, scenario)
    files = RunFiles(
        study, inputs, out=out, details=details, trace=trace, trace_ranks=trace_ranks, force=force
    )
    with completed(study, files, execution) as (written, store):
        frame = frame_of(_table(study, store), study)
    if written:
        frame.attrs["files"] = list(map(str, written))
    return frame


@contextmanager
def completed(study: Study, files: RunFiles, execution: Execution) -> Iterator[tuple[list[Path], RowStore]]:
    """Run the study and write its files. Yields their paths, the result's first, and the rows."""
    files.refuse_past_limits(execution)
    if files.saves:
        with recorded(study, files.result, execution) as (result, store):
            yield files.write_rest(result, store, execution.jobs), store
    else:
        store = _filled(study, execution)
        yield files.write_rest(None, store, execution.jobs), store


def run_study(study: Study, execution: Execution) -> Any:
    """The rows as an Arrow table."""
    return _table(study, _filled(study, execution))


def _filled(study: Study, execution: Execution) -> RowStore:
    execution.refuse_faults(study)
    store = RowStore(len(study))
    execution.fill(study, store)
    return store


@contextmanager
def recorded(study: Study, out: Output | None, execution: Execution) -> Iterator[tuple[ResultFile, RowStore]]:
    """Run the study into `out`, or else a new file in results/. Yields the finished file and its rows.

    Until then a sweep's rows are in a checkpoint beside it, so memory is flat and no finished point is lost.
    """
    stem = file_stem(study.name)
    output = out or guard(RESULTS_FOLDER / f".{stem}.{os.urandom(4).hex()}.draft", RESULT)
    path = output.path

    def finish(store: RowStore) -> ResultFile:
        execution.fill(study, store)
        schema = schema_of(study.columns, **about(study))
        sha256 = write_batches(output, schema, (batch_of_cells(rows, schema) for rows in store.row_groups()))
        return ResultFile(path if out else move_to_new_name(path, stem), sha256)

    execution.refuse_faults(study)
    if len(study) == 1 or not find_spec("fcntl"):
        if len(study) > 1:
            execution.watcher.note("This system has no POSIX file locks, so a stopped sweep starts again.")
        store = RowStore(len(study))
        yield finish(store), store
        return
    from sim.studies.sweep.checkpoint import Checkpoint, fingerprint_of

    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Checkpoint(len(study), path.parent, stem, fingerprint_of(study))) as checkpoint:
        with suppress(
            OSError
        ):  # The rows of a private result are private while they are in the checkpoint too.
            checkpoint.path.chmod(path.stat().st_mode & 0o666 | 0o600)
        if checkpoint.done:
            execution.watcher.note(f"Resuming: took over {checkpoint.done:,} of {len(study):,} points.")
        elif checkpoint.why_afresh:
            execution.watcher.note(f"Starting again: {checkpoint.why_afresh}.")
        try:
            result = finish(checkpoint)
        except BaseException:
            if checkpoint.done:
                kept = f"{checkpoint.done:,} of {len(study):,} points are kept in {checkpoint.path}"
                execution.watcher.note(f"Stopped. {kept}; the same command carries on from there.")
            raise
        checkpoint.discard()
        yield result, checkpoint


def inputs_of(study: Study, scenario: Source) -> list[Path]:
    """The files that a run must not write over: the scenario, whatever it may name, and the plug-ins."""
    file = None if isinstance(scenario, Mapping) else Path(scenario)
    files = [Path(plugin.path) for plugin in export_plugins() if isinstance(plugin, PluginFile)]
    if files:  # A plug-in may import more of the user's code.
        modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
        files += [Path(module["__file__"]) for module in modules if module.get("__file__")]
    # A name counts even if a setting has replaced it, so that its file was not read.
    files += [Path(file.parent if file else "", name) for name in set(_file_names(study.written))]
    return [*([file] if file else []), *study.files, *files, *map(Path, _file_names(study.settings))]


def _file_names(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for entry in value.values() if isinstance(value, Mapping) else value:
            yield from _file_names(entry)
    elif isinstance(value, str | PathLike) and Path(value).suffix[1:].isalpha():
        yield str(value)


def _table(study: Study, store: RowStore) -> Any:
    schema = schema_of(study.columns)
    return pa.Table.from_batches([batch_of_cells(rows, schema) for rows in store.row_groups()])
