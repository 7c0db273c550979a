"""The algorithm that a cluster gives a collective when the scenario names none."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

from sim.base.operations import Op
from sim.base.spec import Index, Size, Spec


class Rule(Spec):
    """An algorithm, and the collectives that it is for."""

    ops: Annotated[
        tuple[Op, ...],
        BeforeValidator(
            lambda op: [op] if isinstance(op, str) else op, json_schema_input_type=str | list[str]
        ),
    ] = Field((), alias="op")
    min_levels: Index = 0
    """How many levels the group must span."""
    min_size_per_rank_bytes: Size = Field(0, alias="min_size_per_rank")
    use: str | dict[str, Any]

    def fits(self, op: str, size_bytes: int, ranks: int, levels: int) -> bool:
        large = size_bytes >= self.min_size_per_rank_bytes * ranks
        return large and levels >= self.min_levels and (op in self.ops or not self.ops)


def _as_rules(value: object) -> object:
    """One algorithm is one rule that fits every collective."""
    return value if isinstance(value, list | tuple) else [{"use": value}] if value else []


def _format_rules(rules: tuple[Rule, ...]) -> Any:
    written = [rule.written() for rule in rules]
    return written[0]["use"] if [list(keys) for keys in written] == [["use"]] else written


Rules = Annotated[tuple[Rule, ...], BeforeValidator(_as_rules), PlainSerializer(_format_rules)]
