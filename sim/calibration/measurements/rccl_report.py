"""The reports of rccl-tests (`-x`, `-Z`): CSV, or one JSON record for each row."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sim.base.errors import InputError
from sim.base.operations import OPS
from sim.calibration.measurements.nccl_text import Printed, add_rows
from sim.calibration.measurements.run import CHECK_FAILED, LogRun, cells, matches_ranks, op_name

Record = tuple[int, dict[str, Any]]

_IS_IN_PLACE = {"0": False, "false": False, "1": True, "true": True}


def csv_records(lines: Sequence[tuple[int, str]]) -> Iterator[Record]:
    """The line and the fields of each row under a report's header."""
    header: list[str] = []
    for number, line in lines:
        values = _split(line.lower())
        if {"size", "inplace", "time", "algbw"} <= {*values}:
            header = [name.lstrip("#") for name in values if name != "#"]
        elif header and _is_row(values):
            names = list(header)
            if len(values) == len(names) + 1 and "ranks" in names and "nodes" not in names:
                names.insert(names.index("ranks"), "nodes")  # The tool leaves this name out of its header.
            if len(values) != len(names):
                raise InputError(f"the row has {len(values)} cells and the header {len(header)}", line=number)
            yield number, dict(zip(names, values, strict=True))


def _is_row(values: Sequence[str]) -> bool:
    """Whether the cells are a row, however damaged: they hold numbers, or one and an operation's name."""
    numbers = sum(value[:1].isdigit() for value in values)
    return (
        bool(numbers) and values[0][:1] != "#" and (numbers > 1 or any(op_name(v) in OPS for v in values[:2]))
    )


def _split(line: str) -> list[str]:
    """The cells of a row. Empty ones keep their place, except at the end and outside Markdown's bars."""
    separator = next((mark for mark in ";\t|," if line.count(mark) > 3), None)
    if separator is None:
        return cells(line)
    values = next(
        csv.reader([line.strip(" |").rstrip(separator)], delimiter=separator, skipinitialspace=True)
    )
    return [value.strip(' \t"').replace(",", ".") for value in values]


def read_rccl_report(records: Iterable[Record]) -> list[LogRun]:
    """One run for each operation and scale. The keys of the records are in lower case."""
    rows: dict[tuple[str, int, int, int], list[tuple[Printed, bool, bool]]] = defaultdict(list)
    for line, record in records:
        try:
            ranks, width = int(record.get("ranks") or record.get("gpus") or 0), record.get("rankspernode")
            nodes = int(record.get("nodes") or (ranks // int(width) if width else 0))
            op = op_name(record.get("name") or record["collective"])
            figures = (float(record[name]) for name in ("time", "algbw", "busbw"))
            row = Printed(line, int(record["size"]), *figures)
            is_wrong = bool(re.match("[1-9]", str(record.get("wrong", record.get("#wrong")))))
            is_in_place = _IS_IN_PLACE[str(record["inplace"]).lower()]
            rows[op, ranks, nodes, int(record.get("gpusperrank", 1))].append((row, is_in_place, is_wrong))
        except (KeyError, ValueError, TypeError, ArithmeticError) as error:
            raise InputError(
                f"a field of this rccl-tests row is missing or bad: {error}", line=line
            ) from None
    runs = []
    for (op, ranks, nodes, gpus_per_rank), entries in rows.items():
        out_of_place = {row.size_bytes for row, in_place, _ in entries if not in_place}
        used = [row for row, in_place, _ in entries if not (in_place and out_of_place)]
        best = max(used, key=lambda row: row.algbw)
        counts = [n for n in (ranks * gpus_per_rank, ranks) if matches_ranks(op, n, best.algbw, best.busbw)]
        run = LogRun(used[0].line, "rccl-tests", op, next(iter(counts), 0) or None, nodes or None)
        run.flaw = CHECK_FAILED if any(wrong for _, _, wrong in entries) else None
        alone = [row for row, _, _ in entries if out_of_place and row.size_bytes not in out_of_place]
        run.skipped += [
            (row.line, "the out-of-place row of this size is missing or unreadable") for row in alone
        ]
        add_rows(run, used)
        runs.append(run)
    return runs
