"""The files of a run: its result, detail tables and trace. All are guarded before any point runs."""

import re
from collections.abc import Iterable
from functools import partial
from itertools import islice, permutations
from numbers import Integral
from os import PathLike
from pathlib import Path

from sim.base.errors import InputError, quoted, refuse_past_limit
from sim.base.outputs import Output, guard
from sim.results.details_files import DETAIL_TABLE, ResultFile, path_of, remove_stale_details
from sim.results.paths import RESULTS_FOLDER, refuse_other_format
from sim.results.store import RESULT
from sim.scenario.study import Study
from sim.studies.sweep.execute import Execution
from sim.studies.sweep.rows import RowStore

Place = str | PathLike[str]


class RunFiles:
    """Making one refuses a file that may not be written, and changes nothing."""

    def __init__(
        self,
        study: Study,
        inputs: list[Path],
        *,
        out: Place | None = None,
        always_saves: bool = False,
        details: bool = False,
        trace: Place | None = None,
        trace_ranks: str | int | Iterable[int] | None = None,
        force: bool = False,
    ) -> None:
        """Without `out`, the result gets a new name in results/ if `always_saves` or `details` needs one."""
        if not isinstance(details, bool):
            message = f"expected True or False, got {quoted(details)}; the tables are written beside `out`"
            raise InputError(message, key="details")
        for key, place in (("out", out), ("trace", trace)):
            if not isinstance(place, str | PathLike | None):
                raise InputError(f"expected the name of a file, got {quoted(place)}", key=key)
        if trace_ranks is not None and trace is None:
            raise InputError("there is no trace to choose ranks for; name its file", key="trace_ranks")
        self._study, self._details, self._force = study, details, force
        self._ranks = None if trace_ranks is None else _ranks(trace_ranks)
        self.saves = always_saves or details or out is not None
        self.result: Output | None = None
        """The place of the result, if the caller chose one."""
        self._trace: Output | None = None
        outputs = []
        if self.saves:
            place = RESULTS_FOLDER / "NAME-TIME.parquet" if out is None else out
            refuse_other_format(place)
            outputs.append(result := guard(place, RESULT, inputs, force=force))
            self.result = None if out is None else result
        if details:
            from sim.studies.details.write import table_names

            for table in table_names(study):
                outputs.append(guard(path_of(result.path, table), DETAIL_TABLE, inputs, force=force))
        if trace is not None:
            from sim.studies.details.trace import TRACE

            self._trace = guard(trace, TRACE, inputs, force=force)
            outputs.append(self._trace)
        for first, second in permutations(outputs, 2):
            if first.path.resolve().is_relative_to(second.path.resolve()):
                message = f"{first.path} needs the same file name; give each output of the run its own"
                raise InputError(message, file=str(second.path))

    def refuse_past_limits(self, execution: Execution) -> None:
        if self._details:
            from sim.studies.details.write import check_details

            execution.try_out(self._study, check_details)
        if self._trace:
            from sim.studies.details.trace import check_trace

            execution.try_out(self._study, partial(check_trace, ranks=self._ranks))

    def write_rest(self, result: ResultFile | None, store: RowStore, jobs: int | None) -> list[Path]:
        """Write the details and the trace of a finished run, and return all its files, the result first."""
        study, written = self._study, []
        if result:
            if self._details:
                from sim.studies.details.write import write_details

                written = write_details(study, result, _ok_points(study, store), jobs, self._force)
            # Only now, so that a new table has taken the permissions of the old one.
            remove_stale_details(result.path, keep=written)
            written.insert(0, result.path)
        if self._trace:
            from sim.studies.details.trace import write_trace

            write_trace(study, self._trace, self._ranks, _ok_points(study, store))
            written.append(self._trace.path)
        return written


def _ok_points(study: Study, store: RowStore) -> list[int]:
    """The `ok` points. Only they are run again for details: any other may have killed its worker."""
    status = list(study.columns).index("status")
    return [point for point, row in enumerate(store.rows()) if row[status] == "ok"]


def _ranks(given: str | int | Iterable[int]) -> list[int]:
    """The ranks of a list, or of a text such as `0,8-15`."""
    from sim.studies.details.trace import MAX_RANKS

    if isinstance(given, str):
        text = given
    else:
        listed = list(islice(given, MAX_RANKS + 1)) if isinstance(given, Iterable) else [given]
        whole = all(isinstance(rank, Integral) and not isinstance(rank, bool) for rank in listed)
        text = ",".join(map(str, listed)) if whole and min(listed, default=0) >= 0 else ""
    ranks: list[int] = []
    for part in re.sub(r"\s*-\s*", "-", text.strip("[]")).replace(",", " ").split() or [""]:
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"expected ranks like 0,8-15, got {quoted(given)}", key="trace_ranks")
        refuse_past_limit(len(span), MAX_RANKS, f"ranks ({part})", key="trace_ranks")
        ranks += span
    return ranks
