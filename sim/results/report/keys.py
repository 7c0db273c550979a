"""Swept keys as charts see them, and the part that each one plays."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from sim.base.types import Floats, Ints

_POLICIES = ("algorithm", "gradients.split")
_SEED = "faults.seed"
_PLAIN = ("collective.size", "collective.op", "algorithm", "algorithm.name")
_SECTION = re.compile(r"\A(cluster\.levels|cluster|faults|gradients|parallel|training)\.")


@dataclass(frozen=True, eq=False)
class Key:
    name: str
    codes: Ints
    """For each row, which of the `count` values it has."""
    count: int
    spell: Callable[[int], str]
    numbers: Floats | None = None
    """The values, rising, if all are numbers."""
    kind: str = "text"

    @cached_property
    def labels(self) -> list[str]:
        """Of every value. Those that would read alike are numbered."""
        labels = [self.spell(code) for code in range(self.count)]
        return labels if len(set(labels)) == self.count else [f"{x} (#{i})" for i, x in enumerate(labels, 1)]

    def setting(self, code: int) -> str:
        """Sizes and algorithms speak for themselves; other values follow the end of their key."""
        if self.name in _PLAIN:
            return self.spell(code)
        return f"{_SECTION.sub('', self.name)} {self.spell(code)}"

    def at_most(self, limit: int, notes: list[str]) -> "Key":
        """With neighbouring numbers in ranges, or the last names as one. Adds a note if that was needed."""
        if self.count <= limit:
            return self
        if self.numbers is None:
            rest = f"{self.count - limit + 1:,} others"
            notes.append(f"Only the first {limit - 1} values of {self.name} are shown apart.")
            codes = np.minimum(self.codes, limit - 1)
            return Key(self.name, codes, limit, lambda code: rest if code == limit - 1 else self.spell(code))
        notes.append(f"The {self.count:,} values of {self.name} are gathered into {limit} ranges.")
        firsts = -(-np.arange(limit + 1) * self.count // limit)
        middles = self.numbers[(firsts[:-1] + firsts[1:] - 1) // 2]

        def spell(code: int) -> str:
            return " to ".join(dict.fromkeys(map(self.spell, (firsts[code], firsts[code + 1] - 1))))

        return Key(self.name, self.codes * limit // self.count, limit, spell, middles, self.kind)


def combined(keys: Sequence[Key], rows: int) -> Key:
    """One key for each combination that occurs, the last key varying fastest. No keys give a single value."""
    codes = np.zeros(rows, dtype=np.int64)
    for key in keys:
        codes = pd.factorize(codes * key.count + key.codes, sort=True)[0]
    firsts = np.unique(codes, return_index=True)[1]

    def spell(code: int) -> str:
        # A number needs its key's name, to be told from the others.
        spellers = [key.spell if key.numbers is None else key.setting for key in keys]
        return ", ".join(of(key.codes[firsts[code]]) for key, of in zip(keys, spellers, strict=True))

    return Key(", ".join(key.name for key in keys), codes, len(firsts), spell)


def fitting(keys: Sequence[Key], rows: int, limit: int) -> tuple[Key, list[Key]]:
    """One key from as many as have at most `limit` combinations, and at least one; then the rest.

    Names come first, since a median over numbers means more than one over names.
    """
    taken, rest = list[Key](), list[Key]()
    for key in sorted(keys, key=lambda key: key.numbers is not None):
        (rest if taken and combined([*taken, key], rows).count > limit else taken).append(key)
    return taken[0] if len(taken) == 1 else combined(taken, rows), rest


class Roles(NamedTuple):
    policy: Key | None
    """What one is free to choose, such as the algorithm."""
    others: list[Key]
    """The keys that vary on their own, the best one for an x axis first."""
    notes: list[str]


def roles_of(keys: Sequence[Key], rows: int) -> Roles:
    varying = [key for key in keys if key.count > 1]
    choices = [key for key in varying if key.name.startswith(_POLICIES)]
    names = [key for key in choices if key.numbers is None]
    choices = names or (choices[:1] if len(varying) > len(choices) else choices[1:2])
    policy = combined(choices, rows) if len(choices) > 1 else next(iter(choices), None)
    others, notes = list[Key](), []
    for key in sorted((key for key in varying if key not in choices), key=_unfitness_for_x):
        leaders = [policy, *others] if policy else others
        leader = next((each for each in leaders if combined([each, key], rows).count == each.count), None)
        if leader:
            notes.append(f"{key.name} varies together with {leader.name}.")
        else:
            others.append(key)
    return Roles(policy, others, notes)


def _unfitness_for_x(key: Key) -> tuple[bool, bool, bool, int]:
    return key.name == _SEED, key.numbers is None, not (key.kind == "size" and key.count > 2), -key.count


def drawable(others: Sequence[Key], policy: Key | None) -> list[Key]:
    """Seeds are for averaging over, unless nothing else varies."""
    return [key for key in others if key.name != _SEED] or ([] if policy else list(others))
