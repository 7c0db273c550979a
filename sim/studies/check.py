"""The regression gate: a scenario, run again, against its baseline."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from sim.base.errors import InputError, quoted, within
from sim.base.outputs import Output, guard
from sim.base.units import parse_fraction
from sim.results.details_files import remove_stale_details
from sim.results.inputs import checksums
from sim.results.parts import Parts
from sim.results.paths import BASELINES_FOLDER, file_stem, refuse_other_format
from sim.results.store import BASELINE, RESULT, Results, about, read_results, schema_of, write_batches
from sim.results.verdict import Verdict, judge
from sim.results.work import work_record
from sim.scenario.study import Source, Study
from sim.studies.run import inputs_of, run_study
from sim.studies.sweep.execute import Execution

Place = str | PathLike[str]


def check(
    scenario: Source,
    baseline: Place | None = None,
    *,
    tolerance: float | str = "1%",
    fail_on_improvement: bool = False,
    update: bool = False,
    out: Place | None = None,
    force: bool = False,
    settings: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Verdict:
    """Run a scenario against its baseline: a file, or `<name>.parquet` in a folder (results/baselines).

    A missing baseline is an `InputError`, and so is one of other work. Only `update` writes one, and only
    with `force` over a file that is neither a baseline nor a result. `out` saves the current result, whatever
    the verdict, to a file or a folder.
    """
    gate = Gate(tolerance_of(tolerance), fail_on_improvement, update, Execution(jobs, scheduler), force)
    verdict = next(gate.check([(scenario, Study(scenario, settings))], baseline, out))
    if not update and (refusal := verdict.refusal()):
        raise refusal
    return verdict


def tolerance_of(given: object) -> float:
    with within("tolerance"):
        share = parse_fraction(given)
        if share >= 1 and "%" not in str(given):
            raise InputError(
                f"{quoted(given)} would allow {share:.0%}; write it with its sign, like {given}%"
            )
    return share


@dataclass(frozen=True, slots=True)
class Gate:
    tolerance: float
    fail_on_improvement: bool
    update: bool
    execution: Execution
    force: bool = False

    def check(
        self, studies: Sequence[tuple[Source, Study]], place: Place | None, out: Place | None = None
    ) -> Iterator[Verdict]:
        """A verdict for each scenario. A fault in any baseline is raised before the first runs."""
        if self.update and self.fail_on_improvement:
            raise InputError("an update accepts every change, so it cannot fail on improvements; choose one")
        cases = [_Case(source, study, place) for source, study in studies]
        _refuse_shared_baselines(cases)
        inputs = [file for source, study in studies for file in inputs_of(study, source)]
        for case in cases:
            if self.update:
                case.refuse_to_replace(inputs, self.force)
            else:
                case.read_baseline()
        if out is not None:
            _guard_results(cases, out, inputs, self.force)
        return map(self._updated if self.update else self._judged, cases)

    def _judged(self, case: "_Case") -> Verdict:
        baseline = case.read_baseline()
        verdict = self._verdict(case, baseline, self._run(case))
        if other_owner := case.other_owner(baseline):
            verdict.notes.append(f"the baseline was recorded from {other_owner}, which has the same name")
        return verdict

    def _verdict(self, case: "_Case", baseline: Results | None, current: Results) -> Verdict:
        study, file = case.study, str(case.file)
        if baseline:
            observe = partial(_observed_parts, study)
            verdict = judge(baseline, current, file, self.tolerance, self.fail_on_improvement, observe)
        else:
            verdict = Verdict(study.name, file, self.tolerance, True, len(study), added=len(study))
        return replace(verdict, saved=str(case.result.path) if case.result else None)

    def _updated(self, case: "_Case") -> Verdict:
        current, study = self._run(case), case.study
        verdict = self._verdict(case, case.old_baseline(), current)
        statuses = current.table["status"].to_pylist()
        if "failed" in statuses or "ok" not in statuses:
            cause = "a point failed" if "failed" in statuses else "no point is ok"
            message = current.table["message"][statuses.index("failed") if "failed" in statuses else 0]
            return replace(verdict, passed=False, notes=[f"no baseline was written, as {cause}: {message}"])
        ok = [point for point, status in enumerate(statuses) if status == "ok"]
        own = {"source": case.source_from_baseline(), "parts": _observed_parts(study, ok)}
        schema = schema_of(study.columns, **current.metadata, **own)
        write_batches(case.output, schema, current.table.to_batches())
        return replace(verdict, passed=True, updated=True)

    def _run(self, case: "_Case") -> Results:
        table = run_study(case.study, self.execution)
        metadata = about(case.study) | {"work": work_record(case.study), "checksums": checksums(case.study)}
        if case.result:
            write_batches(case.result, schema_of(case.study.columns, **metadata), table.to_batches())
            remove_stale_details(case.result.path)
        return Results(table, metadata)


def _observed_parts(study: Study, points: Sequence[int]) -> dict[int, Parts]:
    if not points:  # A check that finds no change need not load the details.
        return {}
    from sim.studies.details.parts import observed_parts

    return observed_parts(study, points)


class _Case:
    """A scenario and the file of its baseline."""

    output: Output
    """Set by `refuse_to_replace`."""
    result: Output | None = None
    """Where the current result is saved."""

    def __init__(self, source: Source, study: Study, place: Place | None) -> None:
        self.study = study
        self.scenario_file = None if isinstance(source, Mapping) else Path(source)
        self._by_name = place is None or _is_folder(place)
        self.file = BASELINES_FOLDER if place is None else Path(place)
        if self._by_name:
            if isinstance(source, Mapping) and "name" not in source and "name" not in study.settings:
                raise InputError(
                    "a baseline goes by its scenario's name; add one, or name the file", key="name"
                )
            self.file /= f"{file_stem(study.name)}.parquet"

    def read_baseline(self) -> Results:
        if not self.file.exists():
            message = f"{quoted(self.study.name)} has no baseline; write one with `omnipipe check --update`"
            message += " (update=True in Python)"
            raise InputError(message, file=str(self.file))
        return read_results(self.file)

    def old_baseline(self) -> Results | None:
        """The stored baseline, or None if it is missing or damaged."""
        try:
            return read_results(self.file)
        except InputError:
            return None

    def refuse_to_replace(self, inputs: list[Path], force: bool) -> None:
        self.output = guard(self.file, BASELINE, inputs, force=force)
        old = self.old_baseline()
        if old and (other_owner := self.other_owner(old)):
            message = (
                f"this is the baseline of {other_owner}, which has the same name; give one another `name`"
            )
            raise InputError(message, file=str(self.file))

    def source_from_baseline(self) -> str | None:
        """The scenario file as seen from the baseline's folder, which is alike in every checkout."""
        if self.scenario_file is None:
            return None
        return os.path.relpath(self.scenario_file.resolve(), self.file.resolve().parent)

    def other_owner(self, baseline: Results) -> str | None:
        """The other scenario file that recorded this baseline, if that still exists and has this name."""
        source = baseline.metadata.get("source")
        if not self._by_name or not source or source == self.source_from_baseline():
            return None
        file = os.path.relpath(self.file.resolve().parent / source)
        try:
            return file if Study(file).name.casefold() == self.study.name.casefold() else None
        except InputError:
            return None


