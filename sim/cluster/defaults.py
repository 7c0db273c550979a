"""The algorithm that a cluster gives a collective when the scenario names none."""

from collections.abc import Sequence
from math import inf
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from sim.base.errors import InputError
from sim.base.operations import EVEN_OPS, Op
from sim.base.spec import Count, Index, Size, Spec
from sim.cluster.protocol import Protocol


def _with_file_names(use: Any) -> Any:
    """The algorithm, with a file that has been read as its name."""
    if isinstance(use, str):
        return use
    return {key: value.written() if hasattr(value, "written") else value for key, value in use.items()}


class Rule(Spec):
    """An algorithm with its protocol, and the collectives that it is for. Ranges include both ends."""

    ops: Annotated[
        tuple[Op, ...],
        BeforeValidator(
            lambda op: [op] if isinstance(op, str) else op, json_schema_input_type=str | list[str]
        ),
    ] = Field((), alias="op")
    min_levels: Index = 0
    """How many levels the group must span."""
    min_size_per_rank_bytes: Size = Field(0, alias="min_size_per_rank")
    max_size_per_rank_bytes: Size | None = Field(None, alias="max_size_per_rank")
    min_nodes: Count = 1
    max_nodes: Count | None = None
    min_ranks_per_node: Count = 1
    use: Annotated[str | dict[str, Any], PlainSerializer(_with_file_names)]
    protocol: Protocol | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self._max_bytes < self.min_size_per_rank_bytes:
            raise InputError("this is below min_size_per_rank, so nothing fits", key="max_size_per_rank")
        if (self.max_nodes or inf) < self.min_nodes:
            raise InputError("this is below min_nodes, so nothing fits", key="max_nodes")
        return self

    @property
    def _max_bytes(self) -> float:
        return inf if self.max_size_per_rank_bytes is None else self.max_size_per_rank_bytes

    def fits(self, op: str, size_bytes: int, ranks: int, levels: int, nodes: int) -> bool:
        """Whether it is for a group of so many ranks, which spans so many levels and nodes."""
        return (
            (op in self.ops or EVEN_OPS.get(op) in self.ops or not self.ops)
            and self.min_size_per_rank_bytes * ranks <= size_bytes <= self._max_bytes * ranks
            and levels >= self.min_levels
            and self.min_nodes <= nodes <= (self.max_nodes or inf)
            and ranks >= self.min_ranks_per_node * nodes
        )


def as_rules(value: object) -> Sequence[object]:
    """One algorithm is one rule that fits every collective."""
    return value if isinstance(value, list | tuple) else [{"use": value}] if value else []


def _format_rules(rules: tuple[Rule, ...]) -> Any:
    written = [rule.written() for rule in rules]
    return written[0]["use"] if [list(keys) for keys in written] == [["use"]] else written


Rules = Annotated[tuple[Rule, ...], BeforeValidator(as_rules), PlainSerializer(_format_rules)]
