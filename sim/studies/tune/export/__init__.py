"""`tune --export`: the winners among what a library can be told to run, in its tuner's file."""

from collections.abc import Sequence
from functools import partial

from sim.base.errors import InputError
from sim.base.outputs import Output
from sim.scenario.study import Study
from sim.studies.sweep.execute import workers_that_pay
from sim.studies.sweep.workers import answers_to
from sim.studies.tune.collective import series_of
from sim.studies.tune.export.hccl_tuner import HcclTuner
from sim.studies.tune.export.library import Calls, Library, Rule
from sim.studies.tune.export.nccl_tuner import NcclTuner
from sim.studies.tune.export.search import Table, search

LIBRARIES: dict[str, Library] = {"nccl-tuner": NcclTuner(), "hccl-tuner": HcclTuner()}

_SERIES_S = 0.5  # Assumed. It only decides whether workers pay.


def export_tuning(study: Study, library: Library, output: Output, jobs: int | None = None) -> list[Table]:
    """Search, and write the rules. If there are none, nothing is written."""
    if study.workload_key != "collective":
        message = "only a `collective` can be exported; sweep its op, size and group over those of your job"
        raise study.located(InputError(message, key=study.workload_key))
    series = series_of(study)
    jobs = jobs or workers_that_pay(len(series) * _SERIES_S, len(series))
    tables = answers_to(partial(search, library), study, series, jobs)
    try:
        if rules := _rules_of(tables, library):
            output.write(library.text(rules, {table.calls for table in tables if table.calls}))
    except InputError as error:
        raise study.located(error) from None
    return tables


def _rules_of(tables: Sequence[Table], library: Library) -> list[Rule]:
    """The library takes the first rule that matches, so tables that it cannot tell apart must agree."""
    firsts: dict[Calls, Table] = {}
    for table in tables:
        if table.calls and not _agree(first := firsts.setdefault(table.calls, table), table):
            keys = ", ".join(key for key, cell in table.cells.items() if cell != first.cells[key])
            raise InputError(
                f"the winners depend on {keys}, which {library.name}'s rules cannot tell apart; "
                "export each value to a file of its own, with --set",
                key="sweep",
            )
    return [rule for table in firsts.values() for rule in table.rules]


def _agree(first: Table, other: Table) -> bool:
    """Whether the first table's rules give the other's winners, at the other's sizes."""
    for size in other.sizes:
        matching = (rule for rule in first.rules if rule.min_bytes <= size.size_bytes <= rule.max_bytes)
        if next((rule.choice for rule in matching), None) != size.choice:
            return False
    return True