def _is_folder(place: Place) -> bool:
    return str(place).endswith("/") or Path(place).is_dir()


def _guard_results(cases: Sequence[_Case], out: Place, inputs: list[Path], force: bool) -> None:
    if len(cases) > 1 and not _is_folder(out):
        raise InputError("several scenarios need a folder for their results; end it in /", file=str(out))
    baselines = {case.file.resolve() for case in cases}
    for case in cases:
        file = Path(out, f"{file_stem(case.study.name)}.parquet") if _is_folder(out) else out
        if Path(file).resolve() in baselines:
            raise InputError("this is the baseline's file; save the result elsewhere", file=str(file))
        refuse_other_format(file)
        case.result = guard(file, RESULT, [*inputs, *baselines], force=force)


def _refuse_shared_baselines(cases: Sequence[_Case]) -> None:
    owners: dict[str, _Case] = {}
    for case in cases:
        # Letter case does not keep files apart on every file system.
        owner = owners.setdefault(str(case.file).casefold(), case)
        if owner.source_from_baseline() != case.source_from_baseline():
            remedy = "give each its own `name`, and as the baseline a folder or nothing"
            message = f"{owner.scenario_file} and {case.scenario_file} would share this baseline; {remedy}"
            raise InputError(message, file=str(case.file))
